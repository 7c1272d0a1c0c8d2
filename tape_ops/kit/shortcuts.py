"""What the shortcuts of ops share.

On a small array a NumPy call costs the same whatever it computes: 0.3 microseconds for a ufunc, twice that with a
Python scalar, and 2 to 6 for one that is written in Python, such as `np.broadcast_to`. A shortcut is chosen once for a
signature, and makes the fewest and cheapest calls that will do for its shapes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tape_ops.kit.dtypes import FLOAT32, FLOAT64, DType, is_complex
from tape_ops.kit.terms import Array, Shape

Shortcut: TypeAlias = Callable[..., Any] | None

_MOST_ENTRIES = 1024
BLAS_DTYPES = (FLOAT32, FLOAT64)


def is_small(shape: Shape) -> bool:
    return math.prod(shape) <= _MOST_ENTRIES


def least_entry(x: Array) -> float:
    """NaN if any entry is. For a small array this takes a fifth of the time of `min`."""
    return x.item(x.argmin())


def greatest_entry(x: Array) -> float:
    return x.item(x.argmax())


def stretching(given: DType, source: Shape, *, shape: Shape, **attrs: Any) -> Shortcut:
    """A product with ones is exact, except for an infinite complex number."""
    return functools.partial(np.multiply, np.ones(shape, given)) if is_small(shape) and not is_complex(given) else None
