# Builds each wheel and tests it on its own platform. It publishes nothing. pyproject.toml has the settings.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.python }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025]
        python: [cp311, cp312, cp313, cp314]
    steps:
      # So that Windows gets the files as they were committed.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install MinGW
        if: runner.os == 'Windows'
        id: mingw
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: "gcc:p ninja:p"
      - name: Put MinGW on the path
        if: runner.os == 'Windows'
        env:
          MSYS2: ${{ steps.mingw.outputs.msys2-location }}
        run: Add-Content $env:GITHUB_PATH "$env:MSYS2\ucrt64\bin"
      - run: python -m pip install "cibuildwheel>=3.1"
      - run: python -m cibuildwheel --output-dir dist
        env:
          CIBW_BUILD: ${{ matrix.python }}-*
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
