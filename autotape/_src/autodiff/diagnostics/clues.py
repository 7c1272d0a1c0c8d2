"""What a tape notes about the ops that it does not record, so that it can explain a missing gradient."""

import weakref
from typing import Any, NamedTuple

from autotape._src.autodiff.reverse.tape_slots import TapeSlots
from autotape._src.base.caches import WeakMap
from autotape._src.ir.signatures import Signature
from autotape._src.record.trace import Value
from tape_ops.arrays import values

_MOST_CUTS_PER_VALUE = 8
_MOST_EXPORTS = 1000


class Cut(NamedTuple):
    """A place where a tracked value was used without its derivative."""

    cause: str  # "paused", "assignment", or the name of an op that has no derivative
    slot: int


class Clues:
    __slots__ = ("behind", "exported", "used_untracked")

    def __init__(self) -> None:
        self.behind = WeakMap()  # for a value, the cuts that it stems from
        self.used_untracked = WeakMap()  # for a value, whether the tape was paused at the time
        self.exported: list[weakref.ref[Value] | int] = []  # what left for NumPy or Python; a slot if it was tracked

    def note_unrecorded(
        self, slots: TapeSlots, paused: bool, signature: Signature, operands: list[Any], results: list[Value]
    ) -> None:
        cuts: list[Cut] = []
        for operand in operands:
            if type(operand) is not Value:
                continue
            if operand in slots:
                cuts.append(Cut(_cause(signature, paused), slots[operand]))
            else:
                self.used_untracked.put(operand, paused)
                cuts += self.behind.get(operand) or ()
        if cuts:
            for result in results:
                self.behind.put(result, tuple(dict.fromkeys(cuts))[:_MOST_CUTS_PER_VALUE])

    def note_export(self, slots: TapeSlots, value: Value) -> None:
        if len(self.exported) < _MOST_EXPORTS:
            self.exported.append(slots[value] if value in slots else weakref.ref(value))


def _cause(signature: Signature, paused: bool) -> str:
    # `assign_add` tells of its sum as a cut, and an optimizer passes its gradients through `together`.
    if signature.op in (values.assign, values.together) or (signature.differentiable and not paused):
        return "assignment"
    return "paused" if paused else signature.op.name
