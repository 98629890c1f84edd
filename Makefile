# Every target sets up what it needs in .venv. It takes only Python, make and a C++ compiler.
PYTHON ?= python3
# For example `make build SANITIZE=address,undefined`.
SANITIZE ?=

VENV := .venv
BIN := $(VENV)/bin
BUILD := build/native$(if $(SANITIZE),-$(SANITIZE))
# The extension is left to `make build`, which keeps its objects between runs.
INSTALL := $(BIN)/python -m pip install --quiet --config-settings=wheel.cmake=false \
    --config-settings=editable.mode=inplace --editable

.PHONY: build demo test bench lint format clean

# A rename replaces the extension, so a process that has the old one mapped keeps running.
build: $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD)
	@for built in $(BUILD)/_native*.so; do \
	    target=src/cuore/$${built##*/}; \
	    cmp -s $$built $$target || { cp $$built $$target.new && mv -f $$target.new $$target; }; \
	done

demo: build
	$(BIN)/cuore demo $(if $(IMAGE),"$(IMAGE)")

test: build lint
	$(BIN)/pytest

# Peers that are not installed are left out. A missed target does not stop the rest.
bench: build
	$(BIN)/python -m pip install --quiet pyopencl
	$(BIN)/python benchmarks/cpu/kernels.py
	$(BIN)/python benchmarks/cpu/limits.py
	$(BIN)/python benchmarks/cpu/compile_time.py
	-$(BIN)/python benchmarks/launch_overhead.py
	-$(BIN)/python benchmarks/start_up.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

clean:
	rm -rf build dist src/cuore/_native*.so

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.build: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) ".[build]"
	touch $@

$(VENV)/.dev: $(VENV)/.build
	$(INSTALL) ".[dev]"
	touch $@

$(BUILD)/build.ninja: | $(VENV)/.build
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DCMAKE_MAKE_PROGRAM="$(CURDIR)/$(BIN)/ninja" \
	    -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DCUORE_WERROR=ON -DCUORE_SANITIZE=$(SANITIZE)
