"""Elementwise activations."""

import math
from operator import methodcaller
from typing import Any

import numpy as np
from jax import lax

from tape_ops.kit import dtypes
from tape_ops.kit.derivatives import Selected
from tape_ops.kit.families import elementwise
from tape_ops.kit.kernel_tools import horner, quick_cosh, scipy_special
from tape_ops.kit.large_arrays import is_large
from tape_ops.kit.shortcuts import BLAS_DTYPES, Shortcut
from tape_ops.kit.terms import Array, Handle, Ops, Shape


def _relu_shortcut(dtype: dtypes.DType, shape: Shape) -> Shortcut:
    # NumPy vectorises `clip` for scalar bounds, and `maximum` only for two arrays.
    return methodcaller("clip", 0, math.inf) if dtype in BLAS_DTYPES and is_large(shape) else None


# Not y > 0, which would hide a NaN.
relu = elementwise(
    "relu",
    Selected(lambda ops, x, y: y != 0),
    kernel=lambda xp, x: xp.maximum(x, 0),
    shortcut=_relu_shortcut,
    dtype=dtypes.real_numeric,
)


# NumPy takes twice as long with a Python scalar. These widen no float that a kernel gets.
_ONE, _HALF = np.array(1, np.float32), np.array(0.5, np.float32)


def _sigmoid(xp: Any, x: Array) -> Array:
    return xp.reciprocal(xp.exp(-x) + _ONE)


def _sigmoid_slope(xp: Any, x: Array) -> Array:
    if xp is np:
        return _HALF / (quick_cosh(x) + _ONE)
    decay = xp.exp(-xp.abs(x))
    return decay / xp.square(1 + decay)


# Taken from x, not as y * (1 - y): y rounds to 1 long before the slope underflows.
sigmoid = elementwise(
    "sigmoid",
    lambda ops, x, y: ops.sigmoid_slope(x),
    kernel=_sigmoid,
    dtype=dtypes.real_floating,
)
sigmoid_slope = elementwise(
    "sigmoid_slope", lambda ops, x, y: -y * ops.tanh(0.5 * x), kernel=_sigmoid_slope, dtype=dtypes.real_floating
)
softplus = elementwise(
    "softplus",
    lambda ops, x, y: ops.sigmoid(x),
    kernel=lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
    dtype=dtypes.real_floating,
)

# silu and gelu are x times a gate. Past these bounds the gate is 0 or 1 in every dtype, so x is held within them
# wherever an infinity could meet a zero.
_SILU_BOUND = 2000.0
_SILU_LOWEST, _SILU_HIGHEST = np.array(-_SILU_BOUND, np.float32), np.array(100, np.float32)
_GELU_BOUND = 40.0
# The approximate gelu has the gate sigmoid(_LINEAR * x + _CUBIC * x**3).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# A minimax fit for `_scaled_tail` up to 15, with a relative error of 6e-8.
_TAIL_SCALE = 3.0
_TAIL = (
    *(0.5, -0.696829224, 0.356408898, 0.0685180434, -0.085133125),
    *(-0.0389871334, 0.000138228647, 0.0511655671, -0.0223236883),
)


def _gated_slope(xp: Any, half_logit: Array, growth: Array) -> Array:
    """sigmoid(u) + growth * sigmoid'(u), given u / 2. No part underflows before the whole does."""
    root = xp.exp(half_logit)
    spread = root + xp.reciprocal(root)
    return (root + growth / spread) / spread


def _times_sigmoid_slope(ops: Ops, factor: Handle, logit: Handle) -> Handle:
    """factor * sigmoid'(logit), through the square root of the latter, which underflows twice as far out."""
    halfway = ops.sigmoid_slope(0.5 * logit)
    root = halfway / (1 - 2 * halfway)
    return factor * root * root


def _bounded(ops: Ops, x: Handle, bound: float) -> Handle:
    """`x` within the bound, in a dtype that can hold its powers."""
    wide = ops.astype(x, dtype=dtypes.FLOAT32) if x.dtype in dtypes.HALVES else x
    return ops.where(ops.abs(wide) > bound, bound, wide)


