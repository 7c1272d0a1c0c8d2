"""Selections, casts and reductions of large arrays, where the libraries' own take several times too long."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from tape_ops.kit import dtypes, shapes
from tape_ops.kit.shortcuts import BLAS_DTYPES
from tape_ops.kit.terms import Array, Axes, Shape

# Longer sums are taken in blocks or pairwise, so that their rounding errors do not pile up.
_LONGEST_PLAIN_SUM = 1024
_LONGEST_SHORT_ROW = 128
_MOST_IF_SMALL = 4096
MOST_SLICES = 9


def is_large(shape: Shape) -> bool:
    return math.prod(shape) > _MOST_IF_SMALL


def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`np.where` for branches of one dtype, by arithmetic on their bits. It has no jump to be mispredicted."""
    if condition.size <= _MOST_IF_SMALL or if_true.itemsize > 8:
        return np.where(condition, if_true, if_false)
    result = np.empty(np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape), if_true.dtype)
    bits, chosen, other = (each.view(f"i{result.itemsize}") for each in (result, if_true, if_false))
    if other.size == 1 and not other.any():
        np.multiply(chosen, condition, bits)
    else:
        np.bitwise_xor(chosen, other, bits)
        bits *= condition
        bits ^= other
    return result


def widened(x: Array) -> Array:
    """NumPy data of half precision as float32. A bfloat16 is the upper half of one, and a shift beats its own cast."""
    if x.dtype != dtypes.BFLOAT16:
        return x.astype(dtypes.FLOAT32)
    return np.left_shift(x.view(np.uint16), 16, dtype=np.uint32).view(dtypes.FLOAT32)


def sum_along(xp: Any, x: Array, axes: Axes) -> Array:
    """The sum, with its axes kept. NumPy adds quickly only along a long last axis, so this multiplies by ones."""
    if xp is not np:
        return _in_xla(lambda x, axes: x.sum(axes, x.dtype, keepdims=True), x, axes)
    if x.size <= _MOST_IF_SMALL or x.dtype not in BLAS_DTYPES or not x.flags.c_contiguous:
        return np.add.reduce(x, axes, x.dtype, keepdims=True)
    return _run_by_run(_sum_of_middle, x, axes)


def extremum_along(xp: Any, name: str, x: Array, axes: Axes) -> Array:
    """The "max" or the "min", with its axes kept."""
    if xp is not np:
        return _in_xla(lambda x, axes: getattr(x, name)(axes, keepdims=True), x, axes)
    if x.size <= _MOST_IF_SMALL or not x.flags.c_contiguous:
        return (np.maximum if name == "max" else np.minimum).reduce(x, axes, keepdims=True)
    return _run_by_run(functools.partial(_extremum_of_middle, name), x, axes)


def _in_xla(reduce: Callable[[Array, Axes], Array], x: Array, axes: Axes) -> Array:
    """The CPU backend vectorises only the last axis. If that is short and is reduced, the others should go first."""
    earlier = tuple(axis for axis in axes if axis < x.ndim - 2 and x.shape[axis] > 1)
    is_short_run = x.ndim - 1 in axes and x.ndim - 2 not in axes and 1 < x.shape[-1] <= _LONGEST_SHORT_ROW
    if not (earlier and is_short_run and is_large(x.shape)):
        return reduce(x, axes)

    def in_turn(x: Array) -> Array:
        return reduce(lax.optimization_barrier(reduce(x, earlier)), (x.ndim - 1,))

    return lax.platform_dependent(x, cpu=in_turn, default=lambda x: reduce(x, axes))


def _run_by_run(reduce_middle: Callable[[Array], Array], x: Array, axes: Axes) -> Array:
    """Reduce each run of adjacent axes as the middle one of three."""
    result, before = x, 1
    for is_reduced, run in itertools.groupby(range(x.ndim), lambda axis: axis in axes):
        size = math.prod([x.shape[axis] for axis in run])
        if not is_reduced:
            before *= size
        elif size > 1:
            result = reduce_middle(result.reshape(before, size, -1))
    return result.reshape(shapes.reduced(x.shape, axes=axes, keepdims=True))


def _sum_of_middle(x: Array) -> Array:
    before, count, after = x.shape
    if count <= _LONGEST_PLAIN_SUM:
        ones = np.ones(count, x.dtype)
        return x[..., 0] @ ones if after == 1 else ones @ x
    if after == 1:
        return x.sum(1)
    whole = count - count % _LONGEST_PLAIN_SUM
    blocks = np.ones(_LONGEST_PLAIN_SUM, x.dtype) @ x[:, :whole].reshape(before, -1, _LONGEST_PLAIN_SUM, after)
    return _sum_of_middle(blocks) + _sum_of_middle(x[:, whole:])


def _extremum_of_middle(name: str, x: Array) -> Array:
    before, count, after = x.shape
    combine = np.maximum if name == "max" else np.minimum
    if count <= MOST_SLICES:
        return functools.reduce(combine, x.swapaxes(0, 1))
    if after == 1 and count <= _LONGEST_SHORT_ROW:
        return x[np.arange(before), getattr(x[..., 0], f"arg{name}")(1)]
    if after == 1 or after > _LONGEST_SHORT_ROW:
        return combine.reduce(x, 1)
    # Each half is one long run of entries. They overlap if the count is odd, which does no harm.
    half = (count + 1) // 2
    return _extremum_of_middle(name, combine(x[:, :half], x[:, -half:]))
