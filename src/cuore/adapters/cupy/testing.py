"""The assertions of `cupy.testing`, which take arrays of the device or the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy._array import ndarray

_NAMES = "allclose array_almost_equal array_almost_equal_nulp array_equal array_less array_max_ulp"


def _assertion(check: Callable[..., object]) -> Callable[..., None]:
    def fetch(value: Any) -> Any:
        return value.get() if isinstance(value, ndarray) else value

    def run(*args: Any, **kwargs: Any) -> None:
        check(*map(fetch, args), **{name: fetch(value) for name, value in kwargs.items()})

    return run


globals().update(
    {f"assert_{name}": _assertion(getattr(np.testing, f"assert_{name}")) for name in _NAMES.split()}
)
__getattr__ = refuser(__name__)
