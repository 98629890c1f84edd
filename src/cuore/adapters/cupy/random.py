"""`cupy.random`. The distributions are CuPy's, and the numbers are NumPy's, not cuRAND's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cuore.adapters.cupy._absent import refuse, refuser
from cuore.adapters.cupy._array import call
from cuore.adapters.cupy._functions import asarray

_COMMON = """
    beta binomial chisquare dirichlet exponential f gamma geometric hypergeometric logseries poisson power
    standard_exponential standard_gamma standard_normal uniform
"""
_LEGACY = f"""{_COMMON}
    choice gumbel laplace logistic lognormal multivariate_normal negative_binomial normal pareto permutation
    rand randint randn random_sample rayleigh shuffle standard_cauchy standard_t triangular vonmises wald
    weibull zipf
"""
_TAKE_DTYPE = ("integers", "randint", "random")


class Generator:
    _names = f"{_COMMON} integers random".split()

    def __init__(self, seed: Any = None) -> None:
        self._source: Any = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in self._names:
            refuse(f"cupy.random.{type(self).__name__}", name)
        return partial(self._draw, name)

    def _draw(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """CuPy's functions all take a dtype, and only some of NumPy's."""
        dtype = None if name in _TAKE_DTYPE else kwargs.pop("dtype", None)
        drawn = call(getattr(self._source, name), *args, **kwargs)
        if drawn is None:
            return None
        result: Any = asarray(drawn, dtype)
        if name in ("rand", "random_sample"):  # Rounding must not make a 1.
            result[result == 1] = 0
        return result


class RandomState(Generator):
    _names = _LEGACY.split()

    def __init__(self, seed: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._source = np.random.RandomState(np.random.MT19937(None if seed is None else int(seed)))


def default_rng(seed: Any = None) -> Generator:
    return seed if type(seed) is Generator else Generator(seed)


def get_random_state() -> RandomState:
    return _STATE


def random_sample(size: Any = None, dtype: Any = float) -> Any:
    return _STATE.random_sample(size, dtype=dtype)


_STATE = RandomState()
globals().update(
    {name: getattr(_STATE, name) for name in (*_LEGACY.split(), "seed") if name not in globals()}
)
random = ranf = sample = random_sample
__getattr__ = refuser(__name__)
