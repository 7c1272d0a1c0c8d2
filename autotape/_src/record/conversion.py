"""Making tensors from data, and changing their dtype."""

import operator
from typing import Any

from autotape._src.base import as_dtype, nests
from autotape._src.ir import Device, find
from autotape._src.record.dispatch import apply
from autotape._src.record.operands import from_host, holds_tensors, leaves_of
from autotape._src.record.scopes import Scope, moved, placed
from autotape._src.record.state import local
from autotape._src.record.tensor import Handle, Tensor, wrap
from tape_ops.arrays import layout, values
from tape_ops.kit import dtypes
from tape_ops.kit.dtypes import SCALAR_DEFAULTS, DType, Kind
from tape_ops.kit.errors import ArgumentError, DTypeError

__all__ = ["array", "asarray", "astype", "constant"]


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """A tensor from a number, nested lists, a NumPy, jax or PyTorch array, a tensor or a variable.

    Python floats get the default dtype and ints int64; arrays keep their dtype. Host data is always copied.
    Derivatives flow through tensors and variables, also inside lists. `name` is TensorFlow's, and is ignored.
    """
    if device is not None:
        return _on_device(obj, dtype, device, copy, "asarray")
    wanted = None if dtype is None else as_dtype(dtype, "asarray")
    if type(obj) is Tensor and not copy and (wanted is None or wanted == obj.dtype):
        return obj
    if copy is not None and not copy:
        raise ArgumentError("asarray: copy=False cannot be honoured, because this conversion makes a new tensor.")
    if isinstance(obj, Handle):
        return _converted(obj, obj.dtype if wanted is None else wanted, True)
    if isinstance(obj, (list, tuple)) and holds_tensors(leaves_of(obj)):
        return _stacked(obj, _common_dtype(obj) if wanted is None else wanted)
    state, value = local.state, from_host(obj, wanted, "asarray")
    return wrap(value if state.scope is None else placed(state, value, state.scope))


constant = asarray


def array(
    obj: Any, /, dtype: Any = None, *, device: Device | str | None = None, copy: bool | None = True, ndmin: int = 0
) -> Tensor:
    """`asarray`, but a new tensor by default, and with leading axes of size 1 up to `ndmin`."""
    tensor = asarray(obj, dtype, device=device, copy=copy)
    missing = operator.index(ndmin) - tensor.ndim
    return apply(layout.reshape, tensor, shape=(1,) * missing + tensor.shape) if missing > 0 else tensor


def _on_device(obj: Any, dtype: Any, device: Device | str, copy: bool | None, op: str) -> Tensor:
    state = local.state
    chosen = find(device, op, state.scope)
    with Scope(chosen):
        tensor = asarray(obj, dtype, copy=copy)
    if chosen in (tensor.device, tensor._value.type.device):
        return tensor
    if copy is not None and not copy:
        raise ArgumentError(f"{op}: copy=False cannot be honoured, because the tensor is on {tensor.device}.")
    return wrap(moved(state, tensor._value, chosen))


def _common_dtype(nested: Any) -> DType:
    return dtypes.promote(
        *[
            type(leaf) if type(leaf) in SCALAR_DEFAULTS else as_handle(leaf, "asarray").dtype
            for leaf in leaves_of(nested)
        ]
    )


def _stacked(nested: Any, dtype: DType) -> Tensor:
    if isinstance(nested, list | tuple) and nested:
        return apply(layout.stack, *[_stacked(item, dtype) for item in nested], axis=0)
    return asarray(nested, dtype)


def as_handle(x: Any, op: str) -> Handle:
    """`x` as something with a shape and a dtype."""
    if isinstance(x, Handle):
        return x
    return asarray(x) if isinstance(x, list | tuple) else wrap(from_host(x, None, op))


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Device | str | None = None) -> Tensor:
    """Cast `x`. Floats become integers by truncation, saturating at the ends of the range; NaN becomes 0."""
    if device is not None:
        with Scope(find(device, "astype", local.state.scope)) as chosen:
            return _on_device(astype(x, dtype, copy=copy), None, chosen, None, "astype")
    wanted = as_dtype(dtype, "astype")
    handle = asarray(x, wanted) if isinstance(x, (float, complex, list, tuple)) else as_handle(x, "astype")
    return _converted(handle, wanted, copy)


def _converted(handle: Handle, wanted: DType, copy: bool) -> Tensor:
    if handle.dtype == wanted:
        if not copy and type(handle) is Tensor:
            return handle
        state = local.state
        value = state.read(handle)
        if not isinstance(value.type.promotes_as, type):
            return wrap(state.alias(value))
    if dtypes.is_complex(handle.dtype) and dtypes.kind(wanted) in (Kind.INTEGER, Kind.REAL):
        raise DTypeError(f"astype: casting {handle.dtype} to {wanted} would drop the imaginary part. Use at.real.")
    return apply(values.astype, handle, dtype=wanted)


def cast(x: Handle, dtype: DType) -> Any:
    """`x` itself if it has this dtype already."""
    return x if x.dtype == dtype else apply(values.astype, x, dtype=dtype)


def with_own_handles(given: Any, are_arguments: bool = False) -> Any:
    """A nest for the user's code, in which item assignment cannot reach the caller's tensors.

    Among arguments, a tensor that occurs twice stays one. In what a loop carries, each place has its own.
    """
    copies: dict[int, Tensor] = {}

    def own(leaf: Tensor) -> Tensor:
        if not (are_arguments and id(leaf) in copies):
            copies[id(leaf)] = asarray(leaf, copy=True)
        return copies[id(leaf)]

    return nests.map_leaves(lambda leaf: own(leaf) if type(leaf) is Tensor else leaf, given)
