"""`cupy.linalg`, by NumPy's."""

import numpy as np

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy._array import forward

_NAMES = """
    cholesky cond cross det eig eigh eigvals eigvalsh inv lstsq matmul matrix_power matrix_rank norm pinv qr
    slogdet solve svd tensorinv tensorsolve
"""

LinAlgError = np.linalg.LinAlgError
globals().update({name: forward(getattr(np.linalg, name)) for name in _NAMES.split()})
__getattr__ = refuser(__name__)
