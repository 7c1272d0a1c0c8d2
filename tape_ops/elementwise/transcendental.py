"""Exponentials, logarithms, and the circular and hyperbolic functions."""

import math
from typing import Any

import numpy as np

from tape_ops.elementwise import circular_lowerings
from tape_ops.elementwise.arithmetic import within_domain
from tape_ops.kit import dtypes
from tape_ops.kit.families import elementwise
from tape_ops.kit.kernel_tools import quick_cosh, scipy_special
from tape_ops.kit.masked import Masked
from tape_ops.kit.terms import Array, Handle, Ops


def _expm1(xp: Any, x: Array) -> Array:
    # NumPy makes the imaginary part NaN when a real argument is infinite or NaN.
    if xp is np and dtypes.is_complex(x.dtype):
        return scipy_special().expm1(x)
    return xp.expm1(x)


def log1p_kernel(xp: Any, x: Array) -> Array:
    # NumPy forms 1 + x first, which loses the real part of a small complex number.
    if xp is np and dtypes.is_complex(x.dtype):
        return np.where(np.abs(x) < 0.5, scipy_special().log1p(x), np.log1p(x))
    return xp.log1p(x)


exp = elementwise("exp", lambda ops, x, y: y)
# Not y + 1, which is 0 once y rounds to -1.
expm1 = elementwise("expm1", lambda ops, x, y: ops.exp(x), kernel=_expm1)
log = elementwise("log", lambda ops, x, y: 1 / within_domain(ops, x))
log1p = elementwise("log1p", lambda ops, x, y: 1 / within_domain(ops, 1 + x), kernel=log1p_kernel)
log2 = elementwise("log2", lambda ops, x, y: math.log2(math.e) / within_domain(ops, x))
log10 = elementwise("log10", lambda ops, x, y: math.log10(math.e) / within_domain(ops, x))


def _logaddexp_slope(ops: Ops, own: Handle, other: Handle) -> Masked:
    # A term of -inf is masked. It is selected anew so that its tangent, which may be infinite, stops here.
    other = ops.where(other == -math.inf, -math.inf, other)
    return Masked(ops.sigmoid(own - other), own != -math.inf)


logaddexp = elementwise(
    "logaddexp",
    lambda ops, a, b, y: _logaddexp_slope(ops, a, b),
    lambda ops, a, b, y: _logaddexp_slope(ops, b, a),
    dtype=dtypes.real_floating,
    exact_scalars=True,
)

sin = elementwise("sin", lambda ops, x, y: ops.cos(x), lowering=circular_lowerings.sin)
cos = elementwise("cos", lambda ops, x, y: -ops.sin(x), lowering=circular_lowerings.cos)
# Far from the real axis y rounds to i, and 1 + y*y to 0.
tan = elementwise(
    "tan",
    lambda ops, x, y: ops.sech_squared(1j * x) if dtypes.is_complex(x.dtype) else 1 + y * y,
    lowering=circular_lowerings.tan,
)
sinh = elementwise("sinh", lambda ops, x, y: ops.cosh(x))
cosh = elementwise("cosh", lambda ops, x, y: ops.sinh(x))


def _sech_squared(xp: Any, x: Array) -> Array:
    if xp is np and x.dtype.kind == "f":
        return np.square(np.reciprocal(quick_cosh(x)))
    right_half = xp.where(xp.real(x) < 0, -x, x) if dtypes.is_complex(x.dtype) else xp.abs(x)
    decay = xp.exp(-2 * right_half)
    return 4 * decay / xp.square(1 + decay)


# Taken from x, not as 1 - y*y: y rounds to 1 long before the slope underflows.
tanh = elementwise("tanh", lambda ops, x, y: ops.sech_squared(x))
sech_squared = elementwise("sech_squared", lambda ops, x, y: -2 * ops.tanh(x) * y, kernel=_sech_squared)
