"""`ElementwiseKernel`, which is compiled once for each combination of dtypes and ranks."""

import re
from math import prod
from typing import Any, NamedTuple

import numpy as np

import cuore
from cuore.adapters.cupy._array import ndarray
from cuore.adapters.cupy._raw import launch
from cuore.adapters.cupy.cuda.compiler import compile_module
from cuore.adapters.cupy.cuda.stream import Stream
from cuore.errors import UnsupportedError

C_TYPES = {"bool": "bool", "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"}
C_TYPES |= {
    f"uint{bits}": f"unsigned {C_TYPES[f'int{bits}'].removeprefix('signed ')}" for bits in (8, 16, 32, 64)
}
C_TYPES |= {"float16": "float16", "float32": "float", "float64": "double"}
C_TYPES |= {"complex64": "complex<float>", "complex128": "complex<double>"}

# The inner block lets the operation's names hide the parameters', which findings quote.
_KERNEL = """\
{includes}
{typedefs}
{preamble}
extern "C" __global__ void {name}({parameters}) {{
  {arrays}
  CIndexer<{rank}> _ind{{_layout}};
  {{
    {raw}
    {loop_prep};
    CUPY_FOR(i, _ind.size()) {{
      _ind.set(i);
      {elements}
      {operation};
    }}
    {after_loop};
  }}
}}"""


class _Parameter(NamedTuple):
    name: str
    type: str
    """A dtype's name, or one letter that stands for any dtype."""
    is_raw: bool
    is_input: bool


class ElementwiseKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        *,
        options: tuple[str, ...] = (),
        loop_prep: str = "",
        after_loop: str = "",
    ) -> None:
        self._parameters = parse(in_params, is_input=True) + parse(out_params, is_input=False)
        self.name, self.nargs = name, len(self._parameters)
        self.nin = sum(each.is_input for each in self._parameters)
        self.nout = self.nargs - self.nin
        self.no_return, self.return_tuple, self.reduce_dims = no_return, return_tuple, reduce_dims
        self._code = {
            "operation": operation,
            "preamble": preamble,
            "loop_prep": loop_prep,
            "after_loop": after_loop,
        }
        self._options = options
        self._kernels: dict[object, cuore.Kernel] = {}

    def __call__(
        self, *args: Any, size: int = -1, stream: Stream | None = None, block_size: int = 128
    ) -> Any:
        if len(args) not in (self.nin, self.nargs):
            raise TypeError(
                f"Wrong number of arguments for {self.name!r}. It must be either {self.nin} or {self.nargs} "
                f"(with outputs), but given {len(args)}."
            )
        if block_size < 1:
            raise ValueError("block_size must be greater than zero")
        types, shape = self.types_of(args), self._shape(args, size)
        outputs = args[self.nin :] or tuple(
            ndarray(shape, types[each.type]) for each in self._parameters[self.nin :]
        )
        values: list[Any] = []
        kinds: list[tuple[int, bool] | None] = []
        for parameter, value in zip(self._parameters, (*args[: self.nin], *outputs), strict=True):
            if not isinstance(value, ndarray):
                values.append(np.array(value).astype(types[parameter.type])[()])
                kinds.append(None)
                continue
            host = value._host if parameter.is_raw else np.broadcast_to(value._host, shape)
            values += [value, _layout(host.shape, host.strides)]
            kinds.append((host.ndim, host.flags.c_contiguous))
        if count := prod(shape):
            key = tuple(types.items()), tuple(kinds), len(shape)
            if key not in self._kernels:
                self._kernels[key] = self._compile(types, kinds, len(shape))
            threads = min(block_size, count)
            config = cuore.LaunchConfig(grid=min(-(-count // threads), 2**31 - 1), block=threads)
            launch(self._kernels[key], config, [*values, _layout(shape, shape)], stream)
        if self.no_return:
            return None
        return outputs[0] if self.nout == 1 and not self.return_tuple else outputs

    def types_of(self, args: tuple[Any, ...]) -> dict[str, np.dtype[Any]]:
        """The dtype of each type that the parameters name. Arrays decide, and scalars are converted."""
        types = {each.type: np.dtype(each.type) for each in self._parameters if len(each.type) > 1}
        for parameter, value in zip(self._parameters, args, strict=False):
            if isinstance(value, ndarray):
                if types.setdefault(parameter.type, value.dtype) != value.dtype:
                    raise TypeError(
                        f"Type is mismatched: {parameter.name} is {value.dtype}, not {types[parameter.type]}"
                    )
            elif not parameter.is_input or not isinstance(value, int | float | complex | np.generic):
                raise TypeError(f"Unsupported type {type(value)} for {parameter.name}; pass a CuPy array")
        if unknown := {each.type for each in self._parameters} - types.keys():
            raise TypeError(f"no array that {self.name} was given has the type {', '.join(sorted(unknown))}")
        if foreign := [dtype for dtype in types.values() if dtype.name not in C_TYPES]:
            raise UnsupportedError(f"cuore's ElementwiseKernel does not take the dtype {foreign[0]}")
        return types

    def _shape(self, args: tuple[Any, ...], size: int) -> tuple[int, ...]:
        given = zip(self._parameters, args, strict=False)
        shapes = [
            (each, value.shape) for each, value in given if isinstance(value, ndarray) and not each.is_raw
        ]
        if size >= 0 and shapes:
            raise ValueError("Specified 'size' can be used only if all of the ndarray are 'raw'.")
        if size < 0 and not shapes:
            raise ValueError("Loop size is undecided.")
        if size < 0 and any(each.is_raw for each in self._parameters[len(args) :]):
            raise ValueError("Output array size is Undecided")
        shape = np.broadcast_shapes(*(shape for _, shape in shapes)) if shapes else (size,)
        if any(own != shape for each, own in shapes if not each.is_input):
            raise ValueError("Out shape is mismatched")
        return shape

    def _compile(self, types: dict[str, np.dtype[Any]], kinds: list[Any], rank: int) -> cuore.Kernel:
        code = "\n".join(self._code.values())
        if self.reduce_dims and rank > 1 and re.search(r"\b_ind\s*\.\s*(get|ndim)\b", code):
            raise UnsupportedError(
                f"{self.name} reads _ind's axes, which CuPy may merge; pass reduce_dims=False"
            )
        spelt = {name: C_TYPES[dtype.name] for name, dtype in types.items()}
        parameters, arrays, raw, elements = [], [], [], []
        for (name, type_name, is_raw, is_input), kind in zip(self._parameters, kinds, strict=True):
            element = "const " * is_input + spelt[type_name]
            if kind is None:
                parameters.append(f"{element} {name}")
                continue
            parameters.append(f"{element}* {name}, const CLayout<{kind[0]}> _{name}_layout")
            arrays.append(
                f"CArray<{element}, {kind[0]}, {int(kind[1])}> _raw_{name}{{{name}, _{name}_layout}};"
            )
            if is_raw:
                raw.append(f"auto& {name} = _raw_{name};")
            else:
                elements.append(f"{element}{'' if is_input else '&'} {name} = _raw_{name}[i];")
        has_complex = "complex" in code or any(dtype.kind == "c" for dtype in types.values())
        headers = ["cuore_elementwise.cuh", *["cupy/complex.cuh"] * has_complex]
        source = _KERNEL.format(
            includes="\n".join(f"#include <{header}>" for header in headers),
            typedefs=" ".join(f"typedef {spelt[name]} {name};" for name in types if len(name) == 1),
            name=self.name,
            parameters=", ".join([*parameters, f"const CLayout<{rank}> _layout"]),
            arrays=" ".join(arrays),
            rank=rank,
            raw=" ".join(raw),
            elements=" ".join(elements),
            **self._code,
        )
        return compile_module(source, f"{self.name}.cu", self._options).get_kernel(self.name)


def parse(declarations: str, *, is_input: bool) -> list[_Parameter]:
    parameters = []
    for declaration in filter(str.strip, declarations.split(",")):
        if not (found := re.fullmatch(r"\s*(raw\s+)?(\w+)\s+(\w+)\s*", declaration)):
            raise ValueError(f"Syntax error: {declaration}")
        if found[3] == "i":
            raise ValueError("Can not use 'i' as a parameter name")
        if len(found[2]) > 1 and found[2] not in C_TYPES:
            raise ValueError(f"Wrong type {found[2]}")
        parameters.append(_Parameter(found[3], found[2], bool(found[1]), is_input))
    return parameters


def _layout(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.void:
    """A `CLayout`."""
    return np.void(np.array([prod(shape), *shape, 0, *strides, 0], np.int64).tobytes())


CONVERT = ElementwiseKernel("S source", "D result", "result = D(source)", "convert")
