"""Loading and linking code."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuore.capi import cdata, images, state
from cuore.capi.code import Module, function_of, module_of
from cuore.capi.handlers import api
from cuore.compiler.assembly import assembler
from cuore.compiler.images import is_ptx, list_entries
from cuore.compiler.text import decode, encode
from cuore.errors import CUDAError
from cuore.status import Status

_FILE_NOT_FOUND = 301
_LAZY_LOADING = 2


class JitOptions:
    """Of the options, only the logs matter here."""

    def __init__(self, count: int, keys: int, values: int) -> None:
        names = cdata.names("CUjit_option_enum", "CU_JIT_")
        self._slots = {
            names.get(key): values + 8 * i for i, key in enumerate(cdata.array("int", keys, count))
        }

    @contextmanager
    def logging(self) -> Iterator[None]:
        self._write("info", "")
        try:
            yield
        except CUDAError as error:
            self._write("error", str(error))
            raise

    def _write(self, log: str, text: str) -> None:
        buffer, size = self._slots.get(f"{log}_log_buffer"), self._slots.get(f"{log}_log_buffer_size_bytes")
        if buffer and size and cdata.word(buffer) and (room := cdata.int32(size)):
            cdata.put_text(cdata.word(buffer), room, text)


def _read_file(path: int) -> bytes:
    try:
        return Path(cdata.text(path)).read_bytes()
    except OSError as error:
        raise state.failure(_FILE_NOT_FOUND, str(error)) from None


def _load(out: int, image: bytes, options: JitOptions, *, is_library: bool = False) -> None:
    with options.logging():
        text = images.link(images.require_texts(image))
        if is_ptx(decode(image[: 1 << 16])):
            assembler.check(encode(text))
        module = Module(lambda: text)
    cdata.put_word(out, module.keep(None if is_library else state.current()))


@api("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary")
def load_module(out: int, image: int, count: int = 0, keys: int = 0, values: int = 0) -> None:
    _load(out, images.read(image), JitOptions(count, keys, values))


@api("cuModuleLoad")
def load_module_file(out: int, path: int) -> None:
    _load(out, _read_file(path), JitOptions(0, 0, 0))


@api("cuLibraryLoadData cudaLibraryLoadData", needs_context=False)
def load_library(out: int, image: int, keys: int, values: int, count: int, *_: int) -> None:
    _load(out, images.read(image), JitOptions(count, keys, values), is_library=True)


@api("cuLibraryLoadFromFile cudaLibraryLoadFromFile", needs_context=False)
def load_library_file(out: int, path: int, keys: int, values: int, count: int, *_: int) -> None:
    _load(out, _read_file(path), JitOptions(count, keys, values), is_library=True)


@api("cuModuleUnload cuLibraryUnload cudaLibraryUnload", needs_context=False)
def unload(handle: int) -> None:
    module_of(handle).close()
    if handle in state.OBJECTS:
        state.drop(handle, Module)


def _kernel_names(module: Module) -> list[str]:
    return list(list_entries(decode(module.library.compiled.code)))


@api("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel", needs_context=False)
def get_function(out: int, handle: int, name_at: int) -> None:
    module, name = module_of(handle), cdata.text(name_at)
    if name not in module.functions and name not in _kernel_names(module):
        raise Status.NOT_FOUND.error(f"the module has no kernel {name}")
    cdata.put_word(out, module.function(name).handle)


@api("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount", needs_context=False)
def count_functions(out: int, handle: int) -> None:
    cdata.put_int(out, len(_kernel_names(module_of(handle))))


@api("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels", needs_context=False)
def list_functions(out: int, room: int, handle: int) -> None:
    module = module_of(handle)
    for index, name in enumerate(_kernel_names(module)[:room]):
        cdata.put_word(out + 8 * index, module.function(name).handle)


@api("cuModuleGetGlobal cuLibraryGetGlobal cuLibraryGetManaged cudaLibraryGetGlobal cudaLibraryGetManaged")
def get_variable(address_out: int, size_out: int, handle: int, name: int) -> None:
    module = module_of(handle)
    variable = module.variable(cdata.text(name))
    if module.is_managed(cdata.text(name)):
        state.MANAGED_VARIABLES[variable.address] = variable.size
    for out, value in ((address_out, variable.address), (size_out, variable.size)):
        if out:
            cdata.put_word(out, value)


@api("cuLibraryGetModule")
def get_module(out: int, handle: int) -> None:
    module_of(handle)
    cdata.put_word(out, handle)


@api("cuFuncGetModule cuKernelGetLibrary", needs_context=False)
def get_function_module(out: int, handle: int) -> None:
    module = function_of(handle).module
    cdata.put_word(out, module.handle or module.keep(None))


@api("cuModuleGetLoadingMode", needs_context=False)
def get_loading_mode(out: int) -> None:
    cdata.put_int(out, _LAZY_LOADING)


class Link:
    """A CUlinkState. Its "cubin" is PTX, which loads all the same."""

    def __init__(self, options: JitOptions) -> None:
        self.options = options
        self.texts: list[str] = []
        self.library: list[str] = []
        self.result = ctypes.create_string_buffer(0)

    def add(self, kind: int, image: bytes) -> None:
        with self.options.logging():
            if cdata.name_of("CUjitInputType_enum", "CU_JIT_INPUT_", kind) == "library":
                self.library += [
                    each for each in images.texts_of(image) if not images.is_device_runtime(each)
                ]
            else:
                self.texts += images.require_texts(image)


@api("cuLinkCreate")
def create_link(count: int, keys: int, values: int, out: int) -> None:
    cdata.put_word(out, state.keep(Link(JitOptions(count, keys, values))))


@api("cuLinkAddData")
def add_data(handle: int, kind: int, data: int, size: int, *_: int) -> None:
    state.find(handle, Link).add(kind, bytes(cdata.array("char", data, size)))


@api("cuLinkAddFile")
def add_file(handle: int, kind: int, path: int, *_: int) -> None:
    state.find(handle, Link).add(kind, _read_file(path))


@api("cuLinkComplete")
def complete_link(handle: int, out: int, size_out: int) -> None:
    from cuore import ptx

    link = state.find(handle, Link)
    with link.options.logging():
        link.result = ctypes.create_string_buffer(encode(ptx.link(link.texts, link.library)))
    cdata.put_word(out, ctypes.addressof(link.result))
    if size_out:
        cdata.put_word(size_out, len(link.result))


@api("cuLinkDestroy", needs_context=False)
def destroy_link(handle: int) -> None:
    state.drop(handle, Link)
