"""`cupy.fft`, by NumPy's."""

import numpy as np

from cuore.adapters.cupy._absent import refuser
from cuore.adapters.cupy._array import forward

_NAMES = """
    fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2
    rfftfreq rfftn
"""

globals().update({name: forward(getattr(np.fft, name)) for name in _NAMES.split()})
__getattr__ = refuser(__name__)
