"""Changing shapes, and joining and splitting tensors."""

import math
from collections.abc import Sequence
from typing import Any

from autotape._src.array.arguments import (
    ShapeLike,
    as_axes,
    as_axis,
    as_int,
    as_ints,
    as_shape,
    is_sequence,
    ordered_axes,
)
from autotape._src.array.joint_conversion import as_handles
from autotape._src.record import Axes, Handle, Tensor, apply, as_handle
from tape_ops.arrays import layout, slicing
from tape_ops.kit import shapes
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from tape_ops.kit.terms import Shape

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
    "unstack",
]


def reshape(x: Any, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same entries in row-major order. One size may be -1. There are no views, so `copy` changes nothing."""
    handle = as_handle(x, "reshape")
    sizes = as_ints(shape, "reshape", "a size")
    if -1 in sizes:
        known = -math.prod(sizes)
        if sizes.count(-1) > 1 or known <= 0 or handle.size % known:
            raise ShapeError(
                f"reshape: no size in place of -1 turns shape {handle.shape} into {sizes}. "
                f"Use -1 once, with other sizes that divide {handle.size}."
            )
        sizes = tuple([handle.size // known if size == -1 else size for size in sizes])
    return apply(layout.reshape, handle, shape=as_shape(sizes, "reshape"))


def _permuted(x: Handle, axes: Sequence[int], op: str) -> Tensor:
    order = ordered_axes(axes, x.ndim, op)
    if len(order) != x.ndim:
        raise AxisError(f"{op}: axes {order} do not cover shape {x.shape}. List each of its {x.ndim} axes once.")
    return apply(layout.permute_dims, x, axes=order)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`."""
    return _permuted(as_handle(x, "permute_dims"), axes, "permute_dims")


def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Tensor:
    """`permute_dims`, reversing the axes by default."""
    handle = as_handle(x, "transpose")
    return _permuted(handle, range(handle.ndim)[::-1] if axes is None else axes, "transpose")


def matrix_transpose(x: Any, /) -> Tensor:
    """Swap the last two axes."""
    handle = as_handle(x, "matrix_transpose")
    if handle.ndim < 2:
        raise ShapeError(f"matrix_transpose: needs two axes, got shape {handle.shape}. Add one with at.expand_dims.")
    return moveaxis(handle, -1, -2)


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Move axes to new places, and keep the order of the rest."""
    handle = as_handle(x, "moveaxis")
    sources, destinations = (ordered_axes(axes, handle.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(destinations):
        raise AxisError(f"moveaxis: got sources {sources} and destinations {destinations}. Give as many of each.")
    order = [axis for axis in range(handle.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return apply(layout.permute_dims, handle, axes=tuple(order))


def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of size 1, at these places of the result."""
    handle = as_handle(x, "expand_dims")
    added = as_ints(axis, "expand_dims", "an axis")
    sizes = list(handle.shape)
    for place in as_axes(added, handle.ndim + len(added), "expand_dims"):
        sizes.insert(place, 1)
    return apply(layout.reshape, handle, shape=tuple(sizes))


def squeeze(x: Any, /, axis: Axes = None) -> Tensor:
    """Remove axes of size 1: those named, or all."""
    handle = as_handle(x, "squeeze")
    units = tuple(place for place, size in enumerate(handle.shape) if size == 1)
    axes = units if axis is None else as_axes(axis, handle.ndim, "squeeze")
    if not set(axes) <= set(units):
        raise ShapeError(f"squeeze: axis {axis} of shape {handle.shape} is not of size 1. Index or reduce it instead.")
    return apply(layout.reshape, handle, shape=shapes.reduced(handle.shape, axes=axes, keepdims=False))


def broadcast_to(x: Any, /, shape: ShapeLike) -> Tensor:
    """Repeat `x` along new leading axes and along its axes of size 1."""
    return apply(layout.broadcast_to, as_handle(x, "broadcast_to"), shape=as_shape(shape, "broadcast_to"))


def flip(x: Any, /, axis: Axes = None) -> Tensor:
    """Reverse the order of entries along some axes, or all."""
    handle = as_handle(x, "flip")
    return apply(layout.flip, handle, axes=as_axes(axis, handle.ndim, "flip"))


def _parts(arrays: Any, op: str) -> list[Handle]:
    if not isinstance(arrays, list | tuple):
        raise ArgumentTypeError(f"{op}: takes a list or a tuple of tensors, got {type(arrays).__name__}.")
    if not arrays:
        raise ArgumentError(f"{op}: the list is empty. Give at least one tensor.")
    return as_handles(arrays, op)


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have, or flattened if `axis` is None."""
    parts = _parts(arrays, "concat")
    if axis is None:
        return concat([reshape(part, -1) for part in parts])
    return apply(layout.concat, *parts, axis=as_axis(axis, parts[0].ndim, "concat"))


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts(arrays, "stack")
    return apply(layout.stack, *parts, axis=as_axis(axis, parts[0].ndim + 1, "stack"))


def unstack(x: Any, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, without that axis."""
    handle = as_handle(x, "unstack")
    along = as_axis(axis, handle.ndim, "unstack")
    windows = ((along, None, 1),)
    return tuple(apply(slicing.slice, handle, start, windows=windows) for start in range(handle.shape[along]))


def window(x: Handle, axis: int, start: int, size: int) -> Tensor:
    """`size` slices along a non-negative axis, from `start` on. They must lie inside `x`."""
    return apply(slicing.slice, x, start, windows=((axis, size, 1),))


def split(x: Any, indices_or_sections: int | Sequence[int], /, axis: int = 0) -> list[Tensor]:
    """Cut `x` along an axis into so many equal parts or, as NumPy does, before each index of a list."""
    handle = as_handle(x, "split")
    along = as_axis(axis, handle.ndim, "split")
    size = handle.shape[along]
    if is_sequence(indices_or_sections):
        cuts = as_ints(indices_or_sections, "split", "an index")
        parts = [range(size)[start:stop] for start, stop in zip((0, *cuts), (*cuts, size))]
        return [window(handle, along, part.start, len(part)) for part in parts]
    count = as_int(indices_or_sections, "split", "the number of parts")
    if count <= 0 or size % count:
        raise ShapeError(
            f"split: axis {axis} of shape {handle.shape} does not divide into {count} equal parts. "
            "Give a number that divides it, or a list of the indices to cut before."
        )
    return [window(handle, along, part * (size // count), size // count) for part in range(count)]


def swapaxes(x: Any, axis1: int, axis2: int, /) -> Tensor:
    """Exchange two axes."""
    handle = as_handle(x, "swapaxes")
    first, second = (as_axis(axis, handle.ndim, "swapaxes") for axis in (axis1, axis2))
    order = [{first: second, second: first}.get(axis, axis) for axis in range(handle.ndim)]
    return apply(layout.permute_dims, handle, axes=tuple(order))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    return common_shape([as_shape(shape, "broadcast_shapes") for shape in shapes], "broadcast_shapes")


def common_shape(given: Sequence[Shape], op: str) -> Shape:
    try:
        return shapes.broadcast(*given)
    except ShapeError as error:
        raise ShapeError(f"{op}: {error}") from None


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Each tensor, broadcast to the shape that they have together."""
    handles = [as_handle(array, "broadcast_arrays") for array in arrays]
    shape = common_shape([handle.shape for handle in handles], "broadcast_arrays")
    return tuple(broadcast_to(handle, shape) for handle in handles)
