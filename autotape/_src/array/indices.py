"""Validating arrays of indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotape._src.ir import is_host
from autotape._src.record import Handle, apply, as_handle, value_of
from tape_ops.arrays.indexing import IN_RANGE, checked_index
from tape_ops.elementwise import arithmetic
from tape_ops.kit import dtypes
from tape_ops.kit.errors import DTypeError, TracingError


def as_indices(given: Any, op: str, role: str = "indices") -> Handle:
    is_empty_list = isinstance(given, (list, tuple)) and not given
    indices = as_handle(np.zeros(0, np.int64) if is_empty_list else given, op)
    if dtypes.kind(indices.dtype) is not dtypes.Kind.INTEGER:
        raise DTypeError(f"{op}: {role} must be integers, got {indices.dtype}. Cast them with at.astype.")
    return indices


def contents(x: Handle, op: str, advice: str = "Keep the shape fixed with at.where") -> NDArray[Any]:
    """The data of `x`, computed now because the shape of a result depends on it. No derivative is lost by this."""
    try:
        return value_of(x).force().host()
    except TracingError as error:
        raise TracingError(
            f"{op}: the shape of the result depends on the entries of a traced tensor. "
            f"{advice}, or do this outside at.vmap and at.function."
        ) from error


def checked(indices: Handle, size: int, subject: str, allow_negative: bool = True) -> Handle:
    """Raise now if an index is known to be out of range. Otherwise, what is computed from a bad one fails."""
    if indices.size == 0:
        return indices
    bounds: dict[str, Any] = {"low": -size if allow_negative else 0, "size": size, "subject": subject}
    extremes = _known_extremes(indices) if size else (0, 0)
    if extremes is None:
        if indices.dtype == np.uint64:  # the cast to int64 would turn the greatest into valid negative indices
            indices = apply(arithmetic.minimum, indices, np.iinfo(np.int64).max)
        return apply(checked_index, indices, **bounds)
    if IN_RANGE.fails(extremes, **bounds):
        raise IN_RANGE.error(extremes, **bounds)
    return indices


def _known_extremes(indices: Handle) -> list[int] | None:
    value = value_of(indices)
    if value.trace is not None:
        return None
    buffer = value.buffer
    return buffer.index_range() if is_host(value.type.device) or buffer.host_copy() is not None else None
