"""Checking axes and shapes, and putting them in the one form that ops take."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from autotape._src.record import Axes
from tape_ops.kit.errors import ArgumentTypeError, AxisError, ShapeError
from tape_ops.kit.terms import Shape

ShapeLike: TypeAlias = int | Sequence[int]


def as_int(value: Any, op: str, role: str) -> int:
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{op}: {role} must be an integer, got {type(value).__name__}.")


def is_sequence(values: Any) -> bool:
    return isinstance(values, (tuple, list, range)) or getattr(values, "ndim", 0) == 1


def as_ints(values: Any, op: str, role: str) -> tuple[int, ...]:
    """One integer or a sequence of them."""
    return tuple([as_int(value, op, role) for value in (values if is_sequence(values) else (values,))])


def as_axis(axis: Any, ndim: int, op: str) -> int:
    index = axis if type(axis) is int else as_int(axis, op, "an axis")
    if not -ndim <= index < ndim:
        advice = f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "A 0-d tensor has no axes."
        raise AxisError(f"{op}: axis {index} is out of range for {ndim} dimensions. {advice}")
    return index % ndim


def ordered_axes(axes: Any, ndim: int, op: str) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given."""
    indices = tuple([as_axis(axis, ndim, op) for axis in as_ints(axes, op, "an axis")])
    if len(set(indices)) < len(indices):
        raise AxisError(f"{op}: axes {axes} name the same axis twice. Give each once.")
    return indices


def as_axes(axes: Axes, ndim: int, op: str) -> tuple[int, ...]:
    """Distinct non-negative axes, sorted. None stands for all."""
    if axes is None:
        return tuple(range(ndim))
    return (as_axis(axes, ndim, op),) if type(axes) is int else tuple(sorted(ordered_axes(axes, ndim, op)))


def as_shape(shape: ShapeLike, op: str) -> Shape:
    sizes = as_ints(shape, op, "a size")
    if sizes and min(sizes) < 0:
        raise ShapeError(f"{op}: shape {sizes} has a negative size. Sizes start at 0.")
    return sizes


def as_count(value: Any, op: str, role: str) -> int:
    count = as_int(value, op, role)
    if count < 0:
        raise ShapeError(f"{op}: {role} is {count}. It cannot be negative.")
    return count


def require_function(f: Any, op: str, advice: str = "Pass it without calling it.") -> None:
    if not callable(f):
        raise ArgumentTypeError(f"{op}: takes a function, got {type(f).__name__}. {advice}")
