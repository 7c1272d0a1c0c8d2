"""Writing to a part of a NumPy array where it lies, if nothing else will read the array."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from autotape._src.execute import memory
from autotape._src.execute.buffers import ALIGNMENT, Buffer
from autotape._src.execute.evaluator import Kernels, Listing
from autotape._src.execute.kernels import HostKernels
from autotape._src.ir.program import Step
from tape_ops.arrays.values import assign


class Memory(np.ndarray[Any, Any]):
    """Bytes that a run may write to again. As a subclass, it is the base of its arrays but not of their views."""

    offset: int
    arrays: list[weakref.ref[Any]]


class _Write(NamedTuple):
    """It can be made twice, so a run that is interrupted in the middle of it loses nothing."""

    step: Step
    target: Any
    key: Any
    part: Any


class WritingKernels(HostKernels):
    """For a program that writes to large arrays."""

    def __init__(self, writes: set[Step], spent: set[Step], begun: _Write | None = None) -> None:
        self._writes = writes
        self._spent = spent  # the writes whose first operand is not needed afterwards
        # A view of what is about to be overwritten would force a copy of the whole, so the part is copied instead.
        self._overwritten = {step.first for step in spent}
        self._begun = begun

    def for_run(self, is_aside: bool) -> Kernels:
        if not is_aside:
            return WritingKernels(self._writes, self._spent)
        begun = self._begun
        return WritingKernels(self._writes, set(), begun and begun._replace(target=begun.target.copy()))

    def store(self, result: Any) -> Buffer:
        return Buffer(result, True) if type(result.base) is Memory else HostKernels.store(self, result)

    def run(self, step: Step, slots: list[Any]) -> Any:
        if step not in self._writes:
            self._begun = None
            result = HostKernels.run(self, step, slots)
            is_view = step.first in self._overwritten and step.signature.op.name == "slice"
            return result.copy() if is_view else result
        if self._begun is None or self._begun.step is not step:
            self._begun = None
            signature = step.signature
            assert signature.op.writes is not None
            target = _claimed(slots, step.first) if step in self._spent else None
            if target is None:
                memory.require(signature.result.nbytes, signature.op.name)
                target = _copied(slots[step.first], signature.result.dtype)
            others = [np.asarray(slots[step.operand(at)], signature.casts[at]) for at in range(1, step.arity)]
            self._begun = _Write(step, target, *signature.op.writes(target, *others, **signature.attrs))
        _, target, key, part = self._begun
        target[key] = part
        return target


def writing_kernels(listing: Listing) -> Kernels:
    writes = {step.first: step for step in listing.writes}  # of two writes to one value, the last
    for slot in listing.program.outputs:
        writes.pop(slot, None)
    for step in filter(None, listing.steps):
        for position, slot in enumerate(step.operands):
            write = writes.get(slot)
            if write is None or step.slot < write.slot or (step is write and position == 0):
                continue
            # An assignment keeps its old value only if the new one fails, and then nothing has been written.
            if not (step.signature.op is assign and step.operands == (slot, write.slot)):
                del writes[slot]
    return WritingKernels(set(listing.writes), set(writes.values()))


def _copied(array: Any, dtype: np.dtype[Any]) -> Any:
    owner = Memory(array.size * dtype.itemsize + ALIGNMENT, np.uint8)
    owner.offset, owner.arrays = -owner.ctypes.data % ALIGNMENT, []
    copy = _array_on(owner, array.shape, dtype)
    copy[...] = array
    return copy


def _array_on(owner: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    array = np.ndarray(shape, dtype, owner, owner.offset)
    owner.arrays = [*[each for each in owner.arrays if each() is not None], weakref.ref(array)]
    return array


def _claimed(slots: list[Any], slot: int) -> Any:
    """The array in a slot, if nothing else can see its memory: no buffer, no other slot, no view and no XLA run.

    The slot trades its array for a twin. Whatever else uses the memory keeps an earlier array alive.
    """
    owner = slots[slot].base
    if type(owner) is not Memory:
        return None
    slots[slot] = twin = _array_on(owner, slots[slot].shape, slots[slot].dtype)
    return twin if all([each() is None or each() is twin for each in owner.arrays]) else None
