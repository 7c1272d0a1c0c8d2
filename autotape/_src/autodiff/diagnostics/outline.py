"""The structure of a tape without its data. It is what a spent tape keeps, to explain and draw itself."""

import weakref
from collections.abc import Iterable

from autotape._src.autodiff.diagnostics.clues import Cut
from autotape._src.autodiff.reverse.recorder import Recorder
from autotape._src.ir import Builder, Program, Signature, downstream, upstream
from autotape._src.record import Handle, Value, Variable, earlier_values, value_of


class Outline:
    def __init__(self, recorder: Recorder, only: Iterable[Value] | None = None) -> None:
        """It recognises every value on the tape, or `only` some, which is quicker to set up."""
        slots, clues = recorder.slots, recorder.clues
        self.program = recorder.builder.finish(())
        if recorder.has_python_rule:
            self.program = _without_rules(self.program)
        self.variables, self.watched, self.clues = recorder.variables, recorder.watched, clues
        self.watches_accessed_variables = recorder.watch_accessed_variables
        self.is_complete = only is None
        known = slots.items() if only is None else [(value, slots[value]) for value in only if value in slots]
        self.slots = {weakref.ref(value): slot for value, slot in known}
        self.cuts_behind: dict[int, tuple[Cut, ...]] = {}  # by slot
        self.constants: set[weakref.ref[Value]] = set()
        if only is None:
            inputs = [(each, ~index) for index, each in enumerate(recorder.builder.inputs) if type(each) is Value]
            self.constants = {weakref.ref(value) for value, slot in inputs if slot not in self.watched}
            self.cuts_behind = {
                slot: cuts for value, slot in (*slots.items(), *inputs) if (cuts := clues.behind.get(value))
            }

    def slots_of(self, handle: Handle) -> list[int]:
        if isinstance(handle, Variable):
            return self.variables.get(handle, [])
        earlier = [
            slot for each in earlier_values(handle) if (slot := self.slots.get(weakref.ref(each))) in self.watched
        ]
        slots = [self.slots.get(weakref.ref(value_of(handle))), *earlier]
        return [slot for slot in slots if slot is not None]

    def downstream(self, slots: Iterable[int]) -> set[int]:
        return self._flagged(downstream(self.program, slots))

    def upstream(self, slots: Iterable[int]) -> set[int]:
        return self._flagged(upstream(self.program, slots))

    def _flagged(self, flags: list[bool]) -> set[int]:
        return {slot for slot in range(-self.program.input_count, self.program.slot_count) if flags[slot]}


def _without_rules(program: Program) -> Program:
    """A Python rule keeps alive what it closes over, so only its name is kept."""
    builder = Builder(program.input_count)
    for step in program.steps:
        own = step.signature
        if own.has_python_rule:
            own = Signature(own.op, {"rule": str(own.attrs["rule"])}, own.operands, own.casts, own.results, own.device)
        builder.add(own, step.operands)
    return builder.finish(())
