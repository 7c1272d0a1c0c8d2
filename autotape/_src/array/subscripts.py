"""Reading `x[key]` and writing `x[key] = value`, by NumPy's rules."""

import operator
from typing import Any

import numpy as np

from autotape._src.array.indices import checked, contents
from autotape._src.base import reraise_from_handler
from autotape._src.base.caches import WeightedCache
from autotape._src.record import (
    CONVERTIBLE,
    Handle,
    Tensor,
    apply,
    as_handle,
    asarray,
    cast,
    local,
    overwrite,
    require_writable,
)
from autotape._src.record.dispatch import apply_to
from autotape._src.record.state import value_of
from tape_ops.arrays import indexing, layout, slicing
from tape_ops.elementwise import logic
from tape_ops.kit import dtypes, shapes
from tape_ops.kit.dtypes import BOOL, INT64, SCALAR_DEFAULTS, Kind
from tape_ops.kit.errors import ArgumentError, DTypeError, IndexingError, ShapeError, TracingError
from tape_ops.kit.terms import Shape

# The compiled core holds these in C variables.
_slice_op, _FIRST_AXIS_ENTRY = slicing.slice, (("windows", slicing.FIRST_AXIS_ENTRY),)
_subscripts = WeightedCache(capacity=10_000)


class _Subscript:
    """A key, parsed into stages: cut a window, flip it, insert new axes, and gather by the arrays in the key."""

    def __init__(self, shape: Shape, key: Any) -> None:
        self.windows: list[tuple[int, int | None, int]] = []
        self.starts: list[int | Handle] = []
        self.flipped: list[int] = []  # axes of the window
        self.window_shape: list[int] = []
        self.view_shape: list[int] = []  # the window's, with the new axes
        self.arrays: dict[int, Handle] = {}  # by axis of the view
        self._shape = shape
        self._axis = 0

        entries = [_as_entry(entry) for entry in (key if type(key) is tuple else (key,))]
        unnamed = len(shape) - sum(map(_axes_named, entries))
        if unnamed < 0:
            raise IndexingError(f"index: {len(shape) - unnamed} indices are too many for shape {shape}.")
        if sum(entry is Ellipsis for entry in entries) > 1:
            raise IndexingError("index: a key may hold only one ellipsis (...).")
        advanced = []  # the places in the key that NumPy counts as array indices, once there is one
        for place, entry in enumerate(entries):
            if entry is None:
                self.view_shape.append(1)
            elif entry is Ellipsis:
                self._skip(unnamed)
            elif type(entry) is slice:
                self._slice(entry)
            else:
                advanced.append(place)
                self._integer(entry) if type(entry) is int else self._array(entry)
        self._skip(len(shape) - self._axis)
        self._attrs = (("windows", tuple(self.windows)),)
        self.is_rearranged = bool(self.flipped) or self.view_shape != self.window_shape
        are_adjacent = bool(self.arrays) and advanced[-1] - advanced[0] < len(advanced)
        # The gathered axes stay in place if their indices are neighbours, and otherwise come first.
        self.gathered_at = min(self.arrays) if are_adjacent else 0

    def _skip(self, count: int) -> None:
        for _ in range(count):
            self._keep(self._shape[self._axis])

    def _keep(self, size: int) -> None:
        self.window_shape.append(size)
        self.view_shape.append(size)
        self._axis += 1

    def _slice(self, entry: slice) -> None:
        whole = self._shape[self._axis]
        try:
            chosen = range(*entry.indices(whole))
        except TracingError as error:
            raise TracingError(
                "index: the length of a slice depends on its bounds, and one is a traced tensor. "
                "For `size` entries from `start` on, write x[start + at.arange(size)]."
            ) from error
        except (TypeError, ValueError) as error:
            reraise_from_handler(error)
            raise IndexingError(f"index: {error}. Use integer bounds and a step that is not 0.") from None
        if chosen.step < 0 and len(chosen) > 1:
            self.flipped.append(len(self.window_shape))
            chosen = chosen[::-1]
        if len(chosen) != whole:
            self.windows.append((self._axis, len(chosen), chosen.step if len(chosen) > 1 else 1))
            self.starts.append(chosen.start if chosen else 0)
        self._keep(len(chosen))

    def _integer(self, index: int) -> None:
        size = self._shape[self._axis]
        if not -size <= index < size:
            raise indexing.IN_RANGE.error((index, index), low=-size, size=size, subject=self._subject())
        self.windows.append((self._axis, None, 1))
        self.starts.append(index % size)
        self._axis += 1

    def _array(self, indices: Handle) -> None:
        if indices.dtype != BOOL and indices.ndim == 0:
            # A window whose start is an operand: it needs no gather, no permutation and no flush.
            size = self._shape[self._axis]
            index = cast(checked(indices, size, self._subject()), INT64)
            self.windows.append((self._axis, None, 1))
            self.starts.append(index % size)
            self._axis += 1
        elif indices.dtype != BOOL:
            size = self._shape[self._axis]
            self.arrays[len(self.view_shape)] = checked(indices, size, self._subject())
            self._keep(size)
        elif indices.ndim == 0:
            self.arrays[len(self.view_shape)] = asarray(np.zeros(int(contents(indices, "index")), np.int64))
            self.view_shape.append(1)
        else:
            covered = self._shape[self._axis : self._axis + indices.ndim]
            if any(given not in (0, size) for given, size in zip(indices.shape, covered)):
                raise IndexingError(f"index: a mask of shape {indices.shape} is applied to axes of sizes {covered}.")
            for positions in np.nonzero(contents(indices, "index")):
                self._array(asarray(positions))

    def _subject(self) -> str:
        return f"index: along axis {self._axis}, index"

    def gathered_shape(self) -> Shape:
        try:
            return shapes.broadcast(*[indices.shape for indices in self.arrays.values()])
        except ShapeError as error:
            raise IndexingError(f"index: the index arrays' {error}") from None

    def indexed_first(self) -> list[int]:
        return [*self.arrays, *(axis for axis in range(len(self.view_shape)) if axis not in self.arrays)]

    def result_order(self) -> list[int]:
        """The permutation from the result of the gather to that of the subscript."""
        count = len(self.gathered_shape())
        others = range(count, count + len(self.view_shape) - len(self.arrays))
        return [*others[: self.gathered_at], *range(count), *others[self.gathered_at :]]

    def view(self, x: Handle) -> Any:
        if self.windows:
            x = apply_to(_slice_op, [x, *self.starts], self._attrs)
        return _reshaped(self.flip(x), self.view_shape) if self.is_rearranged else x

    def flip(self, window: Handle) -> Handle:
        return apply(layout.flip, window, axes=tuple(self.flipped)) if self.flipped else window


