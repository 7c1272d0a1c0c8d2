"""Running sums and products along a non-negative `axis`, from its end if `reverse`.

The derivatives of products are first-order linear recurrences, and so are the derivatives of those. None divides, so
all orders are right at zeros.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from tape_ops.arrays.matrices import conjugate
from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.derivatives import Need, Rules
from tape_ops.kit.dtypes import BOOL
from tape_ops.kit.families import linear
from tape_ops.kit.like import keep_reduced_axes
from tape_ops.kit.masked import Masked
from tape_ops.kit.op import declare
from tape_ops.kit.terms import Array, Handle, Ops


def _running(xp: Any, name: str, x: Array, axis: int, reverse: bool) -> Array:
    if xp is not np:
        return getattr(lax, name)(x, axis, reverse)
    if not reverse:
        return getattr(x, name)(axis, x.dtype)
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return getattr(x[backwards], name)(axis, x.dtype)[backwards]


def _cumulative_sum_kernel(xp: Any, x: Array, *, axis: int, reverse: bool) -> Array:
    if x.dtype == BOOL:
        return _running(xp, "cumsum", x.astype(np.int32), axis, reverse) != 0
    return _running(xp, "cumsum", x, axis, reverse)


cumulative_sum = linear(
    "cumulative_sum",
    shape=shapes.unchanged,
    kernel=_cumulative_sum_kernel,
    transpose=lambda ops, g, position, x, axis, reverse: ops.cumulative_sum(g, axis=axis, reverse=not reverse),
    batching=batching.along_axes,
    widens_halves=True,
)
# It has no derivative, and is for finding where the maximum is.
running_max = declare(
    "running_max",
    shape=shapes.unchanged,
    dtype=dtypes.ordered,
    kernel=lambda xp, x, *, axis: np.maximum.accumulate(x, axis) if xp is np else lax.cummax(x, axis),
    batching=batching.along_axes,
)


def previous(ops: Ops, x: Handle, initial: float, *, axis: int, reverse: bool) -> Handle:
    """At each place, the entry that comes before it in the direction of travel."""
    size = x.shape[axis]
    if size == 0:
        return x
    edge = ops.fill(initial, shape=shapes.reduced(x.shape, axes=(axis,), keepdims=True), dtype=x.dtype)
    rest = ops.slice(x, int(reverse), windows=((axis, size - 1, 1),))
    return ops.concat(rest, edge, axis=axis) if reverse else ops.concat(edge, rest, axis=axis)


def _recurrence_kernel(xp: Any, factors: Array, terms: Array, *, axis: int, reverse: bool) -> Array:
    """Doubles the span that each entry covers, so the number of passes is logarithmic and the program is short."""
    size = terms.shape[axis]
    places = xp.arange(size, dtype=np.int32).reshape((size,) + (1,) * (terms.ndim - 1 - axis))
    distances = size - 1 - places if reverse else places

    def doubled(level: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        span = 1 << level
        earlier_factors, earlier_terms = (xp.roll(each, -span if reverse else span, axis) for each in state)
        return state[0] * earlier_factors, xp.where(distances >= span, state[0] * earlier_terms + state[1], state[1])

    levels, state = max(0, size - 1).bit_length(), (factors, terms)
    if xp is not np:
        return lax.fori_loop(np.int32(0), np.int32(levels), doubled, state)[1]
    for level in range(levels):
        state = doubled(level, state)
    return state[1]


def _recurrence_forward(
    ops: Ops, tangents: Sequence[Handle], factors: Handle, terms: Handle, y: Handle, **attrs: Any
) -> Handle:
    of_factors, driving = tangents
    if of_factors is not None:
        scaled = of_factors * previous(ops, y, 0, **attrs)
        driving = scaled if driving is None else scaled + driving
    return ops.recurrence(factors, driving, **attrs)


def _run_back(ops: Ops, factors: Handle, g: Handle, *, axis: int, reverse: bool) -> Handle:
    """The transpose of a recurrence in its terms."""
    following = previous(ops, conjugate(ops, factors), 1, axis=axis, reverse=not reverse)
    return ops.recurrence(following, g, axis=axis, reverse=not reverse)


def _recurrence_reverse(
    ops: Ops, g: Handle, needs: Sequence[Need], factors: Handle, terms: Handle, y: Handle, **attrs: Any
) -> list[Handle]:
    carried = _run_back(ops, factors, g, **attrs)
    return [carried * conjugate(ops, previous(ops, y, 0, **attrs)) if needs[0] else None, carried]


# y[0] = terms[0] and y[i] = factors[i] * y[i - 1] + terms[i], for operands of one shape.
recurrence = declare(
    "recurrence",
    shape=shapes.unchanged,
    dtype=dtypes.floating,
    kernel=_recurrence_kernel,
    derivative=Rules(_recurrence_forward, _recurrence_reverse),
    batching=batching.along_axes,
    linear_in=(1,),
)
cumulative_prod = declare(
    "cumulative_prod",
    shape=shapes.unchanged,
    dtype=dtypes.numeric,
    kernel=lambda xp, x, *, axis, reverse: _running(xp, "cumprod", x, axis, reverse),
    derivative=Rules(
        forward=lambda ops, tangents, x, y, **attrs: ops.recurrence(
            x, tangents[0] * previous(ops, y, 1, **attrs), **attrs
        ),
        reverse=lambda ops, g, needs, x, y, **attrs: [
            _run_back(ops, x, g, **attrs) * conjugate(ops, previous(ops, y, 1, **attrs))
        ],
    ),
    batching=batching.along_axes,
)


def _product_of_others(ops: Ops, x: Handle, axis: int) -> Handle:
    before, after = (
        previous(ops, ops.cumulative_prod(x, axis=axis, reverse=reverse), 1, axis=axis, reverse=reverse)
        for reverse in (False, True)
    )
    return before * after


def _prod_forward(ops: Ops, tangents: Sequence[Masked], x: Handle, y: Handle, *, axis: int) -> Masked:
    (tangent,) = tangents
    terms = Masked(tangent.value * _product_of_others(ops, x, axis), tangent.mask)
    mask = None if tangent.mask is None else ops.sum(tangent.full_mask(ops), axes=(axis,), keepdims=False)
    return Masked(ops.sum(terms.dense(ops), axes=(axis,), keepdims=False), mask, applied=True)


def _prod_reverse(ops: Ops, g: Masked, needs: Sequence[Need], x: Handle, y: Handle, *, axis: int) -> list[Masked]:
    value = keep_reduced_axes(ops, g.value, x, (axis,)) * conjugate(ops, _product_of_others(ops, x, axis))
    return [Masked(value, None if g.mask is None else keep_reduced_axes(ops, g.full_mask(ops), x, (axis,)))]


prod = declare(
    "prod",
    shape=lambda shape, axis: shapes.reduced(shape, axes=(axis,), keepdims=False),
    dtype=dtypes.numeric,
    kernel=lambda xp, x, *, axis: x.prod(axis, x.dtype),
    derivative=Rules(_prod_forward, _prod_reverse, reads_masks=True),
    batching=batching.along_axes,
)
