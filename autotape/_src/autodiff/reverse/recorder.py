"""The level behind a gradient tape. It writes down which op made which value, and knows no calculus."""

import weakref
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from autotape._src.autodiff.diagnostics.clues import Clues
from autotape._src.autodiff.reverse.overwritten import Overwritten
from autotape._src.autodiff.reverse.sweep import Request, Target, gradients
from autotape._src.autodiff.reverse.tape_slots import TapeSlots
from autotape._src.execute import is_large_write
from autotape._src.ir import Precedent
from autotape._src.ir.program import Builder, Program
from autotape._src.ir.signatures import Signature
from autotape._src.record import State, Variable, value_of
from autotape._src.record.state import Level
from autotape._src.record.trace import Value

_precedent = Precedent()


class Recorder(Level):
    """It builds a program whose inputs are the watched values and the constants, and it holds every value in that."""

    __slots__ = (
        "_just_overwritten",
        "_overwritten",
        "builder",
        "clues",
        "has_python_rule",
        "slots",
        "variables",
        "watch_accessed_variables",
        "watched",
    )

    def __init__(self, owner: object, watch_accessed_variables: bool = False) -> None:
        Level.__init__(self, owner)
        self.watch_accessed_variables = watch_accessed_variables
        self.variables: dict[Variable, list[int]] = {}  # the slots of the values that were read from each
        self.release()

    def release(self) -> None:
        self.builder = Builder(0, _precedent.steps)
        self.slots = TapeSlots()
        self.watched: set[int] = set()
        self.variables = {variable: [] for variable in self.variables}
        self.has_python_rule = False
        self.clues = Clues()
        self._overwritten: Overwritten | None = None
        self._just_overwritten: Any = None  # a weak reference. Its tensor lets go of it only after the write

    def copy(self, owner: object, memo: dict[int, Any]) -> "Recorder":
        """For a deep copy of its tape. Values never change, so the two share them."""
        twin = Recorder(owner, self.watch_accessed_variables)
        twin.builder.inputs = self.builder.inputs[:]
        for step in self.builder.steps:
            twin.builder.add(step.signature, step.operands)
        for value, slot in self.slots.items():
            twin.slots.put(value, slot)
        twin.watched, twin.variables = set(self.watched), deepcopy(self.variables, memo)
        twin.pauses, twin.has_python_rule = self.pauses, self.has_python_rule
        return twin

    def watch(self, value: Value) -> int:
        slot = self.slots.get(value)
        if slot is None:
            slot = self.builder.add_input(value)
            self.slots.put(value, slot)
        self.watched.add(slot)
        return slot

    def read_variable(self, variable: Any, value: Value) -> None:
        if not self.slots.is_slot(self.slots.find(value)) and self.follows(variable):
            self.variables.setdefault(variable, []).append(self.watch(value))

    def follows(self, variable: Any) -> bool:
        if self.pauses:
            return False
        is_automatic = self.watch_accessed_variables and variable.trainable and value_of(variable).type.is_inexact
        return is_automatic or variable in self.variables

    def tracks(self, value: Value) -> bool:
        return not self.pauses and value in self.slots

    def is_source(self, value: Value) -> bool:
        return self.slots.get(value) in self.watched

    def record(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        if self._just_overwritten is not None:
            self._forget_overwritten()
        slots, arity = self.slots, len(operands)
        first = slots.find(operands[0] if arity else None)
        second = slots.find(operands[1] if arity > 1 else None)
        if self.pauses or not (slots.is_slot(first) or slots.is_slot(second) or self._tracks_rest(operands)):
            self.record_cut(signature, operands, results)
            return
        self.has_python_rule = self.has_python_rule or signature.has_python_rule
        first_slot = self._or_constant(first, operands[0])
        second_slot = self._or_constant(second, operands[1]) if arity > 1 else 0
        rest = self._slots_for(operands[2:]) if arity > 2 else ()
        slot = self.builder.add_split(signature, first_slot, second_slot, rest)
        for position in range(len(results)):
            slots.put(results[position], slot + position)
        if rest and first_slot >= 0 and is_large_write(signature):
            self._just_overwritten = weakref.ref(operands[0])

    def _forget_overwritten(self) -> None:
        reference, self._just_overwritten = self._just_overwritten, None
        self._overwritten = self._overwritten or Overwritten()
        slot = self.slots.get(reference())
        if slot is not None and slot not in self.watched and not self._overwritten.is_needed(self.builder.steps, slot):
            self.slots.forget(reference)

    def _slots_for(self, operands: list[Any]) -> tuple[int, ...]:
        return tuple([self._or_constant(self.slots.find(operand), operand) for operand in operands])

    def _tracks_rest(self, operands: list[Any]) -> bool:
        for index in range(2, len(operands)):  # noqa: SIM110  # it is compiled
            if operands[index] in self.slots:
                return True
        return False

    def _or_constant(self, found: int, operand: Any) -> int:
        return found if self.slots.is_slot(found) else self.builder.add_input(operand)

    def record_cut(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        self.clues.note_unrecorded(self.slots, self.pauses != 0, signature, operands, results)

    def export(self, handle: Any) -> None:
        if self._just_overwritten is not None:
            self._forget_overwritten()
        self.clues.note_export(self.slots, value_of(handle))

    def contents(self) -> tuple[Program, list[Any]]:
        """The program so far, and the value in each of its slots."""
        program = self.builder.finish(())
        values = self.slots.results[: program.slot_count]
        values.extend([None] * (program.slot_count - len(values)))  # Ctrl-C may have come in the middle of a step
        values.extend(self.builder.inputs[: program.input_count][::-1])
        return program, values

    def slots_of(self, source: Value | Variable) -> tuple[int, ...]:
        if not isinstance(source, Value):
            return tuple(self.variables.get(source, ()))
        return (self.slots[source],) if source in self.slots else ()

    def gradients(
        self, state: State, targets: Sequence[Value], seeds: Sequence[Value | None], sources: Sequence[tuple[int, ...]]
    ) -> list[Value | None]:
        """One for each source, which is given by its slots. A seed of None stands for ones."""
        aims, given = [], []
        for target, seed in zip(targets, seeds):
            if target in self.slots and target.type.is_inexact:
                aims.append(Target(self.slots[target], target.type, seed is not None))
                if seed is not None:
                    given.append(seed)
        program, values = self.contents()
        _precedent.steps = () if self.has_python_rule else program.steps
        return gradients(state, Request(program, tuple(aims), tuple(sources), self.has_python_rule), values, given)
