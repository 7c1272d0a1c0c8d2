"""The matrix product."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tape_ops.arrays.matrices import adjoint, conjugate, transposed
from tape_ops.kit import dtypes, shapes
from tape_ops.kit.batching import Batch, padded
from tape_ops.kit.derivatives import Need, Rules, Selection
from tape_ops.kit.errors import ShapeError
from tape_ops.kit.large_arrays import is_large, widened
from tape_ops.kit.like import sum_to
from tape_ops.kit.masked import Masked
from tape_ops.kit.op import declare
from tape_ops.kit.shortcuts import BLAS_DTYPES, Shortcut, is_small
from tape_ops.kit.terms import Array, Handle, Ops, Shape

# `dot` is quicker to call than `matmul`, but clears its result first.
_MOST_FOR_DOT = 2**14
_BLOCK_ENTRIES = 2**17
_MOST_ROWS_FOR_BLOCKS = 16
_LARGEST_TINY = 6


def _product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ShapeError(f"operands need at least one axis: {a} @ {b}. Use * to multiply by a scalar.")
    if a[-1] != b[-min(2, len(b))]:
        raise ShapeError(f"inner sizes differ: {a} @ {b}. Did you mean to transpose one operand?")
    return shapes.broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _with_axis(ops: Ops, x: Handle, position: int) -> Handle:
    """`x` with a new axis of size 1 that is last (`position` 0) or last but one (`position` 1)."""
    split = len(x.shape) - position
    return ops.reshape(x, shape=(*x.shape[:split], 1, *x.shape[split:]))


def _rows(ops: Ops, x: Handle) -> Handle:
    return x if len(x.shape) == 2 else ops.reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _forward(ops: Ops, tangents: Sequence[Handle], a: Handle, b: Handle, y: Handle) -> Handle:
    da, db = tangents
    if da is None:
        return a @ db
    return da @ b if db is None else da @ b + a @ db


def _left_cotangent(ops: Ops, g: Handle, a: Handle, b: Handle) -> Handle:
    if len(b.shape) == 1:
        return _with_axis(ops, g, 0) * conjugate(ops, b)
    if len(a.shape) == 1 and len(b.shape) > 2:
        g = _with_axis(ops, g, 1)
    return g @ adjoint(ops, b)


def _right_cotangent(ops: Ops, g: Handle, a: Handle, b: Handle) -> Handle:
    # An operand that a whole batch shares gets one large product, not one per batch entry and a sum.
    if len(b.shape) == 1:
        return ops.reshape(g, shape=(math.prod(g.shape),)) @ conjugate(ops, _rows(ops, a))
    if len(b.shape) == 2 and len(a.shape) > 1:
        return adjoint(ops, _rows(ops, a)) @ _rows(ops, g)
    if len(a.shape) == 1:
        return _with_axis(ops, conjugate(ops, a), 0) * (g if len(g.shape) == 1 else _with_axis(ops, g, 1))
    return adjoint(ops, a) @ g


def _entries_used(ops: Ops, mask: Handle, a: Handle, b: Handle) -> tuple[Handle, Handle]:
    """The rows of `a` and the columns of `b` that reach an unmasked entry of the product."""
    mask = _with_axis(ops, mask, 0) if len(b.shape) == 1 else mask
    mask = _with_axis(ops, mask, 1) if len(a.shape) == 1 else mask
    rows = sum_to(ops, mask, (*a.shape[:-1], 1))
    return rows, sum_to(ops, mask, (*b.shape[:-2], 1, b.shape[-1]) if len(b.shape) > 1 else (1,))


def _reverse(ops: Ops, cotangent: Masked, needs: Sequence[Need], a: Handle, b: Handle, y: Handle) -> list[Any]:
    g, rows, columns = cotangent.dense(ops), None, None
    if cotangent.mask is not None:
        rows, columns = _entries_used(ops, cotangent.full_mask(ops), a, b)
    return [
        Masked(_left_cotangent(ops, g, a, Masked(b, columns).dense(ops)), rows) if needs[0] else None,
        Masked(_right_cotangent(ops, g, Masked(a, rows).dense(ops), b), columns) if needs[1] else None,
    ]


def _batched_product(ops: Ops, batch: Batch) -> Handle:
    (a, b), (a_is_batched, b_is_batched) = batch.operands, batch.batched
    if not b_is_batched and len(b.shape) <= 2:
        product = _rows(ops, a) @ b
    elif not a_is_batched and len(a.shape) <= 2:
        # (a @ b) is the transpose of (b.T @ a.T), in which the batch joins the rows of one large product.
        is_matrix = len(b.shape) > 2
        columns = transposed(ops, b) if is_matrix else b
        product = _rows(ops, columns) @ (transposed(ops, a) if len(a.shape) == 2 else a)
        if is_matrix and len(a.shape) == 2:
            product = transposed(ops, ops.reshape(product, shape=(*columns.shape[:-1], a.shape[0])))
    else:
        a = _with_axis(ops, a, 1) if len(a.shape) - a_is_batched == 1 else a
        b = _with_axis(ops, b, 0) if len(b.shape) - b_is_batched == 1 else b
        rank = max(len(a.shape) - a_is_batched, len(b.shape) - b_is_batched)
        product = (padded(ops, a, rank) if a_is_batched else a) @ (padded(ops, b, rank) if b_is_batched else b)
    return ops.reshape(product, shape=(batch.size, *batch.shape))


def _kernel(xp: Any, a: Array, b: Array) -> Array:
    if a.dtype in dtypes.HALVES:
        return _product_of_halves(a, b)
    if min(a.ndim, b.ndim) > 1 and a.shape[-1] == 1:
        return a * b
    if not a.ndim > 2 >= b.ndim:
        return a @ b
    # NumPy would multiply each matrix of the stack by itself, and BLAS would lay `b` out again for each.
    product, rows = np.empty(_product_shape(a.shape, b.shape), a.dtype), math.prod(a.shape[:-1])
    np.matmul(a.reshape(rows, len(b)), b, product.reshape(rows, *b.shape[1:]))
    return product


def _product_of_halves(a: Array, b: Array) -> Array:
    """For a few rows, widening `b` is most of the work. Block by block, the wide copy never leaves the cache."""
    a = widened(a)
    if b.ndim != 2 or a.size > _MOST_ROWS_FOR_BLOCKS * len(b) or b.size <= _BLOCK_ENTRIES:
        return _kernel(np, a, widened(b))
    rows = a.reshape(-1, len(b))
    if b.flags.f_contiguous or _MOST_ROWS_FOR_BLOCKS * b.shape[1] > _BLOCK_ENTRIES:
        step = max(1, _BLOCK_ENTRIES // len(b))
        product = np.hstack([rows @ widened(b[:, at : at + step]) for at in range(0, b.shape[1], step)])
    else:
        step = max(_MOST_ROWS_FOR_BLOCKS, _BLOCK_ENTRIES // b.shape[1])
        terms = (rows[:, at : at + step] @ widened(b[at : at + step]) for at in range(0, len(b), step))
        product = functools.reduce(np.add, terms)
    return product.reshape(*a.shape[:-1], b.shape[1])


def _shortcut(dtype: dtypes.DType, a: Shape, b: Shape) -> Shortcut:
    if dtype not in BLAS_DTYPES:
        return None
    # `dot` scales by an operand of one entry, and BLAS then makes 0 of 0 * nan.
    if all(len(shape) <= 2 and 1 < math.prod(shape) <= _MOST_FOR_DOT for shape in (a, b)):
        return np.ndarray.dot
    return np.matmul if is_small(a) and is_small(b) and not is_large(_product_shape(a, b)) else None


def _on_cpu(a: Array, b: Array) -> Array:
    wide = dtypes.FLOAT32 if a.dtype in dtypes.HALVES else a.dtype
    if wide != a.dtype and a.ndim == 2 and b.shape in (a.shape[1:], (a.shape[1], 1)):
        # With the vector on the left, XLA widens the matrix as it goes, and takes a twentieth of the time.
        product = jnp.matmul(b.reshape(1, len(b)), a.T, preferred_element_type=wide)
        return product.reshape(len(a), *b.shape[1:]).astype(a.dtype)
    if not _is_stack_of_tiny(a.shape, b.shape):
        return jnp.matmul(a, b, preferred_element_type=wide).astype(a.dtype)
    terms = [a[..., inner, None].astype(wide) * b[..., inner, None, :].astype(wide) for inner in range(a.shape[-1])]
    return functools.reduce(jnp.add, terms).astype(a.dtype)


def _is_stack_of_tiny(a: Shape, b: Shape) -> bool:
    """XLA's CPU backend pays for a call of its library for each matrix."""
    return min(len(a), len(b)) > 2 and 0 < a[-1] <= _LARGEST_TINY and is_large(_product_shape(a, b))


def _lowering(a: Array, b: Array) -> Array:
    # Accelerators multiply half precision natively and accumulate in float32.
    is_tuned = a.dtype in dtypes.HALVES or _is_stack_of_tiny(a.shape, b.shape)
    return lax.platform_dependent(a, b, cpu=_on_cpu, default=jnp.matmul) if is_tuned else a @ b


matmul = declare(
    "matmul",
    shape=_product_shape,
    dtype=dtypes.numeric,
    kernel=_kernel,
    shortcut=_shortcut,
    lowering=_lowering,
    derivative=Rules(_forward, _reverse, carries=lambda a, b: Selection.ROWS if len(b) > 1 else Selection.LAST_AXIS),
    batching=_batched_product,
    linear_in=(0, 1),
    widens_halves=False,
)
