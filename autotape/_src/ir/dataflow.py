"""What depends on what in a program. Most answers are lists that are indexed by slot."""

import itertools
from collections.abc import Callable, Collection, Iterable

from autotape._src.ir.program import Builder, Program, Step
from autotape._src.ir.signatures import Signature

_NEVER = -1
NEVER = _NEVER  # the compiled core holds the other in a C variable


def upstream(program: Program, slots: Iterable[int], follows: Callable[[Signature], bool] | None = None) -> list[bool]:
    """These slots, and those that they are computed from by the steps that `follows` accepts."""
    reached = program.filled(False)
    for slot in slots:
        reached[slot] = True
    for step in reversed(program.steps):
        if writes_any(step, reached) and (follows is None or follows(step.signature)):
            for position in range(step.arity):
                reached[step.operand(position)] = True
    return reached


def downstream(
    program: Program, slots: Iterable[int], follows: Callable[[Signature], Iterable[bool]] | None = None
) -> list[bool]:
    """These slots, and those that are computed from them. `follows` says which results of a step count."""
    reached = program.filled(False)
    for slot in slots:
        reached[slot] = True
    for step in program.steps:
        if any([reached[operand] for operand in step.operands]):
            counted = [True] * step.signature.result_count if follows is None else follows(step.signature)
            for slot, counts in zip(step.results, counted):
                reached[slot] = reached[slot] or counts
    return reached


class Cones:
    """The steps that one slot depends on or affects, each found in time that follows their number."""

    def __init__(self, program: Program) -> None:
        self._makers: dict[int, Step] = {}
        self._readers: dict[int, list[Step]] = {}
        for step in program.steps:
            self._makers.update(dict.fromkeys(step.results, step))
            for slot in step.operands:
                self._readers.setdefault(slot, []).append(step)

    def behind(self, slot: int) -> tuple[Program, dict[int, int]]:
        """A program of only the steps that lead to a slot, and the slot in that of each of ours."""
        makers = self._makers
        steps = steps_reached([slot], lambda each: [makers[each]] if each >= 0 else [], lambda step: step.operands)
        inputs = dict.fromkeys([each for step in steps for each in step.operands if each < 0] + [slot] * (slot < 0))
        builder, moved = renumbered(steps, inputs)
        return builder.finish(()), moved

    def ahead(self, slots: Iterable[int]) -> list[Step]:
        return steps_reached(slots, lambda each: self._readers.get(each, []), lambda step: step.results)


def renumbered(
    steps: Iterable[Step], inputs: Collection[int], recast: Callable[[Signature], Signature] | None = None
) -> tuple[Builder, dict[int, int]]:
    """Some steps of a program as one of their own, whose inputs are these slots. Also the new slot for each old one."""
    builder, moved = Builder(len(inputs)), {slot: ~index for index, slot in enumerate(inputs)}
    for step in steps:
        signature = step.signature if recast is None else recast(step.signature)
        first = builder.add(signature, tuple([moved[slot] for slot in step.operands]))
        moved.update(zip(step.results, itertools.count(first)))
    return builder, moved


def steps_reached(
    slots: Iterable[int], steps_at: Callable[[int], list[Step]], slots_of: Callable[[Step], Iterable[int]]
) -> list[Step]:
    """In order, the steps that a walk from these slots comes to."""
    found: dict[int, Step] = {}
    waiting = list(slots)
    while waiting:
        for step in steps_at(waiting.pop()):
            if step.slot not in found:
                found[step.slot] = step
                waiting += slots_of(step)
    return [found[slot] for slot in sorted(found)]


def writes_any(step: Step, flags: list[bool]) -> bool:
    for slot in range(step.slot, step.slot + step.signature.result_count):  # noqa: SIM110  # it is compiled
        if flags[slot]:
            return True
    return False


def last_uses(program: Program) -> list[int]:
    """The number of the last live step that reads each slot, or NEVER. An output is read after all steps."""
    uses = program.filled(NEVER)
    index = len(program.steps)
    for slot in program.outputs:
        uses[slot] = index
    for step in reversed(program.steps):
        index -= 1
        if is_live(step, uses):
            number = index  # the compiled core makes one object of it for all operands
            for position in range(step.arity):
                slot = step.operand(position)
                use = uses[slot]
                if use == _NEVER:
                    uses[slot] = number
    return uses


def is_live(step: Step, uses: list[int]) -> bool:
    """Whether a step has to run, given `last_uses`."""
    for slot in range(step.slot, step.slot + step.signature.result_count):
        use = uses[slot]
        if use != _NEVER:
            return True
    return step.signature.is_kept