def _as_entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return operator.index(entry)
    if isinstance(entry, CONVERTIBLE):
        indices = as_handle(entry, "index")
        if isinstance(entry, list | tuple | range) and indices.size == 0:
            return cast(indices, INT64)
        if dtypes.kind(indices.dtype) <= Kind.INTEGER:
            return indices
    raise IndexingError(
        f"index: cannot index with {getattr(entry, 'dtype', type(entry).__name__)}. "
        "Use integers, slices, None, an ellipsis, or arrays of integers or booleans."
    )


def _axes_named(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, Handle) and entry.dtype == BOOL else 1


def _reshaped(x: Handle, shape: list[int]) -> Handle:
    return x if list(x.shape) == shape else apply(layout.reshape, x, shape=tuple(shape))


def _permuted(x: Handle, order: list[int]) -> Any:
    return x if order == sorted(order) else apply(layout.permute_dims, x, axes=tuple(order))


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _parsed(shape: Shape, key: Any) -> _Subscript:
    """Loops use the same few keys over and over, and parsing one takes several times as long as recording its op."""
    parts: list[Any] = [shape]
    for entry in key if type(key) is tuple else (key,):
        if (
            type(entry) is slice
            and _is_plain_bound(entry.start)
            and _is_plain_bound(entry.stop)
            and _is_plain_bound(entry.step)
        ):
            parts.append((entry.start, entry.stop, entry.step))
        elif type(entry) is int or entry is None or entry is Ellipsis:
            parts.append(entry)
        else:
            return _Subscript(shape, key)
    known = tuple(parts)
    subscript = _subscripts.get(known)
    if subscript is None:
        subscript = _Subscript(shape, key)
        _subscripts.put(known, subscript, 1)
    return subscript


