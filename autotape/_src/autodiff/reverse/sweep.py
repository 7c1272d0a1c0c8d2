"""The backward pass: one sweep over a tape's steps, and the memo of a sweep that repeats."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape._src.autodiff import routing
from autotape._src.autodiff.reverse.masking import selection_of, selections_in
from autotape._src.autodiff.rules import Vector, as_vector, may_stage_rules, run_rule
from autotape._src.base import RepeatFilter
from autotape._src.ir import ArrayType, Device, Signature, array_type, default_device, is_parallel
from autotape._src.ir.program import Program, Step
from autotape._src.record import Scope, Value, local, ops, value_of, wrap
from autotape._src.record.state import State
from autotape._src.staging import CLOSURE_WEIGHT, Closure, known_closures, stage
from tape_ops.kit import dtypes
from tape_ops.kit.derivatives import Need, Selection
from tape_ops.kit.dtypes import BOOL, FLOAT32
from tape_ops.kit.errors import TracingError

# A program for a longer tape would push all others out of the cache.
_LONGEST_KEPT = 70_000
_NOTHING, _VALUE, _MASK = 0, 1, 2  # the members of `Need`
# The details of steps with one operand and with two, made once so that they are compared by identity.
_DETAILS = [[((code % 3, code // 3)[:arity], None) if code else None for code in range(3**arity)] for arity in (1, 2)]

_repeats = RepeatFilter(trusted=30)


class Target(NamedTuple):
    slot: int
    type: ArrayType
    has_seed: bool


class Request(NamedTuple):
    """All that decides which ops a backward pass runs. It holds slots and types, and no data."""

    program: Program
    targets: tuple[Target, ...]
    sources: tuple[tuple[int, ...], ...]  # a variable has a slot for each value that was read from it
    has_python_rule: bool
    sharing: Device | None = None  # see `routing`


def gradients(state: State, request: Request, values: list[Any], seeds: list[Value]) -> list[Value | None]:
    """One gradient for each source. `values` is indexed by slot, and `seeds` are for the targets that have one."""
    if state.scope is not None:
        request = request._replace(sharing=state.scope if is_parallel(state.scope) else None)
        with Scope(None):
            return gradients(state, request, values, seeds)
    closure = _memo_of(state, request)
    if closure is None:
        # A rule may hand back a seed as it is, or one tensor for two sources.
        return [each and state.alias(each) for each in _swept(request, values, seeds)]
    if state.trace.watcher is None:
        outputs = iter(closure.call(state, values + seeds, True))
    else:
        with state.trace.watcher.remembered(state.trace, request, functools.partial(_staged, request)):
            outputs = iter(closure.call(state, values + seeds, True))
    return [leaf and next(outputs) for leaf in closure.leaves]


def _memo_of(state: State, request: Request) -> Closure | None:
    length = len(request.program.steps)
    if request.has_python_rule or length > _LONGEST_KEPT or not may_stage_rules(state):
        return None
    closure = known_closures.get(request)
    if closure is None and (
        state.trace.mode == "compiled" or state.trace.is_staging or _repeats.admits(request, request.program.overhead())
    ):
        try:
            closure = _staged(request)
        except TracingError:
            closure = False  # a user's rule reads its operands into NumPy
        known_closures.put(request, closure, CLOSURE_WEIGHT + 3 * length)
    return closure or None


def _staged(request: Request) -> Closure:
    # A slot that no step reads has no type, and any will do.
    types = [each or array_type((), BOOL, default_device()) for each in request.program.slot_types()]
    seed_types = [target.type for target in request.targets if target.has_seed]
    swept = functools.partial(_swept, request)
    return stage("derivative", swept, types, seed_types, reused=True, prune=True, scalar_count=len(types))


def _swept(request: Request, values: list[Any], seeds: list[Value]) -> list[Value | None]:
    needs = {slot: _VALUE for slots in request.sources for slot in slots}
    targets = [(target.slot, False) for target in request.targets]
    sweep, remaining = Sweep(request.program, values, needs, targets, request.sharing), iter(seeds)
    for target in request.targets:
        seed = next(remaining) if target.has_seed else None
        if sweep.wants(target.slot):
            sweep.add(target.slot, Vector(seed or _ones(target.type)))
    sweep.run()
    return [sweep.total(slots) for slots in request.sources]


def _ones(like: ArrayType) -> Value:
    with Scope(like.device):
        return value_of(ops.fill(1, shape=like.shape, dtype=like.dtype))


class Sweep:
    """Takes cotangents from the results of a tape's steps to their operands, last step first. Run it under no scope."""

    __slots__ = ("_is_source", "_needs", "_program", "_sharing", "_state", "_values", "cotangents")

    def __init__(
        self,
        program: Program,
        values: list[Any],
        sources: dict[int, int],
        targets: list[tuple[int, bool]],
        sharing: Device | None,
    ) -> None:
        """`sources` gives the `Need` of each slot whose cotangent is wanted in the end.

        `targets` gives each slot that will get a seed, and whether that has a mask.
        """
        self._state = local.state
        self._program = program
        self._values = values
        self._is_source = program.filled(False)
        for slot in sources:
            self._is_source[slot] = True
        self._sharing = sharing
        seeds = [(slot, Selection.ROWS if is_masked else Selection.NONE) for slot, is_masked in targets]
        self._needs = _needs_in(program, sources, selections_in(program, seeds))
        self.cotangents: list[Any] = program.filled(None)

    def wants(self, slot: int) -> bool:
        return self._needs[slot] != _NOTHING

    def add(self, slot: int, cotangent: Vector) -> None:
        earlier = self.cotangents[slot]
        if earlier is not None:
            cotangent = self._sum(earlier, cotangent, self._needs[slot] == _MASK)
        self.cotangents[slot] = cotangent

    def _sum(self, first: Vector, second: Vector, keep_mask: bool) -> Vector:
        return run_rule(self._state, _sum_rule, None, (keep_mask, self._sharing), [], [first, second])[0]

    def total(self, slots: Sequence[int]) -> Value | None:
        total = None
        for slot in slots:
            if (term := self.cotangents[slot]) is not None:
                total = term if total is None else self._sum(total, term, False)
        if total is None:
            return None
        value, dtype = total.dense(), self._values[slots[0]].type.dtype
        return value if value.type.dtype is dtype else value_of(ops.astype(wrap(value), dtype=dtype))

    def run(self) -> None:
        state, watcher = self._state, self._state.trace.watcher
        for step in reversed(self._program.steps):
            if state.inspector is not None:
                with state.inspector.differentiating("backward", step.signature, self._values[step.slot]):
                    self._pull_back(step)
            elif watcher is not None:
                with watcher.pulling_back(state.trace, step.signature):
                    self._pull_back(step)
            else:
                self._pull_back(step)

    def _pull_back(self, step: Step) -> None:
        cotangents, values = self.cotangents, self._values
        arity, count = step.arity, step.signature.result_count
        primals: list[Any] = [None] * (arity + count)
        incoming: list[Any] = [None] * (count + arity)
        has_cotangent = False
        for position in range(count):
            slot = step.slot + position
            primals[arity + position], incoming[position] = values[slot], cotangents[slot]
            has_cotangent = has_cotangent or cotangents[slot] is not None
            if not self._is_source[slot]:
                cotangents[slot] = None  # what nobody holds by the flush is never stored
        detail = self._detail(step) if has_cotangent and arity else None
        if detail is None:
            return
        # The rule adds to what the operands have so far, so that all this is one call.
        for position in range(arity):
            slot = step.operand(position)
            primals[position], incoming[count + position] = values[slot], cotangents[slot]
            cotangents[slot] = None
        outgoing = run_rule(self._state, _reverse_rule, step.signature, detail, primals, incoming)
        for position in range(arity):
            if outgoing[position] is not None:
                self.add(step.operand(position), outgoing[position])

    def _detail(self, step: Step) -> Any:
        """What `_reverse_rule` has to know besides the signature. None if no operand wants a cotangent."""
        first, second = self._needs[step.first], self._needs[step.second] if step.arity > 1 else _NOTHING
        if step.arity <= 2 and self._sharing is None:
            return _DETAILS[step.arity - 1][3 * second + first]
        wanted = tuple([self._needs[step.operand(position)] for position in range(step.arity)])
        return (wanted, self._sharing) if any(wanted) else None


