"""Functions that are given by samples or by coefficients: their values, slopes, integrals and convolutions."""

import functools
import operator
from typing import Any

from autotape._src.array import (
    as_axis,
    as_handles,
    broadcast_to,
    concat,
    conj,
    cumulative,
    elementwise,
    manipulation,
    maximum,
    minimum,
    moveaxis,
    ordered_axes,
    real,
    reshape,
    sorting,
    sum,
    tiling,
    where,
    widened_together,
)
from autotape._src.nn import conv
from autotape._src.record import Axes, Handle, Tensor, apply, asarray, cast, in_full_precision
from autotape._src.routines.joining import atleast_1d
from tape_ops.arrays.indexing import gather
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError

__all__ = ["convolve", "correlate", "gradient", "interp", "polyval", "trapezoid"]

CONVOLUTION_MODES = ("full", "same", "valid")


def between(start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
    """The point so far along a line. It is exact at both ends, even if the other end is infinite or NaN."""
    rise, is_early = end - start, fraction < 0.5
    usual = where(is_early, start, end) + where(is_early, fraction, fraction - 1) * rise
    unbounded = where(fraction == 1, 0, (1 - fraction) * start) + where(fraction == 0, 0, fraction * end)
    return where(elementwise.isfinite(rise), usual, unbounded)


def _one_period(knots: Tensor, values: Tensor, period: Any) -> tuple[Tensor, Tensor]:
    """Both in the order of the knots, between the neighbours from the periods before and after."""
    order = sorting.argsort(knots)
    knots, values = knots[order], values[order]
    return concat([knots[-1:] - period, knots, knots[:1] + period]), concat([values[-1:], values, values[:1]])


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """At each `x`, the broken line through the points `(xp, fp)`. `xp` must ascend, unless there is a `period`.

    Outside it gives `left` and `right`, by default the first and the last of `fp`. Derivatives flow to all operands.
    At a knot the slope is that of the piece after it, and at the last knot that of the piece before.
    """
    op = "interp"
    if any(dtypes.is_complex(each.dtype) for each in as_handles([x, xp], op)):
        raise DTypeError(f"{op}: only fp may be complex. Convert x and xp with at.real.")
    (points, knots, values), dtype = widened_together([x, xp, fp], op)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ShapeError(
            f"{op}: xp has shape {knots.shape} and fp {values.shape}. "
            "Give two vectors of one length, at least 1. For a batch, use at.vmap."
        )
    points, knots = real(points), real(knots)
    if period is not None:
        if not isinstance(period, Handle) and period == 0:
            raise ArgumentError(f"{op}: period is 0. Give the length after which the function repeats, or None.")
        period = abs(period)
        points, (knots, values) = points % period, _one_period(knots % period, values, period)
    after = minimum(maximum(sorting.searchsorted(knots, points, "right"), 1), len(knots) - 1)
    (start, end), ends = ([apply(gather, each, index) for index in (after - 1, after)] for each in (knots, values))
    # Only a piece at either end can be chosen that has no width.
    fraction = where((start == end) & ~elementwise.isnan(points), 1, (points - start) / (end - start))
    result = where(points < knots[0], values[0] if left is None else left, between(ends[0], ends[1], fraction))
    return cast(where(points > knots[-1], values[-1] if right is None else right, result), dtype)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis of the broken line through `y`, sampled at `x` or else every `dx`."""
    op = "trapezoid"
    (heights, places), dtype = widened_together([y, dx if x is None else x], op)
    along = as_axis(axis, heights.ndim, op)
    count = heights.shape[along]
    widths = places
    if x is not None:
        places = reshape(places, places.shape + (1,) * (heights.ndim - 1 - along)) if places.ndim == 1 else places
        if places.ndim < heights.ndim - along or places.shape[along - heights.ndim] != count:
            raise ShapeError(f"{op}: x has shape {places.shape} and y {heights.shape}. Give a place for each sample.")
        widths = cumulative.diff(places, axis=along - heights.ndim)
    first, second = (manipulation.window(heights, along, min(start, count), max(0, count - 1)) for start in (0, 1))
    return cast(sum(widths * (first + second), along - heights.ndim) / 2, dtype)


def _differences(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """`gradient` along the last axis."""
    steps = cumulative.diff(spacing) if spacing.ndim else broadcast_to(spacing, f.shape[-1] - 1)
    slopes = cumulative.diff(f) / steps
    first, last, spans = slopes[..., :1], slopes[..., -1:], steps[1:] + steps[:-1]
    if spacing.ndim:
        inner = (steps[1:] * slopes[..., :-1] + steps[:-1] * slopes[..., 1:]) / spans
    else:  # the entry in the middle has no weight, and is not read
        inner = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    if edge_order == 2:
        first = first + (first - slopes[..., 1:2]) * (steps[0] / spans[0])
        last = last + (last - slopes[..., -2:-1]) * (steps[-1] / spans[-1])
    return concat([first, inner, last], -1)


def gradient(f: Any, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    """Finite differences of the samples `f`: a tensor for one axis, or a tuple for several. See `grad` for functions.

    A spacing is the distance between samples, or a vector of their places. Give one for each axis, or one distance for
    all. The differences are of second order inside, and of `edge_order` at the ends.
    """
    op = "gradient"
    if callable(f):
        raise ArgumentTypeError(f"{op}: this is NumPy's, for samples. To differentiate a function, use at.grad.")
    (samples, *given), dtype = widened_together([f, *(spacings or [1])], op)
    axes = range(samples.ndim) if axis is None else ordered_axes(axis, samples.ndim, op)
    if edge_order not in (1, 2):
        raise ArgumentError(f"{op}: edge_order is {edge_order}. Use 1 or 2.")
    if len(given) == 1 and given[0].ndim == 0:
        given *= len(axes)
    if len(given) != len(axes):
        raise ArgumentError(f"{op}: got {len(given)} spacings for {len(axes)} axes. Give one for each, or one number.")
    results = []
    for along, spacing in zip(axes, given):
        count = samples.shape[along]
        if count <= edge_order or spacing.shape not in ((), (count,)):
            raise ShapeError(
                f"{op}: axis {along} has {count} samples, and its spacing has shape {spacing.shape}. "
                f"Give at least {edge_order + 1} samples, and one distance or a place for each."
            )
        slopes = _differences(moveaxis(samples, along, -1), spacing, edge_order)
        results.append(cast(moveaxis(slopes, -1, along), dtype))
    return results[0] if len(results) == 1 else tuple(results)


def _vectors(a: Any, v: Any, mode: str, op: str) -> list[Tensor]:
    vectors = list(map(atleast_1d, as_handles([a, v], op)))
    if any(each.ndim > 1 or not each.size for each in vectors):
        raise ShapeError(
            f"{op}: takes two vectors that are not empty, got shapes {vectors[0].shape} and {vectors[1].shape}. "
            "For more axes, use at.nn.conv."
        )
    if mode not in CONVOLUTION_MODES:
        raise ArgumentError(f"{op}: there is no mode {mode!r}. Use one of {', '.join(map(repr, CONVOLUTION_MODES))}.")
    return vectors


def _slid(signal: Tensor, window: Tensor, mode: str) -> Tensor:
    """The sum of products at each place of a window that is no longer than the signal."""
    reach = len(window) - 1
    padding = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    if not dtypes.is_inexact(dtypes.promote(signal.dtype, window.dtype)):
        # `conv` would round large integers.
        padded, count = tiling.pad(signal, [padding]), len(signal) + padding[0] + padding[1] - reach
        return functools.reduce(operator.add, (padded[at : at + count] * window[at] for at in range(len(window))))
    with in_full_precision():
        return reshape(conv(reshape(signal, (1, -1, 1)), reshape(window, (-1, 1, 1)), padding=[padding]), -1)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors.

    `mode` keeps all of it ("full"), as much as the longer vector has ("same"), or where both overlap whole ("valid").
    The longer is padded with zeros, so a NaN or an infinity in the shorter reaches the ends of the result too.
    """
    longer, shorter = sorted(_vectors(a, v, mode, "convolve"), key=len, reverse=True)
    return _slid(longer, manipulation.flip(shorter), mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """For each shift k, the sum of `a[n + k] * conj(v[n])`. The modes are those of `convolve`."""
    first, second = _vectors(a, v, mode, "correlate")
    if len(first) < len(second):
        return manipulation.flip(_slid(conj(second), first, mode))
    return _slid(first, conj(second), mode)


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with the coefficients `p`, from the highest power down, at each `x`."""
    coefficients, points = as_handles([p, x], "polyval")
    if coefficients.ndim == 0:
        raise ShapeError("polyval: p has no axes. Give a vector of coefficients, from the highest power down.")
    shape = manipulation.common_shape([coefficients.shape[1:], points.shape], "polyval")
    highest, *lower = coefficients if len(coefficients) else [0]
    total = broadcast_to(asarray(highest, dtypes.promote(coefficients.dtype, points.dtype)), shape)
    for coefficient in lower:
        total = total * points + coefficient
    return total