def _is_plain_bound(bound: Any) -> bool:
    return bound is None or type(bound) is int


def getitem(x: Handle, key: Any) -> Tensor:
    return _part(x, key)


def _part(x: Handle, key: Any) -> Tensor:
    shape = value_of(x).type.shape
    if type(key) is int and shape and 0 <= key < shape[0]:
        return apply_to(_slice_op, [x, key], _FIRST_AXIS_ENTRY)  # what a loop over time steps does
    subscript = _parsed(shape, key)
    result = subscript.view(x)
    if subscript.arrays:
        order = subscript.result_order()
        gathered = apply(indexing.gather, _permuted(result, subscript.indexed_first()), *subscript.arrays.values())
        result = _permuted(gathered, order)
    result = asarray(x, copy=True) if result is x else result
    value_of(result).is_part = True
    return result


def setitem(x: Tensor, key: Any, value: Any) -> None:
    require_writable(local.state, x)
    filled = _filled_under_mask(x, key, value)
    overwrite(x, value_of(_written(x, key, value) if filled is None else filled))


def _filled_under_mask(x: Tensor, key: Any, value: Any) -> Tensor | None:
    """`x[mask] = value` as a select, if all chosen places get the same value. Then the mask need not be computed."""
    mask = key[0] if type(key) is tuple and len(key) == 1 else key
    if not isinstance(mask, Handle) or mask.dtype != BOOL or mask.shape != x.shape[: mask.ndim]:
        return None
    rest = x.shape[mask.ndim :]
    shape = () if type(value) in SCALAR_DEFAULTS else as_handle(value, "item assignment").shape
    if set(shape[: max(0, len(shape) - len(rest))]) - {1}:
        return None
    return apply(logic.where, _reshaped(mask, [*mask.shape, *[1] * len(rest)]), fitted(value, x, list(rest)), x)


def _written(x: Tensor, key: Any, value: Any) -> Handle:
    subscript = _parsed(x.shape, key)
    if subscript.arrays:
        order, indexed_first = subscript.result_order(), subscript.indexed_first()
        base = _permuted(subscript.view(x), indexed_first)
        gathered = subscript.gathered_shape() + base.shape[len(subscript.arrays) :]
        updates = _permuted(fitted(value, x, [gathered[axis] for axis in order]), _inverse(order))
        view = _permuted(apply(indexing.scatter, base, updates, *subscript.arrays.values()), _inverse(indexed_first))
    else:
        view = fitted(value, x, subscript.view_shape)
    window = subscript.flip(_reshaped(view, subscript.window_shape))
    if subscript.windows:
        window = apply(slicing.update_slice, x, window, *subscript.starts, windows=tuple(subscript.windows))
    return window


def fitted(value: Any, target: Handle, shape: list[int], op: str = "item assignment") -> Tensor:
    """A new tensor that holds `value` in the dtype of `target` and the shape of the selection."""
    given = as_handle(value, op) if type(value) is not int else asarray(value, target.dtype)
    if dtypes.kind(given.dtype) > dtypes.kind(target.dtype):
        raise DTypeError(
            f"{op}: {given.dtype} does not fit {target.dtype}. Cast the tensor or the value with at.astype."
        )
    if type(value) in SCALAR_DEFAULTS or isinstance(value, list | tuple):
        given = asarray(value, target.dtype)  # converted afresh, not by way of float32
    surplus = max(0, given.ndim - len(shape))
    if set(given.shape[:surplus]) == {1}:
        given = _reshaped(given, list(given.shape[surplus:]))
    try:
        shapes.stretched(given.shape, shape=tuple(shape))
    except ArgumentError as error:
        raise ShapeError(f"{op}: the value's {error}") from None
    return apply(layout.broadcast_to, cast(given, target.dtype), shape=tuple(shape))
