"""Where each value is on a tape, and which value is in each slot."""

import itertools
import weakref
from typing import Any

from autotape._src.base.collector import untrack
from autotape._src.execute import Failure, failed
from autotape._src.record.trace import Value, computed
from tape_ops.kit.errors import TapeError

_ABSENT = -(2**31)
_FORGOTTEN = Failure(TapeError("a derivative rule has read an array that its tape had let go of."), "")
_serials = itertools.count(1)


class TapeSlots:
    """A map from the values that a tape tracks to their slots.

    A dict would be a fifth of the cost of an op. So a result carries its slot on the first tape that records it.
    """

    __slots__ = ("_others", "_serial", "results")

    def __init__(self) -> None:
        self._serial = next(_serials)
        self._others: dict[Value, int] = {}
        self.results: list[Any] = []  # by slot
        untrack(self.results)

    def find(self, operand: Any) -> int:
        """`get` for the core: `_ABSENT` in place of None."""
        if type(operand) is not Value:
            return _ABSENT
        value = operand
        return value.tape_slot if value.tape_serial == self._serial else self._others.get(value, _ABSENT)

    def is_slot(self, found: int) -> bool:
        return found != _ABSENT

    def get(self, operand: Any) -> int | None:
        slot = self.find(operand)
        return None if slot == _ABSENT else slot

    def __contains__(self, operand: Any) -> bool:
        return self.find(operand) != _ABSENT

    def __getitem__(self, value: Value) -> int:
        slot = self.find(value)
        if slot == _ABSENT:
            raise KeyError(value)
        return slot

    def put(self, value: Value, slot: int) -> None:
        if slot >= 0:
            # A signal handler may have recorded later steps first.
            while len(self.results) < slot:
                self.results.append(None)
            if slot == len(self.results):
                self.results.append(value)
            else:
                self.results[slot] = value
        if slot >= 0 and value.tape_serial in (0, self._serial):
            value.tape_slot, value.tape_serial = slot, self._serial
        else:
            self._others[value] = slot

    def items(self) -> list[tuple[Value, int]]:
        watched = [(value, slot) for value, slot in self._others.items() if slot < 0]
        return watched + [(value, slot) for slot, value in enumerate(self.results) if value is not None]

    def forget(self, reference: "weakref.ref[Value]") -> None:
        """Put a value with no data in the place of this result, unless something else holds it."""
        value = reference()
        if value is None or value not in self:
            return
        slot, stand_in = self[value], computed(value.type, failed(_FORGOTTEN))
        try:
            self._others.pop(value, None)
            self.results[slot] = value = None
        finally:
            self.put(reference() or stand_in, slot)
