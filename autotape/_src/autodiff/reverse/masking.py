"""Which cotangents are masked because the program selects rows, with `where`, an index or a branch.

Products and other ops that mix entries carry a mask only then. Most programs have masks of another kind, from `relu`
or from picking a label's score, and would pay in every layer for those, which leave out no row.
"""

from collections.abc import Iterable
from typing import Any

from autotape._src.ir.program import Program, Step
from autotape._src.ir.signatures import Signature

_NONE, _ROWS = 0, 2  # members of `Selection`
_UNUSED = 3


def selections_in(program: Program, seeds: Iterable[tuple[int, int]]) -> list[Any] | None:
    """The `Selection` of the cotangent in each slot, given those of the seeds. None if the program selects nothing."""
    selections, has_any = program.filled(_UNUSED), False
    for slot, selection in seeds:
        selections[slot] = min(selections[slot], selection)
        has_any = has_any or selection != _NONE
    for step in program.steps:
        has_any = has_any or step.signature.selects != _NONE
    if not has_any:
        return None
    for step in reversed(program.steps):
        arriving = selection_of(step, selections)
        if arriving != _UNUSED:
            passed = _passed_on(step.signature, arriving)
            # A sum of cotangents is masked only if all of them are.
            for position in range(step.arity):
                slot = step.operand(position)
                selection = selections[slot]
                selections[slot] = min(selection, passed)
    return selections


def selection_of(step: Step, selections: list[Any]) -> int:
    least, most = _UNUSED, _NONE
    for slot in range(step.slot, step.slot + step.signature.result_count):
        selection = selections[slot]
        if selection != _UNUSED:
            least, most = min(least, selection), max(most, selection)
    return least if least == _UNUSED else most


def _passed_on(signature: Signature, arriving: int) -> int:
    if signature.is_elementwise:
        return max(signature.selects, arriving)
    # Any other op may turn the last axis into another.
    return _ROWS if arriving >= signature.carries else signature.selects
