"""A program as stages, each of which runs on one device as a program of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from autotape._src.execute.evaluator import Listing
from autotape._src.ir import (
    ArrayType,
    Device,
    Program,
    Regrouping,
    Signature,
    Step,
    is_parallel,
    rehomed,
    renumbered,
)
from tape_ops.arrays.values import together

# Stages run in order of (round, hop). A parallel device comes last in its round, so that all that can be prepared
# for it is ready, and it gets one executable.
_Time = tuple[int, float]
_LAST_HOP = float("inf")


@dataclass
class Stage:
    device: Device | None  # None for one step that computes nothing, and takes its operands where they are
    steps: list[Step] = field(default_factory=list)
    inputs: dict[int, ArrayType] = field(default_factory=dict)
    outputs: list[int] = field(default_factory=list)
    spent: list[int] = field(default_factory=list)  # the inputs that no later stage reads

    @cached_property
    def program(self) -> Program:
        assert self.device is not None
        builder, moved = renumbered(self.steps, self.inputs, partial(rehomed, device=self.device))
        return builder.finish([moved[slot] for slot in self.outputs])

    @cached_property
    def involves_others(self) -> bool:
        """Whether it calls on a custom device or another task, if only for a copy."""
        return any(step.signature.is_kept and not step.signature.is_stateful for step in self.steps)


class Schedule:
    """Stages in the order in which they run. It works out what passes between them."""

    def __init__(self, program: Program, stages: list[Stage], is_in_pieces: bool = False) -> None:
        self.program = program
        self.stages = stages
        self.is_in_pieces = is_in_pieces
        self.types = self.program.slot_types()  # a value is where its step made it, whatever its reader says
        needed = set(self.program.outputs)
        for stage in reversed(self.stages):
            made = dict.fromkeys(slot for step in stage.steps for slot in step.results)
            for step in stage.steps:
                stage.inputs |= {
                    each: kind for each, kind in zip(step.operands, step.signature.operands) if each not in made
                }
            stage.outputs = [slot for slot in made if slot in needed]
            stage.spent = [slot for slot in stage.inputs if slot not in needed]
            needed.update(stage.inputs)


def by_device(listing: Listing) -> Schedule:
    return Schedule(listing.program, _scheduled([step for step in listing.steps if step is not None]))


def _executor_of(signature: Signature) -> Device | None:
    if signature.op is together and signature.home is None:
        is_within_one = all(each.device is signature.device for each in signature.results)
        return signature.device if is_within_one and is_parallel(signature.device) else None
    return None if isinstance(signature.op, Regrouping) else signature.device


def _scheduled(steps: Sequence[Step]) -> list[Stage]:
    stages: dict[tuple[_Time, Any], Stage] = {}
    made_in: dict[int, tuple[_Time, Any]] = {}
    latest_in_order: list[tuple[_Time, Any]] = []
    for step in steps:
        signature, device = step.signature, _executor_of(step.signature)
        place = step.slot if device is None else device
        before = [made_in[operand] for operand in step.operands if operand >= 0]
        time: _Time = (0, 0)
        for (turn, hop), source in before + latest_in_order * signature.is_kept:
            time = max(time, (turn, hop) if source == place else (turn + 1, 0) if hop == _LAST_HOP else (turn, hop + 1))
        if is_parallel(device):
            time = time[0], _LAST_HOP
        stages.setdefault((time, place), Stage(device)).steps.append(step)
        made_in.update(dict.fromkeys(step.results, (time, place)))
        if signature.is_kept:
            latest_in_order = [(time, place)]
    return [stages[key] for key in sorted(stages, key=lambda key: key[0])]
