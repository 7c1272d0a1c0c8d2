"""A program: a straight line of steps, with no data in it.

Values are named by *slots*. The results of steps have the slots from 0 up, in order, and input number i has slot ~i.
"""

from collections.abc import Sequence
from typing import Any

from autotape._src.base import Cache, Interner
from autotape._src.base.collector import untrack
from autotape._src.ir.signatures import Signature
from autotape._src.ir.types import ArrayType

# Small enough that the running hash never overflows a C integer.
_HASH_MASK = 2**40 - 1
_HASH_FACTOR = 1_000_003
_LARGE_STEP_BYTES = 16 * 2**20


class Step:
    """One op: its signature, the slots of its operands, and the slot of its first result.

    Most ops have one operand or two, so it keeps those as C integers, and only the rest as a tuple.
    """

    __slots__ = ("_operands", "arity", "digest", "first", "rest", "second", "signature", "slot")

    signature: Signature
    arity: int
    first: int  # `operands[0]`, or 0
    second: int  # `operands[1]`, or 0
    rest: tuple[int, ...]
    slot: int
    digest: int  # what it adds to the hash of a program
    _operands: tuple[int, ...] | None

    @property
    def operands(self) -> tuple[int, ...]:
        """The core goes by `operand`, for most steps are never asked for all this."""
        if self._operands is None:
            self._operands = (self.first, self.second, *self.rest)[: self.arity]
            if self.arity:  # the empty tuple is shared
                untrack(self._operands)
        return self._operands

    def operand(self, position: int) -> int:
        if position > 1:
            return self.rest[position - 2]
        return self.second if position else self.first

    @property
    def results(self) -> range:
        return range(self.slot, self.slot + self.signature.result_count)

    def does(self, signature: Signature, first: int, second: int, rest: tuple[int, ...]) -> bool:
        if self.signature is not signature or self.first != first or self.second != second:
            return False
        return self.rest is rest or self.rest == rest

    def stays(self, moved: list[int]) -> bool:
        for position in range(self.arity):
            operand = self.operand(position)
            place = moved[operand]
            if place != operand:
                return False
        return True


def _step(slot: int, signature: Signature, first: int, second: int, rest: tuple[int, ...]) -> Step:
    step = Step.__new__(Step)
    step.signature, step.first, step.second, step.rest, step.slot = signature, first, second, rest, slot
    step.arity, step._operands = len(signature.operands), None
    digest = _mixed(_mixed(signature.serial, first), second)
    for operand in rest:
        digest = _mixed(digest, operand)
    step.digest = digest
    if rest:
        untrack(rest)
    if not signature.has_python_rule:  # the user's closure may hold the tape
        untrack(step)
    return step


def _mixed(digest: int, number: int) -> int:
    return (digest * _HASH_FACTOR + number) & _HASH_MASK


class Program:
    """Steps, and the slots that are wanted of them. Get one from a `Builder`. It is immutable.

    Programs are equal if they do the same steps. Their hash was worked out as the steps were added.
    """

    __slots__ = ("__weakref__", "fingerprint", "input_count", "outputs", "slot_count", "steps")

    steps: tuple[Step, ...]
    input_count: int
    outputs: tuple[int, ...]
    fingerprint: int
    slot_count: int  # of the results of its steps

    def with_outputs(self, outputs: Sequence[int]) -> "Program":
        return _program(self.steps, self.input_count, tuple(outputs), self.fingerprint)

    def new_slots(self, inputs: Sequence[Any]) -> list[Any]:
        """A list that can be indexed by any slot, with `inputs` in their places at its far end."""
        slots = [None] * self.slot_count
        slots.extend(inputs[::-1])
        return slots

    def filled(self, item: Any) -> list[Any]:
        """A list that can be indexed by any slot, with `item` in every place."""
        return [item] * (self.slot_count + self.input_count)

    def slot_types(self) -> list[Any]:
        """The type in each slot. That of an input is known from the steps that read it, and is None if none does."""
        types = self.filled(None)
        for step in self.steps:
            for position in range(step.arity):
                if step.operand(position) < 0:
                    types[step.operand(position)] = step.signature.operands[position]
            for position in range(step.signature.result_count):
                types[step.slot + position] = step.signature.results[position]
        return types

    def overhead(self) -> int:
        """Its length, or 0 if its steps are so large that preparing it costs nothing beside running it."""
        nbytes = 0.0
        for step in self.steps:
            step_bytes = step.signature.nbytes
            nbytes += step_bytes
        return 0 if nbytes > _LARGE_STEP_BYTES * len(self.steps) else len(self.steps)

    def __hash__(self) -> int:
        return self.fingerprint

    def __eq__(self, given: object) -> bool:
        return isinstance(given, Program) and self._is_like(given)

    def _is_like(self, other: "Program") -> bool:
        if self.fingerprint != other.fingerprint or self.input_count != other.input_count:
            return False
        if len(self.steps) != len(other.steps):
            return False
        for index in range(0 if self.steps is other.steps else len(self.steps)):
            own, theirs = self.steps[index], other.steps[index]
            if own is not theirs and not own.does(theirs.signature, theirs.first, theirs.second, theirs.rest):
                return False
        return self.outputs == other.outputs


