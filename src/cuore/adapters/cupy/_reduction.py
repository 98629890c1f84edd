"""`ReductionKernel`, as an `ElementwiseKernel` in which each output's thread loops over its inputs."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cuore.adapters.cupy._array import ndarray
from cuore.adapters.cupy._elementwise import C_TYPES, ElementwiseKernel, parse
from cuore.adapters.cupy.cuda.stream import Stream

# It joins runs of equal length, since one running sum would round far worse than a GPU's tree.
_OPERATION = """
typedef {reduce_type} _type_reduce;
const auto _reduce = [&](_type_reduce a, _type_reduce b) -> _type_reduce {{ return {reduce}; }};
const struct {{ ptrdiff_t n; __device__ ptrdiff_t size() const {{ return n; }} }}
    _in_ind{{_count * _ind.size()}}, _out_ind{{_ind.size()}};
const ptrdiff_t _i = i;
_type_reduce _runs[48], _s = _type_reduce({identity});
int _depth = 0;
for (ptrdiff_t _J = 0, _j = _i; _J < _count; ++_J, _j += _ind.size()) {{
  {elements}
  _type_reduce _a = static_cast<_type_reduce>({map});
  for (ptrdiff_t _bits = _J; _bits & 1; _bits >>= 1) _a = _reduce(_runs[--_depth], _a);
  _runs[_depth++] = _a;
}}
for (int _run = 0; _run < _depth; ++_run) _s = _reduce(_s, _runs[_run]);
{{ _type_reduce& a = _s; {post_map}; }}"""


class ReductionKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: str,
        post_map_expr: str,
        identity: object,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        self._inputs, self._outputs = parse(in_params, is_input=True), parse(out_params, is_input=False)
        self.name, self.identity, self.nin, self.nout = name, identity, len(self._inputs), len(self._outputs)
        self._code = {
            "reduce_type": reduce_type or C_TYPES.get(self._outputs[0].type, self._outputs[0].type),
            "identity": "" if identity is None else identity,
            "map": map_expr,
            "reduce": reduce_expr,
            "post_map": post_map_expr,
        }
        self._out_params, self._preamble, self._options = out_params, preamble, options
        self._kernels: dict[tuple[int, ...], ElementwiseKernel] = {}

    def __call__(
        self,
        *args: Any,
        axis: Any = None,
        keepdims: bool = False,
        out: ndarray | None = None,
        stream: Stream | None = None,
    ) -> Any:
        inputs, outputs = list(args[: self.nin]), [*args[self.nin :], *([] if out is None else [out])]
        if len(inputs) != self.nin or len(outputs) not in (0, self.nout):
            raise TypeError(f"Wrong number of arguments for {self.name}")
        looped = tuple(
            n for n, each in enumerate(self._inputs) if isinstance(inputs[n], ndarray) and not each.is_raw
        )
        shape = np.broadcast_shapes(*(inputs[n].shape for n in looped))
        axes = sorted(range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape)))
        kept = [n for n in range(len(shape)) if n not in axes]
        if axes != list(range(len(axes))) and any(each.is_raw for each in self._inputs):
            raise NotImplementedError("Illegal conditions: with a raw argument, the reduced axes come first")
        count = prod(shape[n] for n in axes)
        if not count and self.identity is None:
            raise ValueError(f"zero-size array to reduction operation {self.name} which has no identity")
        for n in looped:
            view = np.broadcast_to(inputs[n]._host, shape).transpose(axes + kept)
            inputs[n] = ndarray(view.shape, view.dtype, inputs[n].data, view.strides)
        kernel = self._kernels.get(looped) or self._kernels.setdefault(looped, self._make(looped))
        types = kernel.types_of((*inputs, count, *outputs))
        reduced = tuple(length if n in kept else 1 for n, length in enumerate(shape) if keepdims or n in kept)
        outputs = outputs or [ndarray(reduced, types[each.type]) for each in self._outputs]
        if any(each.shape != reduced for each in outputs):
            raise ValueError("Out shape is mismatched")
        kernel(*inputs, count, *outputs, stream=stream)
        return outputs[0]

    def _make(self, looped: tuple[int, ...]) -> ElementwiseKernel:
        names = (self._inputs[n].name for n in looped)
        elements = " ".join(f"const auto {name} = _raw_{name}[_j];" for name in names)
        return ElementwiseKernel(
            ", ".join([*(f"raw {each.type} {each.name}" for each in self._inputs), "int64 _count"]),
            self._out_params,
            _OPERATION.format(elements=elements, **self._code),
            self.name,
            preamble=self._preamble,
            options=self._options,
        )
