# cuore on the CPU device, for x86-64 or Arm. docs/platforms.md shows its use.
FROM python:3.13-slim-bookworm

# g++ builds the extension, and later the host code of .cu programs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git make \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/cuore
RUN pip install --no-cache-dir "/opt/cuore[demo,nvcc]"

WORKDIR /work
CMD ["cuore", "demo"]
