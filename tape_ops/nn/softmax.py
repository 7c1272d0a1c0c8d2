"""Softmax and its logarithmic relatives, along a tuple of `axes`.

Entries of -inf are masked. They have probability 0, even when a whole row is made of them, and no derivative passes
through them, whatever the tangent or cotangent is there.

When one entry holds nearly all the probability, the textbook rules subtract two numbers that round to
the same value and return 0 for a slope that is small but representable. Adding a constant to a row
changes nothing, so the rules here measure from that entry, and the subtraction is exact.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.derivatives import Need, Selected, by_rows
from tape_ops.kit.families import elementwise
from tape_ops.kit.large_arrays import extremum_along, select, sum_along
from tape_ops.kit.like import keep_reduced_axes
from tape_ops.kit.masked import Masked
from tape_ops.kit.op import declare
from tape_ops.kit.shortcuts import Shortcut, is_small
from tape_ops.kit.terms import Array, Axes, Handle, Ops, Shape

# Above a half, so that at most one entry of a row is dominant, whatever the rounding.
_DOMINANT = 0.75
# `logaddexp` is accurate in one call, but takes 50 ns for each entry.
_MOST_FOR_LOGADDEXP = 32


def _peak(xp: Any, x: Array, axes: Axes) -> Array:
    peak = extremum_along(xp, "max", x, axes) if x.size else x.sum(axes, keepdims=True)
    if xp is np and x.size:  # one call, where a select is three
        return np.maximum(peak, np.finfo(x.dtype).min)
    return xp.where(peak == -xp.inf, 0, peak)


def _log_total(xp: Any, shifted: Array, axes: Axes) -> Array:
    """log(sum(exp(shifted))) for rows whose maximum is 0, accurate also when the rest of the row is tiny."""
    is_peak = (shifted == 0).astype(shifted.dtype)
    rest = sum_along(xp, xp.exp(shifted) - is_peak, axes)
    return xp.log1p(rest + (sum_along(xp, is_peak, axes) - 1))


def _softmax_kernel(xp: Any, x: Array, *, axes: Axes) -> Array:
    weights = xp.exp(x - _peak(xp, x, axes))
    weights /= xp.maximum(sum_along(xp, weights, axes), 1)
    return weights


def _log_softmax_kernel(xp: Any, x: Array, *, axes: Axes) -> Array:
    shifted = x - _peak(xp, x, axes)
    shifted -= xp.maximum(_log_total(xp, shifted, axes), 0)
    return shifted


def _shifting(dtype: dtypes.DType, shape: Shape, axes: Axes) -> Callable[[Array], Array]:
    """What takes `_peak` off each row of a small array."""
    lowest = np.finfo(dtype).min

    def for_rows(x: Array) -> Array:
        return x - np.maximum.reduce(x, axes, keepdims=True, initial=lowest)

    def for_one_row(x: Array) -> Array:
        peak = x.item(x.argmax())
        return x - peak if math.isfinite(peak) else for_rows(x)

    return for_one_row if math.prod([shape[axis] for axis in axes]) == math.prod(shape) else for_rows


def _softmax_shortcut(dtype: dtypes.DType, shape: Shape, *, axes: Axes) -> Shortcut:
    if not is_small(shape) or 0 in shape:
        return None
    shift, one = _shifting(dtype, shape, axes), np.ones((), dtype)

    def kernel(x: Array) -> Array:
        weights = np.exp(shift(x))
        return weights / np.maximum(np.add.reduce(weights, axes, keepdims=True), one)

    return kernel


def _log_softmax_shortcut(dtype: dtypes.DType, shape: Shape, *, axes: Axes) -> Shortcut:
    if len(axes) != 1 or not 0 < math.prod(shape) <= _MOST_FOR_LOGADDEXP:
        return None
    shift, zero = _shifting(dtype, shape, axes), np.zeros((), dtype)

    def kernel(x: Array) -> Array:
        shifted = shift(x)
        return shifted - np.maximum(np.logaddexp.reduce(shifted, axes, keepdims=True), zero)

    return kernel


def _logsumexp_shortcut(dtype: dtypes.DType, shape: Shape, *, axes: Axes, keepdims: bool) -> Shortcut:
    if len(axes) != 1 or not 0 < math.prod(shape) <= _MOST_FOR_LOGADDEXP:
        return None

    def kernel(x: Array) -> Array:
        peak = np.maximum.reduce(x, axes, keepdims=True)
        if not math.isfinite(np.add.reduce(peak, None)):
            return _logsumexp_kernel(np, x, axes=axes, keepdims=keepdims)
        total = peak + np.logaddexp.reduce(x - peak, axes, keepdims=True)
        return total if keepdims else total.squeeze(axes)

    return kernel


def _unless_masked_shortcut(dtype: dtypes.DType, x_shape: Shape, shape: Shape) -> Shortcut:
    if x_shape != shape or not math.prod(shape):
        return None
    zero = np.zeros((), dtype)
    # Masks are rare, and `argmin` is the cheapest way to look for one. It stops at a NaN, which fails the test too.
    return lambda x, vector: vector if x.item(x.argmin()) > -math.inf else select(x != -np.inf, vector, zero)


def _where_dominant_shortcut(dtype: dtypes.DType, *operands: Shape) -> Shortcut:
    threshold = np.array(_DOMINANT, dtype)
    may_skip = operands[2] == shapes.broadcast(*operands) and 0 not in operands[0]

    def kernel(probabilities: Array, a: Array, b: Array) -> Array:
        if may_skip and probabilities.item(probabilities.argmax()) <= _DOMINANT:
            return b
        return select(probabilities > threshold, a, b)

    return kernel


def _logsumexp_kernel(xp: Any, x: Array, *, axes: Axes, keepdims: bool) -> Array:
    peak = _peak(xp, x, axes)
    total = xp.where(peak == xp.inf, peak, peak + _log_total(xp, x - peak, axes))
    return total if keepdims else total.squeeze(axes)


# These two are a comparison and a `where` in one step, for the rules below run in nearly every training step.
unless_masked = elementwise(
    "unless_masked",
    None,
    Selected(lambda ops, x, vector, y: x != -math.inf),
    kernel=lambda xp, x, vector: xp.where(x == -xp.inf, 0, vector),
    shortcut=_unless_masked_shortcut,
    dtype=dtypes.real_floating,
    linear_in=(1,),
    widens_halves=False,
)
where_dominant = elementwise(
    "where_dominant",
    None,
    Selected(lambda ops, probabilities, a, b, y: probabilities > _DOMINANT),
    Selected(lambda ops, probabilities, a, b, y: ops.logical_not(probabilities > _DOMINANT)),
    kernel=lambda xp, probabilities, a, b: xp.where(probabilities > _DOMINANT, a, b),
    shortcut=_where_dominant_shortcut,
    dtype=dtypes.real_floating,
    linear_in="all",
    widens_halves=False,
)


def _row_sum(ops: Ops, x: Handle, axes: Axes) -> Handle:
    return ops.sum(x, axes=axes, keepdims=True)


def _centred(ops: Ops, vector: Handle, x: Handle, probabilities: Handle, axes: Axes) -> Handle:
    """`vector` minus its expectation."""
    vector = ops.unless_masked(x, vector)
    offsets = vector - _row_sum(ops, ops.where_dominant(probabilities, vector, 0), axes)
    return offsets - _row_sum(ops, probabilities * offsets, axes)


def _cotangent(value: Handle, x: Handle, needs: Sequence[Need]) -> list[Masked]:
    """`value` is 0 at the masked entries. What made them -inf, such as a logarithm, may need to be told which."""
    return [Masked(value, x != -math.inf if needs[0] is Need.MASK else None, applied=True)]


def _softmax_forward(ops: Ops, tangents: Sequence[Handle], x: Handle, y: Handle, *, axes: Axes) -> Masked:
    return Masked(y * _centred(ops, tangents[0], x, y, axes), x != -math.inf)


def _softmax_reverse(ops: Ops, g: Handle, needs: Sequence[Need], x: Handle, y: Handle, *, axes: Axes) -> list[Masked]:
    return _cotangent(y * _centred(ops, g, x, y, axes), x, needs)


def _log_softmax_forward(ops: Ops, tangents: Sequence[Handle], x: Handle, y: Handle, *, axes: Axes) -> Masked:
    return Masked(_centred(ops, tangents[0], x, ops.exp(y), axes), x != -math.inf)


def _log_softmax_reverse(
    ops: Ops, g: Handle, needs: Sequence[Need], x: Handle, y: Handle, *, axes: Axes
) -> list[Masked]:
    probabilities, g = ops.exp(y), ops.unless_masked(x, g)
    others = ops.where_dominant(probabilities, 0, g - probabilities * _row_sum(ops, g, axes))
    # A row of the cotangent sums to 0, which gives the dominant entry from the others.
    return _cotangent(ops.where_dominant(probabilities, -_row_sum(ops, others, axes), others), x, needs)


def _logsumexp_forward(
    ops: Ops, tangents: Sequence[Handle], x: Handle, y: Handle, *, axes: Axes, keepdims: bool
) -> Masked:
    terms = ops.unless_masked(x, tangents[0]) * ops.softmax(x, axes=axes)
    return Masked(ops.sum(terms, axes=axes, keepdims=keepdims), y != -math.inf, applied=True)


def _logsumexp_reverse(
    ops: Ops, g: Handle, needs: Sequence[Need], x: Handle, y: Handle, *, axes: Axes, keepdims: bool
) -> list[Masked]:
    return [Masked(keep_reduced_axes(ops, g, x, axes) * ops.softmax(x, axes=axes), x != -math.inf)]


softmax = declare(
    "softmax",
    shape=shapes.unchanged,
    dtype=dtypes.real_floating,
    kernel=_softmax_kernel,
    shortcut=_softmax_shortcut,
    batching=batching.along_axes,
    derivative=by_rows(_softmax_forward, _softmax_reverse),
)
log_softmax = declare(
    "log_softmax",
    shape=shapes.unchanged,
    dtype=dtypes.real_floating,
    kernel=_log_softmax_kernel,
    shortcut=_log_softmax_shortcut,
    batching=batching.along_axes,
    derivative=by_rows(_log_softmax_forward, _log_softmax_reverse),
)
logsumexp = declare(
    "logsumexp",
    shape=shapes.reduced,
    dtype=dtypes.real_floating,
    kernel=_logsumexp_kernel,
    shortcut=_logsumexp_shortcut,
    batching=batching.along_axes,
    derivative=by_rows(_logsumexp_forward, _logsumexp_reverse),
)
