"""The p-norm of a vector, for a finite `order` other than 0."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape_ops.arrays.matrices import conjugate, real_part
from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.derivatives import Need, Rules
from tape_ops.kit.large_arrays import sum_along
from tape_ops.kit.like import keep_reduced_axes
from tape_ops.kit.masked import Masked
from tape_ops.kit.op import declare
from tape_ops.kit.shortcuts import greatest_entry, least_entry
from tape_ops.kit.terms import Array, Axes, Handle, Ops

# XLA divides by multiplying with a reciprocal, which it flushes to 0 for the very largest numbers.
_SHRINK = 0.25


def norm_kernel(xp: Any, x: Array, *, axes: Axes, keepdims: bool, order: float) -> Array:
    sizes, limits = xp.abs(x), np.finfo(x.dtype)
    if xp is np and order == 2:
        total = sum_along(np, sizes * sizes, axes)
        if total.size and limits.tiny / limits.eps**2 < least_entry(total) <= greatest_entry(total) < math.inf:
            return np.sqrt(total if keepdims else total.squeeze(axes))
    # The entry that dominates the sum is scaled to 1, so that no power overflows or underflows to any effect.
    scale = sizes.max(axes, keepdims=True, initial=0) if order > 0 else sizes.min(axes, keepdims=True, initial=math.inf)
    scale = xp.where((scale > 0) & (scale < math.inf), scale, 1)
    if order == 2:
        # A power of two scales without rounding.
        scale = xp.ldexp(xp.ones_like(scale), xp.clip(xp.frexp(scale)[1], limits.minexp, -limits.minexp))
        norm = scale * xp.sqrt(xp.square(sizes / scale).sum(axes, keepdims=True))
    else:
        shrink = xp.where(scale > 1, _SHRINK, xp.ones_like(scale))
        norm = scale * ((sizes * shrink / (scale * shrink)) ** order).sum(axes, keepdims=True) ** (1 / order)
    return norm if keepdims else norm.squeeze(axes)


def _slopes(ops: Ops, x: Handle, y: Handle, axes: Axes, order: float) -> Handle:
    """0 at a kink, where the derivatives that follow are NaN: to give 0 would make those of `y**2` wrong."""
    norm = keep_reduced_axes(ops, y, x, axes)
    at_kink = norm == 0
    shrink = ops.where(norm > 1, _SHRINK, ops.fill(1, shape=(), dtype=norm.dtype))
    ratios = x * shrink / ops.where(at_kink, 1, norm * shrink)
    if order > 0 and order % 2 == 0:
        slopes = ratios if order == 2 else ratios * (ratios * conjugate(ops, ratios)) ** (int(order) // 2 - 1)
    else:
        is_zero = x == 0
        slopes = ops.where(at_kink | is_zero, 0, x / ops.abs(x) * ops.abs(ratios) ** (order - 1))
        slopes = slopes + ops.rough_zero(x, is_zero, smoothness=max(0, math.ceil(order) - 2))
    return slopes + ops.rough_zero(x, at_kink, smoothness=0)


def _forward(
    ops: Ops, tangents: Sequence[Masked], x: Handle, y: Handle, *, axes: Axes, keepdims: bool, order: float
) -> Masked:
    (tangent,) = tangents
    terms = Masked(real_part(ops, conjugate(ops, _slopes(ops, x, y, axes, order)) * tangent.value), tangent.mask)
    mask = None if terms.mask is None else ops.sum(terms.full_mask(ops), axes=axes, keepdims=keepdims)
    return Masked(ops.sum(terms.dense(ops), axes=axes, keepdims=keepdims), mask, applied=True)


def _reverse(
    ops: Ops, g: Masked, needs: Sequence[Need], x: Handle, y: Handle, *, axes: Axes, keepdims: bool, order: float
) -> list[Masked]:
    mask = None if g.mask is None else keep_reduced_axes(ops, g.full_mask(ops), x, axes)
    return [Masked(keep_reduced_axes(ops, g.value, x, axes) * _slopes(ops, x, y, axes, order), mask)]


vector_norm = declare(
    "vector_norm",
    shape=lambda shape, axes, keepdims, order: shapes.reduced(shape, axes=axes, keepdims=keepdims),
    dtype=dtypes.promoting(to_float=True, result=dtypes.real_part),
    kernel=norm_kernel,
    derivative=Rules(_forward, _reverse, reads_masks=True),
    batching=batching.along_axes,
)
