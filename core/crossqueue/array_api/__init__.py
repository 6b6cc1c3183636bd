"""The Array API standard, 2025.12, on every backend.

>>> import crossqueue.array_api as xp
>>> float(xp.sum(xp.arange(4.0) ** 2))
14.0
"""

# ruff: noqa: F403
import math as _math

from crossqueue import dtypes as _dtypes
from crossqueue.array_api import _gradients as _gradients
from crossqueue.array_api import fft as fft
from crossqueue.array_api import linalg as linalg
from crossqueue.array_api._creation import *
from crossqueue.array_api._elementwise import *
from crossqueue.array_api._indexing import *
from crossqueue.array_api._manipulation import *
from crossqueue.array_api._products import *
from crossqueue.array_api._scans import *
from crossqueue.array_api._searching import *
from crossqueue.array_api._sets import *
from crossqueue.array_api._sorting import *
from crossqueue.array_api._statistics import *
from crossqueue.array_api._types import *

__array_api_version__ = "2025.12"
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi
newaxis = None


def __getattr__(name: str) -> _dtypes.DType:
    if name not in _dtypes.ML_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _dtypes.as_dtype(name)
