"""The functions, structs and enums that NVIDIA's headers declare."""

import ctypes
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pycparser import CParser, c_ast

from cuore.capi.cdata import SCALARS, CType, Layout, make_type

_PRELUDE = """
#define __attribute__(x)
#define _Alignas(x)
#define __inline__ inline
#define GL_VERSION /* On Arm, cuda_gl_interop.h expects OpenGL's header to have come first. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
typedef unsigned long size_t, uint64_t, uintptr_t; typedef long int64_t; typedef int int32_t, GLint;
typedef unsigned uint32_t, GLuint, GLenum; typedef unsigned short uint16_t; typedef unsigned char uint8_t;
"""
# With per-thread streams on, the headers give the names that have a suffix, and the others follow from those.
RUNTIME_HEADERS = f"""{_PRELUDE}
#include <cuda_runtime_api.h>
#include <cuda_gl_interop.h>
enum {{ cuoreVersion = CUDART_VERSION }};
int cudaProfilerStart(void); int cudaProfilerStop(void);
int __cudaLaunchKernel_ptsz(void*, dim3, dim3, void**, size_t, void*);
"""
DRIVER_HEADERS = f"""{_PRELUDE}
#define __CUDA_API_VERSION_INTERNAL
#include <cudaTypedefs.h>
#include <cudaGL.h>
int cuProfilerStart(void); int cuProfilerStop(void); int cuProfilerInitialize(char*, char*, int);
typedef int (*PFN_cuProfilerStart_v4000)(void), (*PFN_cuProfilerStop_v4000)(void);
"""
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "|": operator.or_,
    "&": operator.and_,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


@dataclass
class Declarations:
    """A function is the list of its parameters' types. `pointer_types` are typedefs of pointers to them."""

    functions: dict[str, list[CType]] = field(default_factory=dict)
    pointer_types: dict[str, list[CType]] = field(default_factory=dict)
    structs: dict[str, Layout] = field(default_factory=dict)
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)
    _aliases: dict[str, CType] = field(default_factory=dict)

    def add(self, node: Any) -> None:
        if isinstance(node, c_ast.Typedef):
            self._aliases[node.name] = kind = self._type(node.type, node.name)
            if kind in self.structs:
                self.structs[node.name] = self.structs[str(kind)]
            if isinstance(node.type, c_ast.PtrDecl) and isinstance(node.type.type, c_ast.FuncDecl):
                self.pointer_types[node.name] = self._parameters(node.type.type)
        elif isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
            if "static" not in node.storage:
                self.functions[node.name] = self._parameters(node.type)
        elif isinstance(node, c_ast.Decl):
            self._type(node.type, "")

    def _parameters(self, function: Any) -> list[CType]:
        kinds = [self._type(each.type, "") for each in function.args.params] if function.args else []
        return ["unsigned long" if isinstance(kind, tuple) else kind for kind in kinds if kind != "void"]

    def _type(self, node: Any, place: str) -> CType:
        """`place` names a struct that has no tag."""
        match node:
            case c_ast.TypeDecl() | c_ast.Typename():
                return self._type(node.type, place)
            case c_ast.PtrDecl():
                return "unsigned long"
            case c_ast.ArrayDecl():
                return self._type(node.type, place), self._value(node.dim) if node.dim else 0
            case c_ast.Enum():
                self._add_enum(node, place)
                return "int"
            case c_ast.Struct() | c_ast.Union():
                return self._add_struct(node, node.name or place)
            case c_ast.IdentifierType(names=[name]) if name in self._aliases:
                return self._aliases[name]
            case c_ast.IdentifierType(names=names):
                size = next((each for each in names if each in SCALARS or each == "void"), "int")
                return f"unsigned {size}" if "unsigned" in names else "char" if size == "_Bool" else size
        return "void"

    def _add_enum(self, node: Any, place: str) -> None:
        value = -1
        for each in node.values.enumerators if node.values else ():
            value = self._value(each.value) if each.value else value + 1
            self.constants[each.name] = self.enums.setdefault(node.name or place, {})[each.name] = value

    def _add_struct(self, node: Any, name: str) -> str:
        if node.decls:
            fields = tuple(
                (each.name or "", self._type(each.type, f"{name}.{index}"), self._value(each.bitsize))
                for index, each in enumerate(node.decls)
            )
            self.structs[name] = isinstance(node, c_ast.Union), fields
        return name

    def _value(self, node: Any) -> int:
        match node:
            case None:
                return 0
            case c_ast.Constant():
                return int(node.value.rstrip("uUlL"), 0)
            case c_ast.ID():
                return self.constants[str(node.name)]
            case c_ast.UnaryOp(op="sizeof"):
                return int(ctypes.sizeof(make_type(self._type(node.expr, ""), self.structs)))
            case c_ast.UnaryOp(op="-" | "~"):
                return -self._value(node.expr) - int(node.op == "~")
            case c_ast.BinaryOp():
                return _OPERATORS[node.op](self._value(node.left), self._value(node.right))
        return self._value(node.expr)


def parse(preprocessed: str) -> Declarations:
    found = Declarations()
    for node in CParser().parse(re.sub(r"(?m)^\s*#pragma.*", "", preprocessed)).ext:
        found.add(node)
    return found
