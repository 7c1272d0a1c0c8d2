"""Arithmetic, extrema, rounding and the parts of a complex number."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.dtypes import Kind
from tape_ops.kit.families import FLAT, elementwise, linear
from tape_ops.kit.large_arrays import is_large
from tape_ops.kit.masked import Masked
from tape_ops.kit.shortcuts import BLAS_DTYPES, Shortcut, least_entry
from tape_ops.kit.terms import Array, Handle, Ops, Shape

add = elementwise("add", 1, 1, dtype=dtypes.any_dtype, linear_in="all", exact_scalars=True)
subtract = elementwise("subtract", 1, -1, dtype=dtypes.numeric, linear_in="all", exact_scalars=True)
negative = elementwise("negative", -1, dtype=dtypes.numeric, linear_in="all")
multiply = elementwise(
    "multiply",
    lambda ops, a, b, y: b,
    lambda ops, a, b, y: a,
    dtype=dtypes.any_dtype,
    linear_in=(0, 1),
    exact_scalars=True,
)


def _divide_lowering(a: Array, b: Array) -> Array:
    if dtypes.kind(b.dtype) is Kind.REAL and b.shape != jnp.broadcast_shapes(a.shape, b.shape):
        # XLA multiplies by the reciprocal of a divisor that is broadcast, and flushes that of a huge one to 0.
        scale = jnp.where(jnp.abs(b) > 1 / float(jnp.finfo(b.dtype).tiny), 0.25, jnp.ones_like(b))
        a, b = a * scale, b * scale
    return _kept_as_it_is(a / b)


@jax.jit
def _kept_as_it_is(quotient: Array) -> Array:
    """Otherwise XLA turns (a / b) / c into a / (b * c), which overflows where the quotient does not.

    Only the CPU fuses across a barrier. Elsewhere a choice that changes nothing does its job.
    """
    return lax.platform_dependent(quotient, cpu=lax.optimization_barrier, default=lambda q: lax.select(q == q, q, -q))


divide = elementwise(
    "divide",
    lambda ops, a, b, y: 1 / b,
    lambda ops, a, b, y: -y / b,
    lowering=_divide_lowering,
    linear_in=(0,),
    exact_scalars=True,
)


def _nonnegative(xp: Any, x: Array) -> Array:
    if xp is np and x.size and least_entry(x) > 0:
        return x
    return xp.where(x < 0, xp.nan, xp.abs(x))


# Its operand, or NaN if that is negative. -0.0 becomes 0.0, so that dividing by it gives the limit from the right.
nonnegative = elementwise("nonnegative", 1, kernel=_nonnegative, dtype=dtypes.real_floating)


def within_domain(ops: Ops, x: Handle) -> Handle:
    """For the slope of a function that has no real value where `x` is negative, and so has no slope there either."""
    return x if dtypes.is_complex(x.dtype) else ops.nonnegative(x)


def _floor_divide_kernel(xp: Any, a: Array, b: Array) -> Array:
    result = xp.floor_divide(a, b)
    if not dtypes.is_inexact(a.dtype):
        return _unless_by_zero(xp, result, b)
    # At infinities the Array API standard prefers floor(a / b) to Python's results. XLA loses the sign of a zero.
    quotient = a / b
    return xp.where(xp.isinf(a) | xp.isinf(b), quotient, xp.copysign(result, quotient))


def _remainder_kernel(xp: Any, a: Array, b: Array) -> Array:
    result = xp.remainder(a, b)
    # XLA gives a zero the sign of the dividend.
    return xp.copysign(result, b) if dtypes.is_inexact(a.dtype) else _unless_by_zero(xp, result, b)


def _unless_by_zero(xp: Any, result: Array, divisor: Array) -> Array:
    """NumPy and XLA each have their own idea of an integer divided by 0."""
    return xp.where(divisor == 0, xp.zeros_like(result), result)


floor_divide = elementwise(
    "floor_divide", FLAT, FLAT, kernel=_floor_divide_kernel, dtype=dtypes.real_numeric, exact_scalars=True
)
remainder = elementwise(
    "remainder",
    lambda ops, a, b, y: ops.where(ops.isnan(y), y, 1),
    lambda ops, a, b, y: -ops.floor_divide(a, b),
    kernel=_remainder_kernel,
    dtype=dtypes.real_numeric,
    exact_scalars=True,
)


def _share(ops: Ops, own: Handle, other: Handle, loses: Handle) -> Masked:
    """The slope of an extremum of two: 1 for the winner and a half each in a tie."""
    return Masked(ops.where(own == other, 0.5, ops.fill(1, shape=(), dtype=own.dtype)), ops.logical_not(loses))


def _clipping(bounds: Callable[[Array], tuple[Any, Any]]) -> Callable[..., Shortcut]:
    """NumPy vectorises `clip` for scalar bounds, and `maximum` and `minimum` only for two arrays."""

    def shortcut(dtype: dtypes.DType, a: Shape, b: Shape) -> Shortcut:
        return (lambda x, bound: x.clip(*bounds(bound))) if dtype in BLAS_DTYPES and is_large(a) and not b else None

    return shortcut


maximum = elementwise(
    "maximum",
    lambda ops, a, b, y: _share(ops, a, b, loses=a < b),
    lambda ops, a, b, y: _share(ops, b, a, loses=b < a),
    shortcut=_clipping(lambda low: (low, math.inf)),
    dtype=dtypes.ordered,
)
minimum = elementwise(
    "minimum",
    lambda ops, a, b, y: _share(ops, a, b, loses=a > b),
    lambda ops, a, b, y: _share(ops, b, a, loses=b > a),
    shortcut=_clipping(lambda high: (-math.inf, high)),
    dtype=dtypes.ordered,
)

copysign = elementwise("copysign", lambda ops, a, b, y: ops.sign(a) * ops.sign(y), FLAT, dtype=dtypes.real_floating)
nextafter = elementwise("nextafter", 1, FLAT, dtype=dtypes.real_floating, widens_halves=False)

# XLA keeps the sign of -0.0, and NumPy does not.
sign = elementwise(
    "sign", FLAT, lowering=lambda x: lax.select(x == 0, lax.full_like(x, 0), lax.sign(x)), dtype=dtypes.real_numeric
)
floor = elementwise("floor", FLAT, dtype=dtypes.real_numeric)
ceil = elementwise("ceil", FLAT, dtype=dtypes.real_numeric)
trunc = elementwise("trunc", FLAT, dtype=dtypes.real_numeric)
round = elementwise("round", FLAT, dtype=dtypes.numeric)


def _abs_slope(ops: Ops, x: Handle, y: Handle) -> Any:
    return Masked(ops.conj(x) / y, y != 0) if dtypes.is_complex(x.dtype) else ops.sign(x)


# For a real result, forward mode keeps the real part of slope * tangent.
_to_real = dtypes.promoting(Kind.INTEGER, Kind.REAL, Kind.COMPLEX, result=dtypes.real_part)
abs = elementwise("abs", _abs_slope, dtype=_to_real)
real = elementwise("real", 1, dtype=_to_real, linear_in="all")
imag = elementwise("imag", -1j, dtype=dtypes.promoting(Kind.COMPLEX, result=dtypes.real_part), linear_in="all")
conj = linear(
    "conj",
    shape=shapes.unchanged,
    kernel=lambda xp, x: xp.conj(x) if dtypes.is_complex(x.dtype) else x,
    transpose=lambda ops, g, position, x: ops.conj(g),
    batching=batching.stacked,
)
