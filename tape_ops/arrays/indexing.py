"""Reading and writing scattered entries, and checking their indices."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.batching import Batch, moved
from tape_ops.kit.derivatives import of_rows
from tape_ops.kit.dtypes import BOOL, INT64, DType
from tape_ops.kit.errors import IndexingError
from tape_ops.kit.families import linear, writing_to_copy
from tape_ops.kit.like import zeros_like
from tape_ops.kit.op import Check, declare
from tape_ops.kit.shortcuts import Shortcut, is_small
from tape_ops.kit.terms import Array, Handle, Ops, Shape

# From here on, a sparse product repays the making of its matrix.
_MANY_UPDATES = 2**15


def _gathered_shape(shape: Shape, *indices: Shape) -> Shape:
    return shapes.broadcast(*indices) + shape[len(indices) :]


def _gathered(xp: Any, x: Array, *indices: Array) -> Array:
    # `take` copies whole rows, but first makes all of `x` contiguous, and its indices signed.
    takes_rows = xp is np and len(indices) == 1 and x.flags.c_contiguous and indices[0].dtype == INT64
    return x.take(indices[0], 0) if takes_rows else x[indices]


def _gather_lowering(x: Array, *indices: Array) -> Array:
    if x.size == 0:
        return jnp.zeros(_gathered_shape(x.shape, *(index.shape for index in indices)), x.dtype)
    return x.at[indices].get(mode="clip")


def _added(x: Array, updates: Array, *indices: Array) -> tuple[Any, Array]:
    leading, row = x.shape[: len(indices)], x.shape[len(indices) :]
    if not updates.size:
        return (slice(0),), x[:0]
    places = np.ravel(np.ravel_multi_index(indices, leading, mode="wrap"))
    rows, count = updates.reshape(len(places), math.prod(row)), math.prod(leading)
    if 4 * len(places) >= count:
        return ..., x + _sums_of_rows(rows, places, count).reshape(x.shape)
    ordered = np.sort(places)
    if (ordered[1:] == ordered[:-1]).any():
        places, numbers = np.unique(places, return_inverse=True)
        rows = _sums_of_rows(rows, numbers, len(places))
    key = np.unravel_index(places, leading)
    return key, _gathered(np, x, *key) + rows.reshape(len(places), *row)


def _sums_of_rows(rows: Array, places: Array, count: int) -> Array:
    """`count` sums. Each row goes to the one at its place."""
    if rows.dtype == BOOL:  # `add.at` has no quick loop for masks
        return _sums_of_rows(rows.astype(dtypes.FLOAT32), places, count) > 0
    rows = rows.astype(dtypes.FLOAT32) if rows.dtype in dtypes.HALVES else rows
    width = rows.shape[1]
    if rows.size < _MANY_UPDATES or width == 1 or not dtypes.is_inexact(rows.dtype) or dtypes.is_complex(rows.dtype):
        sums = np.zeros(count * width, rows.dtype)
        # `add.at` is quick only along one axis.
        np.add.at(sums, places if width == 1 else np.ravel(places[:, None] * width + np.arange(width)), rows.ravel())
        return sums
    import scipy.sparse  # it is too slow to import with the package

    ones, starts = np.ones(len(places), rows.dtype), np.arange(len(places) + 1)
    return scipy.sparse.csc_array((ones, places, starts), (count, len(places))) @ rows


def _adding_few(dtype: DType, shape: Shape, updates: Shape, *indices: Shape) -> Shortcut:
    def kernel(x: Array, updates: Array, *indices: Array) -> Array:
        result = np.array(x)
        np.add.at(result, indices, updates)
        return result

    return kernel if is_small(updates) else None


def _scatter_add_lowering(x: Array, updates: Array, *indices: Array) -> Array:
    if x.dtype == BOOL:
        return x.at[indices].max(updates)
    wide = dtypes.FLOAT32 if x.dtype in dtypes.HALVES else x.dtype
    return x.astype(wide).at[indices].add(updates.astype(wide))


def _scattered(x: Array, updates: Array, *indices: Array) -> tuple[Any, Array]:
    # NumPy writes in memory order, which is the logical order only for contiguous arrays.
    flat = [np.ravel(index) for index in np.broadcast_arrays(*indices)]
    return tuple(flat), updates.reshape(flat[0].shape + x.shape[len(indices) :])


def _scatter_lowering(x: Array, updates: Array, *indices: Array) -> Array:
    if updates.size == 0:
        return x
    # XLA may apply repeated writes in any order, so all but the last are sent out of bounds and dropped.
    shape = shapes.broadcast(*(index.shape for index in indices))
    order = jnp.arange(math.prod(shape)).reshape(shape)
    is_last = jnp.zeros(x.shape[: len(indices)], order.dtype).at[indices].max(order)[indices] == order
    return x.at[(jnp.where(is_last, indices[0], x.shape[0]), *indices[1:])].set(updates, mode="drop")


def _scatter_transpose(ops: Ops, g: Handle, position: int, x: Handle, updates: Handle, *indices: Handle) -> Handle:
    if position == 0:
        return ops.scatter(g, zeros_like(ops, updates, g.dtype), *indices)
    shape = shapes.broadcast(*(index.shape for index in indices))
    order = ops.reshape(ops.iota(size=math.prod(shape)), shape=shape)
    writers = ops.scatter(ops.fill(0, shape=x.shape[: len(indices)], dtype=INT64), order, *indices)
    is_last = ops.reshape(ops.gather(writers, *indices) == order, shape=shape + (1,) * (len(x.shape) - len(indices)))
    return ops.where(is_last, ops.gather(g, *indices), False)


def _with_batch_index(ops: Ops, batch: Batch, start: int) -> list[Handle]:
    """The indices from `start` on, after one that runs along the batch axis."""
    indices = batch.aligned(ops, start)
    return [batching.padded(ops, ops.iota(size=batch.size), max(len(index.shape) for index in indices) - 1), *indices]


def _batched_gather(ops: Ops, batch: Batch) -> Handle:
    x, *indices = batch.operands
    if not batch.batched[0]:
        return batch.apply(x, *batch.aligned(ops, 1))
    if any(batch.batched[1:]):
        return batch.apply(x, *_with_batch_index(ops, batch, 1))
    gathered = batch.apply(moved(ops, x, 0, len(indices)), *indices)
    return moved(ops, gathered, max(len(index.shape) for index in indices), 0)


def _batched_scatter(ops: Ops, batch: Batch) -> Handle:
    x, updates = batch.all_batched(ops, 2)
    if any(batch.batched[2:]):
        return batch.apply(x, updates, *_with_batch_index(ops, batch, 2))
    indices = batch.operands[2:]
    rank = max(len(index.shape) for index in indices)
    written = batch.apply(moved(ops, x, 0, len(indices)), moved(ops, updates, 0, rank), *indices)
    return moved(ops, written, len(indices), 0)


# These three index the leading axes, one integer array per axis, and trust the indices to be in range.
gather = linear(
    "gather",
    batching=_batched_gather,
    shape=_gathered_shape,
    dtype=dtypes.indexed(1),
    kernel=_gathered,
    lowering=_gather_lowering,
    selects=of_rows,
    transpose=lambda ops, g, position, x, *indices: ops.scatter_add(zeros_like(ops, x, g.dtype), g, *indices),
    drops_entries=True,
)
scatter_add = linear(
    "scatter_add",
    batching=_batched_scatter,
    shape=shapes.unchanged,
    dtype=dtypes.indexed(2),
    kernel=writing_to_copy(_added),
    shortcut=_adding_few,
    writes=_added,
    lowering=_scatter_add_lowering,
    transpose=lambda ops, g, position, x, updates, *indices: ops.gather(g, *indices) if position else g,
    widens_halves=True,
)
scatter = linear(
    "scatter",
    batching=_batched_scatter,
    shape=shapes.unchanged,
    dtype=dtypes.indexed(2),
    kernel=writing_to_copy(_scattered),
    writes=_scattered,
    lowering=_scatter_lowering,
    selects=of_rows,
    transpose=_scatter_transpose,
    drops_entries=True,
)


def _pick_transpose(ops: Ops, g: Handle, position: int, x: Handle, index: Handle) -> Handle:
    column = (*index.shape, 1)
    is_picked = ops.reshape(index, shape=column) == ops.iota(size=x.shape[-1])
    return ops.where(is_picked, ops.reshape(g, shape=column), False)


def _picking(dtype: DType, rows: Shape, index: Shape) -> Shortcut:
    if not is_small(index) or index != rows[:-1]:
        return None
    places = np.indices(index, sparse=True)
    return lambda x, index: x[(*places, index)]


# One entry of each row, by a non-negative index. Unlike a gather's, its transpose fuses with the ops around it.
pick = linear(
    "pick",
    batching=batching.stacked,
    shape=lambda rows, index: index,
    dtype=dtypes.indexed(1),
    kernel=lambda xp, x, index: xp.take_along_axis(x, index[..., None], -1)[..., 0],
    shortcut=_picking,
    transpose=_pick_transpose,
    drops_entries=True,
)


def _range_error(extremes: Array, *, low: int, size: int, subject: str) -> IndexingError:
    culprit = extremes[0] if extremes[0] < low else extremes[1]
    allowed = f"Use values from {low} to {size - 1}." if size else "An empty axis has no valid index."
    return IndexingError(f"{subject} {culprit} is out of range for size {size}. {allowed}")


def index_extremes(xp: Any, index: Array) -> Array:
    return xp.asarray([index.min(), index.max()])


IN_RANGE = Check(
    summary=index_extremes,
    fails=lambda extremes, low, size, subject: (extremes[0] < low) | (extremes[1] >= size),
    error=_range_error,
)
# XLA clamps a bad index without a word. Indices that are not known at the call pass through this op first.
checked_index = declare(
    "checked_index",
    shape=shapes.unchanged,
    dtype=lambda index, **attrs: ((INT64,), INT64),
    kernel=lambda xp, index, *, low, size, subject: index,
    batching=batching.stacked,
    check=IN_RANGE,
)