def _program(steps: tuple[Step, ...], inputs: int, outputs: tuple[int, ...], fingerprint: int) -> Program:
    program = Program.__new__(Program)
    program.steps, program.input_count, program.outputs, program.fingerprint = steps, inputs, outputs, fingerprint
    program.slot_count = 0
    if steps:
        last = steps[-1]
        program.slot_count = last.slot + last.signature.result_count
    return program


class Body(Program):
    """A program that a step can hold, with the types of its inputs. Get one from `body_of`."""

    __slots__ = ("calls_python", "input_types", "is_stateful", "listing", "output_types")

    def __init__(self, program: Program, input_types: tuple[ArrayType, ...]) -> None:
        self.steps, self.outputs, self.fingerprint = program.steps, program.outputs, program.fingerprint
        self.input_count, self.slot_count = len(input_types), program.slot_count
        types = self.slot_types()
        self.input_types = input_types
        self.output_types: list[ArrayType] = [input_types[~slot] if slot < 0 else types[slot] for slot in self.outputs]
        self.is_stateful = any([step.signature.op.stateful for step in self.steps])
        self.calls_python = any([step.signature.calls_python for step in self.steps])
        self.listing: Any = None  # the evaluator's, made on first use

    # Equal bodies are the same object, and a signature's key compares them so.
    def __hash__(self) -> int:
        return self.fingerprint

    def __eq__(self, given: object) -> bool:
        return self is given


_bodies = Interner(capacity=200)


def body_of(program: Program, input_types: Sequence[ArrayType]) -> Body:
    types = tuple(input_types)
    return _bodies.intern((program, types), lambda: Body(program, types))


class Precedent(Cache):
    """The steps of the latest program of some kind. A builder reuses them for as long as it is asked for the same.

    A program that repeats then allocates no steps, and is compared with its earlier self by identity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps: tuple[Step, ...] = ()

    def clear(self) -> None:
        self.steps = ()


class Builder:
    """A program in the making, with whatever its maker wants to remember of each input.

    A signal handler may add to it in the middle of an addition. Python runs handlers, and switches threads, only at
    calls and loops, so each change here is made with neither in between.
    """

    __slots__ = ("__weakref__", "_expected", "fingerprint", "inputs", "slot_count", "steps")

    def __init__(self, input_count: int = 0, expected: tuple[Step, ...] = ()) -> None:
        self._expected = expected
        self.steps: list[Step] = []
        self.inputs: list[Any] = [None] * input_count
        self.slot_count = 0
        self.fingerprint = 0

    def add_input(self, source: Any) -> int:
        inputs = self.inputs
        inputs.append(source)
        count = len(inputs)
        while inputs[count - 1] is not source:
            count -= 1
        return -count

    def expected(self) -> Step | None:
        """The step that came next in the precedent."""
        index, expected = len(self.steps), self._expected
        return expected[index] if index < len(expected) else None

    def add_at(self, slot: int, signature: Signature, first: int, second: int, rest: tuple[int, ...]) -> bool:
        """Add a step, unless `slot` has been taken since it was read from `slot_count`."""
        step = self.expected()
        if step is not None:
            if step.slot == slot and step.does(signature, first, second, rest):
                return self._append(step)
            self._expected = ()
        return self._append(_step(slot, signature, first, second, rest))

    def _append(self, step: Step) -> bool:
        # Not by `_mixed`'s factor alone, or steps could trade parts of their digests.
        fingerprint = _mixed(self.fingerprint ^ (self.fingerprint >> 20), step.digest)
        if self.slot_count != step.slot:
            return False
        self.slot_count, self.fingerprint = step.slot + step.signature.result_count, fingerprint
        self.steps.append(step)
        return True

    def add(self, signature: Signature, operands: tuple[int, ...]) -> int:
        """Add a step, and give the slot of its first result."""
        first, second = operands[0] if operands else 0, operands[1] if len(operands) > 1 else 0
        return self.add_split(signature, first, second, operands[2:])

    def add_split(self, signature: Signature, first: int, second: int, rest: tuple[int, ...]) -> int:
        slot = self.slot_count
        while not self.add_at(slot, signature, first, second, rest):
            slot = self.slot_count
        return slot

    def copy(self, step: Step, moved: list[int]) -> None:
        """Add a step of another program. `moved` maps that program's slots to ours, and learns of the results."""
        slot = step.slot
        if not (step.stays(moved) and self._append(step)):
            first, second = moved[step.first] if step.arity else 0, moved[step.second] if step.arity > 1 else 0
            rest = tuple([moved[operand] for operand in step.rest]) if step.rest else ()
            slot = self.add_split(step.signature, first, second, rest)
        for position in range(step.signature.result_count):
            moved[step.slot + position] = slot + position

    def finish(self, outputs: Sequence[int]) -> Program:
        return _program(tuple(self.steps), len(self.inputs), tuple(outputs), self.fingerprint)


def same_inputs(program: Program) -> list[int]:
    """A map for `Builder.copy` that keeps each input in its slot."""
    return program.new_slots(range(-1, ~program.input_count, -1))
