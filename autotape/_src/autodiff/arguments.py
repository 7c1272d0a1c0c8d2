"""Checks on the arguments that tapes and accumulators share."""

import enum
from typing import Any

import numpy as np

from autotape._src.base import Tree
from autotape._src.modules import flatten_sources
from autotape._src.record import Handle, Scope, Tensor, asarray, astype, local, moved, value_of, wrap
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError, TapeError

__all__ = ["UnconnectedGradients"]


class UnconnectedGradients(enum.StrEnum):
    """TensorFlow's names for the two values of `unconnected_gradients`."""

    NONE = "none"
    ZERO = "zero"


def handles_in(given: Any, op: str, role: str) -> list[Handle]:
    return [given] if type(given) is Tensor else flatten_handles(given, op, role)[0]


def flatten_handles(given: Any, op: str, role: str) -> tuple[list[Handle], Tree]:
    """A module stands for the dict of its trainable variables."""
    handles, tree = flatten_sources(given, op)
    for handle in handles:
        if not isinstance(handle, Handle):
            advice = "Convert it with at.asarray first, and compute from that tensor."
            if handle is None:
                advice = "A gradient is None when its target does not depend on its source."
            raise ArgumentTypeError(
                f"{op}: a {role} must be a tensor or a variable, got {type(handle).__name__}. {advice}"
            )
    return handles, tree


def differentiable_handles_in(given: Any, op: str, role: str) -> list[Handle]:
    handles = handles_in(given, op, role)
    for handle in handles:
        if not dtypes.is_inexact(handle.dtype):
            raise DTypeError(
                f"{op}: a {role} must be floating or complex, got {handle.dtype}. "
                "Write 3.0 rather than 3, or cast it with at.astype."
            )
    return handles


def wants_zeros(unconnected_gradients: str, op: str) -> bool:
    if unconnected_gradients not in ("none", "zero"):
        raise ArgumentError(f'{op}: unconnected_gradients is {unconnected_gradients!r}. Use "none" or "zero".')
    return unconnected_gradients == "zero"


def as_vector_for(handle: Handle, given: Any, op: str, roles: tuple[str, str], batch: int | None = None) -> Tensor:
    """A seed or a tangent, with the shape, dtype and device of the tensor that it belongs to."""
    if batch is None and type(given) is Tensor and value_of(given).type is value_of(handle).type:
        return given
    device = value_of(handle).type.device
    with Scope(device):
        return wrap(moved(local.state, value_of(_fitted(handle, given, op, roles, batch)), device))


def _fitted(handle: Handle, given: Any, op: str, roles: tuple[str, str], batch: int | None) -> Tensor:
    vector = asarray(given)
    if batch is not None and vector.shape != (batch, *handle.shape):
        raise ShapeError(
            f"{op}: a {roles[1]} has shape {vector.shape} and its {roles[0]} has shape {handle.shape}. "
            f"In a batch of {batch} it must have shape {(batch, *handle.shape)}."
        )
    if batch is None and vector.shape != handle.shape:
        raise ShapeError(
            f"{op}: a {roles[1]} has shape {vector.shape} and its {roles[0]} has shape {handle.shape}. "
            "They must be equal; use at.broadcast_to or at.reshape."
        )
    if vector.dtype == handle.dtype or not dtypes.is_inexact(handle.dtype):
        return vector
    if dtypes.is_complex(vector.dtype) and not dtypes.is_complex(handle.dtype):
        raise DTypeError(f"{op}: a {roles[1]} is {vector.dtype} and its {roles[0]} is {handle.dtype}. Use at.real.")
    # Python floats are converted afresh, not by way of float32.
    return astype(vector, handle.dtype) if isinstance(given, np.ndarray) else asarray(given, dtype=handle.dtype)


def overwritten(op: str, role: str) -> TapeError:
    return TapeError(
        f"{op}: the {role} has had items assigned since it was recorded, and its new value was not. "
        "Assign inside the `with` block, or to a copy: y = at.asarray(x, copy=True); y[...] = value."
    )
