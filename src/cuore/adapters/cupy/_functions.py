"""The functions of CuPy's top level that are NumPy's, and those that move arrays to and from the device."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuore.adapters.cupy._array import borrow, call, forward, ndarray, on_host, to_device, ufunc
from cuore.adapters.cupy.cuda.device import cpu
from cuore.runtime.interop.array_interface import read_interface

# Only what CuPy has is listed, so that a program which runs here finds the same names on a GPU.
_UNCHANGED = """
    bool bool_ broadcast_shapes byte cdouble complex128 complex64 complexfloating csingle double dtype e
    euler_gamma finfo float16 float32 float64 floating generic get_printoptions half iinfo index_exp inexact
    inf int16 int32 int64 int8 int_ intc integer intp isscalar issubdtype long longlong nan ndindex newaxis
    number pi printoptions promote_types s_ set_printoptions short signedinteger single ubyte uint uint16
    uint32 uint64 uint8 uintc uintp ulong ulonglong unsignedinteger ushort
"""
_UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count
    bitwise_not bitwise_or bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide
    divmod equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater
    greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal log log10
    log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor matmul maximum minimum mod
    modf multiply negative nextafter not_equal positive power rad2deg radians reciprocal remainder right_shift
    rint sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""
_OF_ARRAYS = """
    all amax amin angle any append argmax argmin argpartition argwhere around array2string array_split
    atleast_1d atleast_2d atleast_3d average bincount broadcast_arrays broadcast_to can_cast choose clip
    column_stack compress concatenate convolve copyto corrcoef correlate cov cross cumprod cumsum delete diag
    diagflat diagonal diff digitize dot dsplit dstack ediff1d einsum expand_dims extract fill_diagonal fix
    flatnonzero flip fliplr flipud gradient histogram histogram2d histogramdd hsplit hstack i0 imag inner
    interp intersect1d iscomplex iscomplexobj isfortran isin isneginf isposinf isreal isrealobj ix_ kron
    lexsort matrix_transpose max may_share_memory mean median meshgrid min moveaxis nan_to_num nanargmax
    nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar ndim nonzero
    outer packbits pad partition percentile place polyfit polyval prod ptp put put_along_axis putmask quantile
    ravel ravel_multi_index real repeat reshape resize result_type roll rollaxis rot90 round save savez
    savez_compressed searchsorted select setdiff1d setxor1d shape shares_memory sinc size sort split squeeze
    stack std sum swapaxes take take_along_axis tensordot tile trace transpose trapezoid tril trim_zeros triu
    union1d unique unique_all unique_counts unique_inverse unique_values unpackbits unravel_index unwrap
    vander var vdot vsplit vstack where
"""
_OF_ANYTHING = """
    arange ascontiguousarray asfortranarray bartlett blackman copy diag_indices eye frombuffer fromfile full
    hamming hanning identity indices kaiser linspace loadtxt logspace ones tri tril_indices triu_indices zeros
"""
_LIKE = "empty_like full_like ones_like zeros_like"
# NumPy gives Python's own values for these, and CuPy an array.
_VERDICTS = "allclose array_equal array_equiv count_nonzero isclose"


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    *,
    ndmin: int = 0,
    blocking: bool = False,
) -> ndarray:
    if (shared := _shared(obj)) is None:
        return to_device(np.array(_hosts_of(obj), dtype, copy=None, order=order or "K", ndmin=ndmin))
    result = shared.astype(shared.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, blocking: bool = False
) -> ndarray:
    return array(a, dtype, copy, order)


def asnumpy(
    a: Any, stream: object = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> Any:
    shared = _shared(a)
    return np.asarray(a, order=order) if shared is None else shared.get(stream, order, out)


def from_dlpack(obj: Any, /, *, device: object = None, copy: bool | None = None) -> ndarray:
    if isinstance(obj, np.ndarray) or not getattr(obj, "is_cuda", True):
        raise TypeError(
            "CPU arrays cannot be directly imported to CuPy. Use `cupy.array(numpy.from_dlpack(input))`."
        )
    cpu().sync()
    return array(obj if hasattr(obj, "is_cuda") else borrow(np.from_dlpack(obj), obj), copy=copy)


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def load(file: Any, mmap_mode: Any = None, allow_pickle: bool = False) -> Any:
    loaded = np.load(file, mmap_mode, allow_pickle)
    return array(loaded) if isinstance(loaded, np.ndarray) else {name: array(loaded[name]) for name in loaded}


def _shared(obj: Any) -> ndarray | None:
    """An array over the memory of `obj`, if that is on the device."""
    if isinstance(obj, ndarray):
        return obj
    if (interface := getattr(obj, "__cuda_array_interface__", None)) is None:
        return None
    found = read_interface(obj, interface)
    if not all(found.shape):
        return ndarray(found.shape, found.dtype)
    untyped = {"typestr": f"|V{found.dtype.itemsize}", "descr": None, "data": (found.address, False)}
    exporter = SimpleNamespace(
        __array_interface__={k: v for k, v in (interface | untyped).items() if v is not None}
    )
    return borrow(np.asarray(exporter).view(found.dtype), obj)


def _hosts_of(obj: Any) -> Any:
    if isinstance(obj, list | tuple) and not {ndarray, list, tuple}.isdisjoint(map(type, obj)):
        return type(obj)(map(_hosts_of, obj))
    return on_host(obj) if isinstance(obj, ndarray) else obj


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    """The model may be the host's, since only its layout is read."""

    def make(a: Any, *args: Any, **kwargs: Any) -> Any:
        model = a._host if isinstance(a, ndarray) else a
        if function is np.empty_like:
            model = function(model, *args, **kwargs)
            return ndarray(model.shape, model.dtype, strides=model.strides if model.size else None)
        return call(
            lambda *rest, **named: function(model, *rest, **named), *args, keeps_layout=True, **kwargs
        )

    return make


def _verdict(function: Callable[..., Any]) -> Callable[..., Any]:
    def decide(*args: Any, **kwargs: Any) -> Any:
        operands = (
            asarray(each)
            if isinstance(each, list | np.ndarray) and function in (np.allclose, np.isclose)
            else each
            for each in args
        )
        return asarray(call(function, *operands, **kwargs))

    return decide


class _Grid:
    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def __getitem__(self, key: Any) -> Any:
        return call(self._grid.__getitem__, key)


FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _UNCHANGED.split()},
    **{name: ufunc(getattr(np, name)) for name in _UFUNCS.split()},
    **{name: forward(getattr(np, name)) for name in _OF_ARRAYS.split()},
    **{name: forward(getattr(np, name), needs_array=False) for name in _OF_ANYTHING.split()},
    **{name: _like(getattr(np, name)) for name in _LIKE.split()},
    **{name: _verdict(getattr(np, name)) for name in _VERDICTS.split()},
    **{name: _Grid(getattr(np, name)) for name in ("c_", "mgrid", "ogrid", "r_")},
    **{each.__name__: each for each in (array, asarray, asnumpy, empty, from_dlpack, load)},
    "argsort": ndarray.argsort,
    "asanyarray": asarray,
    "astype": ndarray.astype,
}
