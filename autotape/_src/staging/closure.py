"""A staged function: a program, with what it captured and the nest that it returned."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any

from autotape._src.base import Tree
from autotape._src.base.collector import untrack
from autotape._src.ir import ArrayType, body_of, call_of
from autotape._src.ir.program import Body
from autotape._src.ir.signatures import Signature
from autotape._src.record import Value, wrap
from autotape._src.record.state import State
from autotape._src.record.trace import Holder

_NEGLIGIBLE_STEPS = 16


class Computed(Enum):
    """What the function returned in the place of an output."""

    VALUE = auto()
    HANDLE = auto()


class Parameter:
    """Among the sources of a closure, an input that is given anew for each call."""

    __slots__ = ("position", "type")

    def __init__(self, position: int, value_type: ArrayType) -> None:
        self.position = position
        self.type = value_type
        untrack(self)  # a long backward pass has one for each value on its tape


class Closure:
    """What `stage` gives. It owns the values that the function captured, and reads its variables at each call.

    The program's outputs are the values and handles in the result, and then the new values of the `assigned`.
    """

    __slots__ = ("_places", "_signature", "assigned", "leaves", "program", "sources", "tree")

    def __init__(self, program: Body, sources: list[Any], assigned: list[Any], leaves: list[Any], tree: Tree) -> None:
        self.program = program
        self.sources = sources  # for each input: a Parameter, or the value, variable or Python scalar that was used
        self.assigned = assigned
        self.leaves = leaves  # of the result, with a `Computed` in place of each output
        self.tree = tree
        # Stateful steps are replayed one by one, so that the trace sees them.
        self._signature: Signature | None = None
        self._places: list[int] | None = None
        # The call gives each computed output once. `_places` finds an output among those, or among the arguments.
        computed = {
            slot: place for place, slot in enumerate(dict.fromkeys([slot for slot in program.outputs if slot >= 0]))
        }
        if computed and not program.is_stateful:
            core = program
            if len(computed) < len(program.outputs):
                core = body_of(program.with_outputs(tuple(computed)), program.input_types)
                self._places = [slot if slot < 0 else computed[slot] for slot in program.outputs]
            self._signature = call_of(core)

    def arguments(self, state: State, given: Sequence[Any] = ()) -> list[Any]:
        """The inputs of the program, given its parameters."""
        arguments = self.sources[:]
        for index in range(len(arguments)):
            source = arguments[index]
            if type(source) is Parameter:
                parameter = source
                arguments[index] = given[parameter.position]
            elif isinstance(source, Holder):
                arguments[index] = state.read(source)
        return arguments

    def call(self, state: State, given: Sequence[Any], distinct: bool = False) -> list[Value]:
        """Run it, as one step unless a level has to hear of each op. Gives the outputs that are not assignments.

        Unless `distinct`, an output may be an argument, or another output.
        """
        program, arguments = self.program, self.arguments(state, given)
        if self._signature is None or state.is_observed() or state.trace.is_stepwise:
            results = state.replay(program, arguments)
            if distinct:
                results = [state.alias(result, True) for result in results]
        else:
            results = state.append(self._signature, arguments)
            if self._places is not None:
                results = [results[place] if place >= 0 else arguments[~place] for place in self._places]
                if distinct:
                    results = [state.alias(result, True) for result in results]
            if len(program.steps) > _NEGLIGIBLE_STEPS:
                state.trace.limit -= len(program.steps)
        return self.commit(state, results) if self.assigned else results

    def commit(self, state: State, outputs: list[Value]) -> list[Value]:
        """Make the assignments, and give the other outputs."""
        count = len(outputs) - len(self.assigned)
        if state.levels or state.snapshots or state.trace.is_staging:
            state.assign(self.assigned, outputs[count:])
        else:
            state.trace.store(self.assigned, outputs[count:])  # the steps that assign are in the program
        return outputs[:count]

    def result(self, outputs: Iterable[Any]) -> Any:
        """The nest that the function returned, with these in place of its values and handles."""
        remaining = iter(outputs)
        return self.tree.unflatten([next(remaining) if type(leaf) is Computed else leaf for leaf in self.leaves])

    def wrapped_result(self, outputs: Iterable[Value]) -> Any:
        """`result`, with tensors in place of the handles."""
        kinds = [leaf for leaf in self.leaves if type(leaf) is Computed]
        return self.result([value if kind is Computed.VALUE else wrap(value) for kind, value in zip(kinds, outputs)])