def _needs_in(program: Program, of_sources: dict[int, int], selections: list[Any] | None) -> list[int]:
    """For each slot, what the steps before it want of its cotangent. That is nothing unless it depends on a source."""
    needs = program.filled(_NOTHING)
    for slot, of_source in of_sources.items():
        needs[slot] = of_source
    for step in program.steps:
        wanted = _NOTHING
        for position in range(step.arity):
            need = needs[step.operand(position)]
            wanted = max(wanted, need)
        if wanted != _NOTHING:
            signature = step.signature
            need = signature.needs[wanted]
            if signature.mixes and selections is not None and selection_of(step, selections) >= signature.carries:
                need = _MASK
            for position in range(signature.result_count):
                if not signature.multiple_results or signature.results[position].is_inexact:
                    needs[step.slot + position] = need
    return needs


def _reverse_rule(signature: Signature, detail: Any, primals: list[Any], vectors: list[Any]) -> list[Any]:
    """From the cotangents of the results, and then those of the operands so far, to the new ones of the operands."""
    (wanted, sharing), count = detail, signature.result_count
    cotangents = [each and each.masked().cast(ops, own.dtype) for each, own in zip(vectors, signature.results)]
    terms = map(as_vector, routing.pulled_back(signature, primals, cotangents, list(map(Need, wanted)), sharing))
    return [
        _sum_rule(None, (need == _MASK, sharing), [], [earlier, term])[0] if earlier and term else earlier or term
        for earlier, term, need in zip(vectors[count:], terms, wanted, strict=True)
    ]


def _sum_rule(signature: None, detail: Any, primals: list[Any], terms: list[Any]) -> list[Any]:
    """A sum in half precision would stop growing after a few hundred terms, so it stays in float32 until it is used."""
    keep_mask, sharing = detail
    wide = [term.masked().cast(ops, dtypes.promote(term.value.type.dtype, FLOAT32)) for term in terms]
    return [as_vector(routing.add_shares(sharing, wide, keep_mask))]
