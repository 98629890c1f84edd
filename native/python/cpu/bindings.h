// The executor, its ABI and the tools, as Python sees them. Records cross as dicts, typed in _native.pyi.
#pragma once

#include "device.h"
#include "python/support/python.h"

namespace cuore {

void define_c_api(PyObject* module);
void define_executor(PyObject* module);
void define_device_runtime(PyObject* module);
void define_tiers(PyObject* module);
void define_abi(PyObject* module);
void define_checker(PyObject* module);
void define_tools(PyObject* module);
void define_sharing(PyObject* module);
void define_cpu_graphs(PyObject* module);

// None for null.
Ref fault_record(const cpu::Fault* fault);

}  // namespace cuore