def _silu_slope(xp: Any, x: Array) -> Array:
    x = xp.minimum(xp.maximum(x, _SILU_LOWEST), _SILU_HIGHEST)
    return _gated_slope(xp, _HALF * x, x)


def _silu_curvature(ops: Ops, x: Handle, y: Handle) -> Handle:
    x = _bounded(ops, x, _SILU_BOUND)
    return _times_sigmoid_slope(ops, 2 - x * ops.tanh(0.5 * x), x)


silu = elementwise(
    "silu",
    lambda ops, x, y: ops.silu_slope(x),
    kernel=lambda xp, x: xp.maximum(x, _SILU_LOWEST) / (_ONE + xp.exp(-x)),
    dtype=dtypes.real_floating,
)
silu_slope = elementwise("silu_slope", _silu_curvature, kernel=_silu_slope, dtype=dtypes.real_floating)


def _normal_cdf(xp: Any, x: Array) -> Array:
    return scipy_special().ndtr(x) if xp is np else 0.5 * lax.erfc(-math.sqrt(0.5) * x)


def _is_fitted(xp: Any, x: Array) -> bool:
    """SciPy takes 20 ns for an entry, but only one call. XLA's `erfc` evaluates two polynomials."""
    return x.dtype == dtypes.FLOAT32 and (xp is not np or is_large(x.shape))


def _scaled_tail(distance: Array) -> Array:
    """The normal distribution's mass beyond `distance`, times exp(distance**2 / 2)."""
    nearness = 1 / (distance + _TAIL_SCALE)
    return _TAIL_SCALE * nearness * horner(_TAIL, distance * nearness)


def _gelu(xp: Any, x: Array, *, approximate: bool) -> Array:
    if not approximate and _is_fitted(xp, x):
        distance = xp.abs(x).clip(0, _GELU_BOUND)
        return x.clip(0, math.inf) - distance * _scaled_tail(distance) * xp.exp(-0.5 * distance * distance)
    x = xp.maximum(x, -_GELU_BOUND)
    return x / (1 + xp.exp(x * (-_LINEAR - _CUBIC * x * x))) if approximate else x * _normal_cdf(xp, x)


def _gelu_slope(xp: Any, x: Array, *, approximate: bool) -> Array:
    if not approximate and _is_fitted(xp, x):
        distance, step = xp.abs(x).clip(0, _GELU_BOUND), (x > 0).astype(x.dtype)
        on_the_left = (_scaled_tail(distance) - _NORMAL_PEAK * distance) * xp.exp(-0.5 * distance * distance)
        return step + (1 - 2 * step) * on_the_left
    x = xp.minimum(xp.maximum(x, -_GELU_BOUND), 10)
    square = x * x
    if approximate:
        return _gated_slope(xp, x * (_LINEAR / 2 + _CUBIC / 2 * square), x * (_LINEAR + 3 * _CUBIC * square))
    return _normal_cdf(xp, x) + _NORMAL_PEAK * x * xp.exp(-0.5 * square)


def _gelu_curvature(ops: Ops, x: Handle, y: Handle, *, approximate: bool) -> Handle:
    x = _bounded(ops, x, _GELU_BOUND)
    square = x * x
    if not approximate:
        root = ops.exp(-0.25 * square)
        return _NORMAL_PEAK * (2 - square) * root * root
    logit, rate = x * (_LINEAR + _CUBIC * square), _LINEAR + 3 * _CUBIC * square
    return _times_sigmoid_slope(ops, 2 * rate + 6 * _CUBIC * square - x * rate * rate * ops.tanh(0.5 * logit), logit)


gelu = elementwise(
    "gelu",
    lambda ops, x, y, approximate: ops.gelu_slope(x, approximate=approximate),
    kernel=_gelu,
    dtype=dtypes.real_floating,
)
gelu_slope = elementwise("gelu_slope", _gelu_curvature, kernel=_gelu_slope, dtype=dtypes.real_floating)
