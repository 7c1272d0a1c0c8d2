"""One call of a function, kept so that vectors can be sent through it any number of times."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from autotape._src.autodiff.forward.tangents import push
from autotape._src.autodiff.linearize import Function
from autotape._src.autodiff.reverse.jacobians import CHUNK_BYTES
from autotape._src.autodiff.reverse.recorder import Recorder
from autotape._src.autodiff.reverse.sweep import Request, Target, gradients
from autotape._src.autodiff.rules import Vector, dense_or_none, may_stage_rules
from autotape._src.autodiff.transforms import Primals, TensorNest
from autotape._src.base import RepeatFilter
from autotape._src.ir import Program, Step, body_of, inline_calls, merge_common_steps, upstream, writes_any
from autotape._src.record import Value, asarray, local, value_of
from autotape._src.staging import CLOSURE_WEIGHT, Closure, known_closures, stage
from tape_ops.kit.errors import TracingError

# (recording, vectors, *details) -> a list of values, with None for an absent one. It reads no data but those.
Derivation: TypeAlias = Callable[..., Sequence[Value | None]]

_repeats = RepeatFilter()


@dataclasses.dataclass(frozen=True, slots=True)
class Recording:
    """A tape's program with the value in each slot, and the slots of the function's arguments and results."""

    program: Program
    values: list[Any]
    sources: tuple[int, ...]
    targets: tuple[int | None, ...]  # None for a result that no derivative reaches
    has_python_rule: bool

    def live_steps(self) -> list[Step]:
        """Those that lead to a result."""
        needed = upstream(self.program, [slot for slot in self.targets if slot is not None])
        return [step for step in self.program.steps if writes_any(step, needed)]

    def primals(self, step: Step) -> list[Any]:
        """The operands of a step and then its results, as rules take them."""
        return [self.values[slot] for slot in (*step.operands, *step.results)]

    def chunk(self) -> int:
        """How many vectors may go through in one batch. Constants, such as weights, have no part in one."""
        varying = [self.values[slot] for slot in (*self.sources, *range(self.program.slot_count))]
        return max(1, CHUNK_BYTES // (1 + sum([value.type.nbytes for value in varying])))

    def tangents(
        self, directions: Sequence[Value | None], added: Callable[..., Any] | None = None, everywhere: bool = False
    ) -> list[Any]:
        """The tangent in each slot that leads to a result, or `everywhere`.

        `added(step, of its operands, of its results)` may change the tangents that the rule of a step has given.
        """
        state, tangents = local.state, self.program.filled(None)
        for slot, direction in zip(self.sources, directions):
            tangents[slot] = direction and Vector(direction)
        for step in self.program.steps if everywhere else self.live_steps():
            if any(given := [tangents[slot] for slot in step.operands]):
                pushed = push(state, step.signature, self.primals(step), given, None)
                tangents[step.slot : step.results.stop] = pushed if added is None else added(step, given, pushed)
        return tangents

    def at_targets(self, vectors: list[Any]) -> list[Value | None]:
        """From a vector for each slot, that of each result."""
        return dense_or_none([None if slot is None else vectors[slot] for slot in self.targets])

    def pushed(self, directions: Sequence[Value | None]) -> list[Value | None]:
        """The tangent of each result."""
        return self.at_targets(self.tangents(directions))

    def pulled(self, seeds: Sequence[Value]) -> list[Value | None]:
        """The cotangent of each argument."""
        pairs = [(slot, seed) for slot, seed in zip(self.targets, seeds) if slot is not None]
        targets = tuple([Target(slot, seed.type, True) for slot, seed in pairs])
        request = Request(self.program, targets, tuple([(slot,) for slot in self.sources]), self.has_python_rule)
        return gradients(local.state, request, self.values, [seed for _, seed in pairs])

    def derived(self, derivation: Derivation, vectors: Sequence[Value | None], *details: Hashable) -> list[Any]:
        """What `derivation` gives. For a program that repeats it is staged once, and is then a single step."""
        state, closure = local.state, None
        if may_stage_rules(state):
            closure = self.closure_of(derivation, [each and each.type for each in vectors], *details, at_once=False)
        if closure is None:
            return [each and state.alias(each) for each in derivation(self, vectors, *details)]
        outputs = iter(closure.call(state, self.values + [each for each in vectors if each], True))
        return [leaf and next(outputs) for leaf in closure.leaves]

    def closure_of(self, derivation: Derivation, types: list[Any], *details: Hashable, at_once: bool) -> Closure | None:
        """`derivation` as a function of the values and then of vectors of these types. None if it cannot be kept.

        Unless `at_once`, a long program has to repeat first.
        """
        if self.has_python_rule:
            return None
        state, sources = local.state, [self.values[slot].type for slot in self.sources]
        key = derivation, details, self.program, self.sources, self.targets, state.scope, *sources, *types
        closure = known_closures.get(key)
        at_once = at_once or state.trace.is_staging or state.trace.mode == "compiled"
        if closure is None and (at_once or _repeats.admits(key, len(self.program.steps))):
            closure = self._staged(derivation, types, details)
            length = len(self.program.steps) + (len(closure.program.steps) if closure else 0)
            known_closures.put(key, closure or False, CLOSURE_WEIGHT + length)
        return closure or None

    def _staged(self, derivation: Derivation, vector_types: list[Any], details: Sequence[Hashable]) -> Closure | None:
        def on_parameters(values: list[Value], vectors: list[Value | None]) -> list[Value | None]:
            return list(derivation(dataclasses.replace(self, values=values), vectors, *details))

        types = [each or value.type for each, value in zip(self.program.slot_types(), self.values)]
        try:
            whole = stage(
                "derivative", on_parameters, types, vector_types, reused=True, prune=True, scalar_count=len(types)
            )
        except TracingError:
            return None  # a user's rule reads its operands into NumPy
        # A rule that is run for several vectors works out its slopes each time, which the interpreter would not notice.
        program = body_of(merge_common_steps(inline_calls(whole.program, keep_aliases=True)), whole.program.input_types)
        return Closure(program, whole.sources, whole.assigned, whole.leaves, whole.tree)


def recorded(function: Function, arguments: Sequence[Value], wanted: Sequence[Any]) -> tuple[Recording, list[Any]]:
    """The recording of a function of values, whose sources are the arguments that are `wanted`, and its results."""
    given = [local.state.alias(each) if flag else each for each, flag in zip(arguments, wanted)]
    return _recorded(lambda: function(given), [each for each, flag in zip(given, wanted) if flag])


def recorded_call(f: Callable[[Any], Any], primals: Primals) -> tuple[Recording, TensorNest]:
    """The same for `f` of a nest of the user's."""
    outputs: list[TensorNest] = []

    def function() -> list[Value]:
        outputs.append(primals.call(lambda arguments: TensorNest(f(arguments), asarray)))
        return list(map(value_of, outputs[0].tensors))

    return _recorded(function, list(map(value_of, primals.tensors)))[0], outputs[0]


def _recorded(function: Callable[[], Sequence[Any]], sources: Sequence[Value]) -> tuple[Recording, list[Any]]:
    recorder = Recorder(function)
    slots = tuple(map(recorder.watch, sources))
    with local.state.within(recorder):
        results = list(function())
    targets = tuple([recorder.slots.get(each) if each.type.is_inexact else None for each in results])
    return Recording(*recorder.contents(), slots, targets, recorder.has_python_rule), results
