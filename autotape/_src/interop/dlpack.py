"""Sharing memory with other libraries."""

import types
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from autotape._src.base import as_dtype, bfloat16, reraise_from_handler, restoring
from autotape._src.execute import ALIGNMENT, Buffer, aligned_copy
from autotape._src.interop import capsules
from autotape._src.interop.addresses import pinned_array
from autotape._src.ir import Device, array_type, default_device, find, is_host, local_device, local_devices
from autotape._src.record import (
    Handle,
    Tensor,
    Value,
    computed,
    exported,
    local,
    moved,
    value_of,
    warn_if_differentiated,
    wrap,
)
from tape_ops.kit.errors import ArgumentTypeError, AutotapeError, InterchangeError

__all__ = ["from_dlpack"]

_CPU = (1, 0)
_HOST_MEMORY = (1, 3, 11)  # DLPack's codes for plain memory, and for memory that CUDA or ROCm has pinned


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a DLPack capsule. Either side may be freed first.

    Its owner must not write to that memory afterwards; if it might, pass `copy=True`. With `copy=False`, a `device`
    that cannot share the memory raises.
    """
    state = local.state
    chosen = None if device is None else find(device, "from_dlpack", state.scope)
    if isinstance(x, Handle):
        value = state.alias(state.read(x), True, not copy and type(x) is Tensor)
    else:
        value = _imported(x, chosen, copy)
    if chosen is not None and chosen is not value.type.device and copy is False:
        raise InterchangeError(
            f"from_dlpack: the data is on {value.type.device}, and reaches {chosen} only as a copy. Leave copy out."
        )
    return wrap(moved(state, value, chosen or value.type.device))


def _imported(x: Any, wanted: Device | None, copy: bool | None) -> Value:
    if (header := capsules.header_of(x)) is not None:
        x = capsules.Offer(x, header)
    if not hasattr(x, "__dlpack__") or isinstance(x, jax.core.Tracer | np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"from_dlpack: takes an array with __dlpack__ or an unused capsule, got {type(x).__name__}. Use at.asarray."
        )
    if hasattr(x, "resolve_neg"):
        x = x.resolve_neg()  # PyTorch would export a lazily negated tensor without its sign
    array: Any
    try:
        is_on_host = isinstance(x, np.ndarray) or x.__dlpack_device__()[0] in _HOST_MEMORY
        if not is_on_host and wanted is not None and is_host(wanted) and header is None:
            # Its own library brings the data over, for jax may not know that device.
            return _imported(x.__dlpack__(max_version=(1, 0), dl_device=_CPU, copy=copy), wanted, copy)
        if is_on_host:
            array = _host_view(x)
            array = np.array(array, order="C") if copy else array
            own = local_device(x.device) if isinstance(x, jax.Array) else None
            hosts = [each for each in (wanted, own, default_device(), *local_devices()) if each and is_host(each)]
            device = hosts[0] if hosts else default_device()
        else:
            with restoring(jax.enable_x64), jax.enable_x64(True):
                array = jax.dlpack.from_dlpack(x, copy=copy)
            device = local_device(array.device)
    except AutotapeError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        reraise_from_handler(error)
        raise InterchangeError(f"from_dlpack: the {type(x).__name__} cannot be shared: {error}") from error
    buffer = Buffer(array)
    if not copy:
        buffer.pin()
    return computed(array_type(array.shape, as_dtype(array.dtype, "from_dlpack"), device), buffer)


def _host_view(x: Any) -> NDArray[Any]:
    if isinstance(x, np.ndarray):
        if not x.dtype.isnative:
            raise BufferError("its byte order is not this machine's. Use at.asarray.")
        return x.view(np.ndarray)
    try:
        capsule = x.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = x.__dlpack__()
    header = capsules.header_of(capsule)
    if header is None:
        raise BufferError("its __dlpack__ gave no capsule of version 0 or 1.")
    is_bfloat16 = (header.code, header.bits) == (capsules.BFLOAT, 16)
    if is_bfloat16:
        header.code = capsules.UNSIGNED
    array = np.from_dlpack(capsules.Offer(capsule, header))
    return array.view(bfloat16) if is_bfloat16 else array


def export(
    self: Handle,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule on the tensor's memory, which the consumer must not write to. No derivative flows through it."""
    array = pinned_array(exported(self), value_of(self).type.device, "__dlpack__")
    warn_if_differentiated(self, "another library's array")
    if not isinstance(array, np.ndarray):
        with restoring(jax.enable_x64), jax.enable_x64(True):
            return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
    if stream not in (None, -1) or tuple(dl_device or _CPU) != _CPU:
        raise InterchangeError("__dlpack__: the tensor is in host memory, which has no stream. Use to_device first.")
    is_versioned = max_version is not None and max_version[0] >= 1
    # TensorFlow and jax, which ask for the old protocol, need compact and aligned data. PyTorch cannot step backwards.
    is_compact = array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0
    can_share = is_compact or (is_versioned and min(array.strides, default=0) >= 0 and array.flags.aligned)
    if copy is False and not can_share:
        raise InterchangeError("__dlpack__: this consumer cannot take the data as it is laid out. Leave copy out.")
    if is_copied := bool(copy or not can_share):
        array = aligned_copy(array)
    # The old protocol cannot say that memory is read-only, and NumPy will not leave that unsaid.
    capsule = _as_numpy_dtype(array, read_only=is_versioned and not copy).__dlpack__(max_version=max_version)
    if is_copied:
        capsules.mark_as_copied(capsule)
    if array.dtype == bfloat16 and (header := capsules.header_of(capsule)) is not None:
        header.code = capsules.BFLOAT
    return capsule


def device_of(self: Handle, /) -> tuple[int, int]:
    """DLPack's type and number for the device."""
    device = value_of(self).type.device
    if is_host(device):
        return _CPU
    array = pinned_array(value_of(self).force(), device, "__dlpack_device__")
    return _CPU if isinstance(array, np.ndarray) else array.__dlpack_device__()


def _as_numpy_dtype(array: NDArray[Any], read_only: bool) -> NDArray[Any]:
    """A view that keeps `array` alive, with bfloat16 passed off as uint16."""
    array = array.view(np.uint16) if array.dtype == bfloat16 else array
    interface = {**array.__array_interface__, "data": (array.ctypes.data, read_only)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
