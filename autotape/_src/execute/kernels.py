"""The evaluator's kernels for local devices: NumPy on the host, and an executable for each op elsewhere."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape._src.base import ignoring
from autotape._src.execute import memory, notices
from autotape._src.execute.buffers import Buffer, plain_buffer
from autotape._src.execute.casts import Kernel, computing_dtypes, converted, pack, with_casts
from autotape._src.execute.evaluator import LARGE_STEP_BYTES, Kernels
from autotape._src.execute.foreign import ForeignDriver
from autotape._src.execute.stand_ins import with_stand_in
from autotape._src.execute.xla.executable import single_step
from autotape._src.execute.xla.placement import Placement
from autotape._src.ir import Device, Driver, Signature, driver_of, is_host
from autotape._src.ir.program import Step
from autotape._src.ir.types import ArrayType
from tape_ops.arrays.values import literal
from tape_ops.kit.families import Namesake

# An array that so many traces have read will be read again.
_USES_OF_WEIGHTS = 3
_ndarray, _generic = np.ndarray, np.generic  # the compiled core holds them in C variables


class DeviceKernels(Kernels):
    """For a local device. They keep each step's kernel in its signature."""

    __slots__ = ()

    def load(self, buffer: Buffer) -> Any:
        buffer.donatable = False  # a skipped assignment gives its array to a second buffer
        return buffer.array

    def load_scalar(self, scalar: Any, value_type: ArrayType) -> Any:
        return pack(scalar, value_type.dtype)

    def run(self, step: Step, slots: list[Any]) -> Any:
        signature, arity = step.signature, step.arity
        if signature.kernel is None:
            signature.kernel = _bound_kernel(signature)
        if arity == 2:
            result = signature.kernel(slots[step.first], slots[step.second])
        elif arity == 1:
            result = signature.kernel(slots[step.first])
        elif arity == 3:
            result = signature.kernel(slots[step.first], slots[step.second], slots[step.operand(2)])
        else:
            result = signature.kernel(*[slots[step.operand(position)] for position in range(arity)])
        # NumPy may have computed in a wider dtype.
        if signature.multiple_results or result.dtype is signature.result.dtype:
            return result
        return converted(result, signature.result.dtype)

    def store(self, result: Any) -> Buffer:
        # A view would keep all of its base alive, and that base may be an XLA buffer that is donated later.
        is_view = result.base is not None if type(result) is _ndarray else isinstance(result, _generic)
        return plain_buffer(np.array(result, order="C") if is_view else result, True)


class HostKernels(DeviceKernels):
    """They work on NumPy arrays."""

    __slots__ = ()

    def load(self, buffer: Buffer) -> Any:
        buffer.wait()
        if buffer.uses == _USES_OF_WEIGHTS:
            buffer.align_if_half()
        return buffer.view() if buffer.failure is None else None


class _AcceleratorKernels(DeviceKernels):
    """They work on jax arrays."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def load(self, buffer: Buffer) -> Any:
        # Out of memory, the step that reads it fails too, and that has a value to hold the error.
        with ignoring(jax.errors.JaxRuntimeError):
            buffer.uploaded(self._driver)
        return DeviceKernels.load(self, buffer)


_ON_HOST = HostKernels()


def kernels_for(device: Device) -> Kernels:
    driver = driver_of(device)
    if isinstance(driver, ForeignDriver):
        return driver.kernels
    return _ON_HOST if driver.is_host else _AcceleratorKernels(driver)


def _bound_kernel(signature: Signature) -> Kernel:
    op, on_host = signature.op, is_host(signature.device)
    if not (on_host and op.kernel):
        kernel = _on_xla(signature, on_host)
    elif op is literal:
        kernel = itertools.repeat(_in_numpy(signature)()).__next__
    elif signature.nbytes >= LARGE_STEP_BYTES // 2:
        memory.keep_freed_blocks()
        kernel = with_stand_in(signature, _in_numpy(signature))
    else:
        kernel = _in_numpy(signature)
    nbytes = sum([result.nbytes for result in signature.results])
    # This check is plain Python, so Ctrl-C gets a turn before each large step of the compiled loop.
    if on_host and signature.nbytes >= LARGE_STEP_BYTES:
        kernel = _preceded_by(functools.partial(_require_memory, nbytes, op.name), kernel)
    return kernel


def _in_numpy(signature: Signature) -> Kernel:
    op = signature.op
    assert op.kernel is not None
    kernel = None
    if op.shortcut is not None:
        shapes = [operand.shape for operand in signature.operands]
        kernel = op.shortcut(computing_dtypes(signature, op.widens_halves)[0], *shapes, **signature.attrs)
    if kernel is None and isinstance(op.kernel, Namesake):
        kernel = getattr(np, op.kernel.name)
    elif kernel is None:
        kernel = functools.partial(op.kernel, np, **signature.attrs)
    given = [operand.dtype for operand in signature.operands]
    if op.multiple_results or not given == list(signature.casts) == computing_dtypes(signature, op.widens_halves):
        kernel = with_casts(signature, kernel, op.widens_halves)
    if op.check is not None and op.check.summary is not None:
        kernel = _preceded_by(functools.partial(_check, op.check, signature.attrs), kernel)
    return kernel


def _on_xla(signature: Signature, on_host: bool) -> Kernel:
    executable, has_several = single_step(signature, Placement(signature.device)), signature.multiple_results

    def kernel(*arrays: Any) -> Any:
        results = executable.apply(arrays)
        results = list(map(np.asarray, results)) if on_host else results
        return results if has_several else results[0]

    return kernel


def _preceded_by(guard: Callable[..., None], kernel: Kernel) -> Kernel:
    def guarded(*arrays: Any) -> Any:
        guard(arrays)
        return kernel(*arrays)

    return guarded


def _require_memory(nbytes: int, op: str, arrays: Sequence[Any]) -> None:
    memory.require(nbytes, op)


def _check(check: Any, attrs: dict[str, Any], arrays: Sequence[Any]) -> None:
    summary = check.summary(np, *map(np.asarray, arrays))
    notices.note(check, summary, attrs)
    if check.fails(summary, **attrs):
        raise check.error(summary, **attrs)
