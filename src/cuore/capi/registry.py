"""The modules, kernels and variables that nvcc's code registers before `main`."""

import ctypes
import os
from functools import partial

from cuore.capi import images, state
from cuore.capi.code import Module, Symbol
from cuore.capi.handlers import api

_MODULE, _KERNEL, _VARIABLE, _MANAGED_VARIABLE, _END_OF_MODULE = range(5)  # As in runtime.c.


def take_registrations() -> None:
    record = (ctypes.c_ulong * 5)()
    while state.Process.core.cuore_take_registration(record):
        kind, handle, address, name_at, _ = record
        name = os.fsdecode(ctypes.string_at(name_at)) if name_at else ""
        if kind == _MODULE:
            state.keep(Module(partial(images.ptx_at, address)), handle)
            continue
        module = state.find(handle, Module)
        if kind == _KERNEL:
            module.function(name, address)
        elif kind == _VARIABLE:
            module.handles.append(state.keep(Symbol(module, name), address))
        elif kind == _MANAGED_VARIABLE:
            module.managed.append((address, name))
        # At exit nvcc's code ends its modules before earlier static destructors run, and those may launch.
        elif not state.Process.is_program:
            state.drop(handle, Module).close()


@api("__cudaInitModule")
def place_managed_variables(handle: int) -> None:
    state.find(handle, Module).place_managed_variables()
