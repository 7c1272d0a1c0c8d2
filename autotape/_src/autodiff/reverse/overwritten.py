"""Letting a tape forget the earlier states of an array whose items are assigned, so that the writes need no copies."""

from autotape._src.ir import Step
from tape_ops.arrays import indexing, slicing


class Overwritten:
    """It follows the steps of one tape. The rules of slices and writes look only at the shape of their array."""

    def __init__(self) -> None:
        self._steps_seen = 0
        self._unread: set[int] = set()  # the slots of the results of writes whose entries no rule will read

    def is_needed(self, steps: list[Step], slot: int) -> bool:
        for step in steps[self._steps_seen :]:
            op = step.signature.op
            takes_part = op.writes is not None or op is slicing.slice or op is indexing.gather
            self._unread.difference_update(step.operands[takes_part:])
            if op.writes is not None:
                self._unread.add(step.slot)
        self._steps_seen = len(steps)
        return slot not in self._unread
