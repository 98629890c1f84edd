"""Running nvcc, and dealing with its usual failures: names that CUDA has removed, and missing parts."""

import re
from collections.abc import Sequence
from pathlib import Path

CLOSED = "cublas|cufft|cusolver|cusparse|cudnn|cutensor|nccl|npp|nvjpeg"
ONLY_ON_A_GPU = (
    "is one of NVIDIA's closed libraries, which run only on a GPU; Thrust, CUB and kernels of your own "
    "run on the CPU device"
)
_HEADER = Path(__file__).with_name("removed_names.h")
# For each part of that header: the errors that call for it, what was removed, and what replaces that.
_REMOVED = {
    "THREAD_CALLS": (
        r"error: .*\bcudaThread(Synchronize|Exit|[GS]et)",
        "cudaThreadSynchronize and its family",
        "cudaDeviceSynchronize, cudaDeviceReset and so on",
    ),
    "SHUFFLES": (
        r'error: identifier "__shfl(_up|_down|_xor)?"',
        "__shfl and its family",
        "__shfl_sync and so on, with a mask of the lanes",
    ),
    "VOTES": (
        r"'vote' without '\.sync'",
        "__any, __all and __ballot",
        "__any_sync and so on, with a mask of the lanes",
    ),
    "DEVICE_NUMBERS": (
        r"error: .*\bint\b.* to .cudaMemLocation",
        "the device number in cudaMemPrefetchAsync and cudaMemAdvise",
        "a cudaMemLocation",
    ),
    "CONTEXT_CREATION": (
        r"error: .*CUctxCreateParams|error: too few arguments.*\n.*cuCtxCreate",
        "cuCtxCreate with three arguments",
        "cuCtxCreate(&context, NULL, flags, device)",
    ),
    "PROPERTIES": (
        (
            r"cudaDeviceProp.* has no member (named )?.(clockRate|memoryClockRate|deviceOverlap|kernelExec"
            r"|computeMode|maxTexture1DLinear|singleToDouble|cooperativeMulti)"
        ),
        "clockRate and seven other members of cudaDeviceProp",
        "cudaDeviceGetAttribute",
    ),
}
_ADVICE = {
    rf"({CLOSED})\w*(\.h)?: No such file": rf"\1 {ONLY_ON_A_GPU}",
    r"curand\w*\.h: No such file": "for cuRAND's headers, run `pip install '.[curand]'` in cuore's clone",
    r"(nvToolsExt\w*|nvtx3)\.h(pp)?: No such file": "run `pip install nvidia-nvtx`, include the header from "
    "nvtx3/, and leave out -lnvToolsExt",
    r"(helper_(cuda|functions|math|timer|string)\.h): No such file": r"\1 is not part of CUDA; it is in the "
    "Common folder of NVIDIA's cuda-samples, which -I can name",
    r'"cuda(Bind|Unbind)Texture\w*" is undefined|texture is not a template': "CUDA 12 removed texture "
    "references; use a cudaTextureObject_t",
    r'__host__ function\("cudaDeviceSynchronize"\) from': "since CUDA 12 a kernel cannot wait for those that "
    "it launches; launch what follows them into cudaStreamTailLaunch",
    r"invalid multibyte character|null character\(s\) ignored": "save the source as UTF-8",
}
_OTHER_UNITS = r"-(c|dc|dw|lib|shared)|--(compile|device-[cw]|lib|shared)|[^-].*\.(o|a|so)"
_SOURCE = r"[^-].*\.(cu|cpp|cc|cxx|c)"


def run_nvcc(command: Sequence[str], *, is_on_cpu: bool) -> tuple[int, str]:
    """nvcc's exit status, and its messages followed by ours. With no GPU, removed names are supplied."""
    import subprocess

    # A larger cudaDeviceProp would not match that of the program's other files.
    is_whole = sum(bool(re.fullmatch(_SOURCE, each)) for each in command[1:]) == 1 and not any(
        re.fullmatch(_OTHER_UNITS, each) for each in command[1:]
    )
    supplied: list[str] = []
    while True:
        more = ["-include", str(_HEADER), *(f"-DCUORE_{each}" for each in supplied)] if supplied else []
        # Descriptors stay open for make's job server.
        done = subprocess.run([*command, *more], stderr=subprocess.PIPE, check=False, close_fds=False)
        log = done.stderr.decode(errors="replace")
        missing = [
            part for part, (error, *_) in _REMOVED.items() if done.returncode and re.search(error, log)
        ]
        new = [part for part in missing if part not in supplied and (is_whole or part != "PROPERTIES")]
        if not new or not is_on_cpu:
            break
        supplied += new
    notes = [
        f"this nvcc lacks {removed}{', which cuore supplied' * (part in supplied)}; write {replacement}"
        for part, (_, removed, replacement) in _REMOVED.items()
        if part in supplied or part in missing
    ]
    if done.returncode and is_on_cpu:
        notes += [found.expand(text) for error, text in _ADVICE.items() if (found := re.search(error, log))]
    return done.returncode, log + "".join(f"cuore: {each}\n" for each in notes)
