"""Rewrites that take steps out of a program. Each keeps its inputs, and the values and order of its outputs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from autotape._src.base.collector import untrack
from autotape._src.ir.dataflow import upstream, writes_any
from autotape._src.ir.program import Builder, Program, Step, same_inputs
from autotape._src.ir.signatures import Signature
from tape_ops.arrays.indexing import checked_index
from tape_ops.arrays.values import barrier


def rewritten(program: Program, replace: Callable[[Step, list[int]], Sequence[int] | None]) -> Program:
    """A copy, without the steps for whose results `replace(step, moved)` gives slots of the copy."""
    builder, moved = Builder(program.input_count), same_inputs(program)
    for step in program.steps:
        slots = replace(step, moved)
        if slots is None:
            builder.copy(step, moved)
        else:
            moved[step.slot : step.slot + len(slots)] = slots
    return builder.finish([moved[slot] for slot in program.outputs])


def drop_dead_steps(program: Program, keep_stateful: bool = True) -> Program:
    kept = [step.slot for step in program.steps if keep_stateful and step.signature.is_kept]
    needed = upstream(program, [*program.outputs, *kept])
    return rewritten(program, lambda step, moved: None if writes_any(step, needed) else ())


def merge_common_steps(program: Program) -> Program:
    seen: dict[tuple[Any, ...], Step] = {}
    return rewritten(program, lambda step, moved: _earlier_results(seen, step, moved))


def _earlier_results(seen: dict[tuple[Any, ...], Step], step: Step, moved: list[int]) -> list[int] | None:
    key = step.signature.serial, *[moved[step.operand(position)] for position in range(step.arity)]
    untrack(key)
    first = seen.setdefault(key, step)
    return None if first is step or step.signature.is_stateful else [moved[slot] for slot in first.results]


def without_mixed_barriers(program: Program) -> Program:
    """A barrier only guides one compiler, so one whose operands are on several devices can go."""

    def operands(step: Step, moved: list[int]) -> list[int] | None:
        signature = step.signature
        is_mixed = signature.op is barrier and any(each.device is not signature.device for each in signature.results)
        return [moved[slot] for slot in step.operands] if is_mixed else None

    return rewritten(program, operands)


class IndexCheck(NamedTuple):
    input: int
    signature: Signature


def lift_index_checks(program: Program, inputs: Collection[int]) -> tuple[Program, list[IndexCheck]]:
    """Take out the checks on indices that are among these inputs, and list them. Reading a summary stalls a run."""
    lifted, outputs = [], set(program.outputs)

    def unchecked(step: Step, moved: list[int]) -> tuple[int, ...] | None:
        signature = step.signature
        is_liftable = signature.op is checked_index and ~step.operands[0] in inputs and step.slot not in outputs
        if not is_liftable or signature.operands[0] is not signature.result:
            return None
        lifted.append(IndexCheck(~step.operands[0], signature))
        return step.operands

    return rewritten(program, unchecked), lifted
