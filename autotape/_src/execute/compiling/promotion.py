"""Taking a plan from the interpreter to XLA: whole, or in pieces that each earn their own executable."""

import collections
import math
from typing import NamedTuple

from autotape._src.execute.compiling import compile_policy, costs, pieces, recompiles
from autotape._src.execute.compiling.compile_policy import Allowance
from autotape._src.execute.evaluator import Listing
from autotape._src.execute.kernels import DeviceKernels
from autotape._src.execute.plans import Plan
from autotape._src.execute.stages import Schedule, Stage
from autotape._src.ir import Precedent, Step, inline_calls, is_host


class _Cuts(NamedTuple):
    schedule: Schedule
    runs: float  # after which running in pieces pays


_latest_large_step = Precedent()


def review(plan: Plan, mode: str, is_training_step: bool, allowance: Allowance | None) -> Schedule | None:
    """Promote the plan, give the stages to run it in, or set the count of runs at which to look again.

    Each thing that is found out costs time, and so is put off until the cheaper estimates say that it may pay.
    """
    if plan.is_parallel or not plan.can_compile:
        plan.next_review = math.inf
        return None
    if allowance is None:
        return _review_whole(plan, mode == "compiled", is_training_step)
    _review_piece(plan, mode == "compiled", allowance)
    return None


def _review_whole(plan: Plan, is_forced: bool, is_training_step: bool) -> Schedule | None:
    is_local = isinstance(plan.kernels, DeviceKernels)
    if not is_forced and _is_on_accelerator(plan):
        is_forced = (is_training_step and plan.runs > 0) or compile_policy.spares_kernels(plan.listing)
    if not is_forced:
        if is_training_step and is_local and (halves := _parted_if_changing(plan)):
            return halves
        if not _is_due(plan, is_training_step):
            return None
    if is_local and compile_policy.is_too_long(plan.for_xla()):
        return _in_pieces(plan, is_forced)
    if is_forced or plan.runs >= compile_policy.FEWEST_RUNS:
        recompiles.note(inline_calls(plan.listing.program))
        plan.is_promoted = True
    return None


def _review_piece(plan: Plan, is_forced: bool, allowance: Allowance) -> None:
    # The interpreter would have to compile a rolled loop too.
    if is_forced or _is_on_accelerator(plan) or any(map(_is_rolled, plan.listing.program.steps)):
        plan.is_promoted = True
    elif compile_policy.goes_along(plan.listing) or _is_due(plan, False):
        plan.is_promoted = allowance.grants(plan.for_xla())


def _is_on_accelerator(plan: Plan) -> bool:
    """There each interpreted step is a call of XLA, and each check of indices a wait."""
    return isinstance(plan.kernels, DeviceKernels) and not is_host(plan.device)


def _is_rolled(step: Step) -> bool:
    return costs.is_rolled(step.signature)


def _is_due(plan: Plan, has_deadline: bool) -> bool:
    if plan.runs >= plan.due:
        plan.due = compile_policy.runs_before_compiling(plan.listing, None, has_deadline)
    if plan.runs >= plan.due and not compile_policy.is_too_long(plan.for_xla()):
        plan.due = compile_policy.runs_before_compiling(plan.listing, plan.for_xla(), has_deadline)
    is_urgent = compile_policy.is_large(plan.listing) or not is_host(plan.device)
    plan.next_review = 0 if is_urgent and has_deadline else plan.due
    return plan.runs >= plan.due


def _in_pieces(plan: Plan, is_due: bool) -> Schedule | None:
    if plan.cuts is None:
        flat = Listing(plan.for_xla())
        schedule = _schedule_of(plan, flat, pieces.cut(flat), True)
        uses = collections.Counter([stage.program for stage in schedule.stages if stage.device is not None])
        plan.cuts = _Cuts(schedule, compile_policy.runs_before_cutting(uses))
    if not is_due and plan.runs < plan.cuts.runs:
        plan.next_review = plan.due = plan.cuts.runs
        return None
    recompiles.note(plan.cuts.schedule.program)
    plan.schedule = plan.cuts.schedule
    plan.keep()
    return plan.schedule


def _parted_if_changing(plan: Plan) -> Schedule | None:
    """A step that differs from the one before may never repeat, but its optimizer's part does."""
    if not compile_policy.is_large(plan.listing):
        return None
    earlier, _latest_large_step.steps = _latest_large_step.steps, plan.listing.program.steps
    if not earlier or earlier is _latest_large_step.steps or (parts := pieces.at_update(plan.listing)) is None:
        return None
    return _schedule_of(plan, plan.listing, parts, False) if compile_policy.pays_to_part(*parts[::2]) else None


def _schedule_of(plan: Plan, listing: Listing, parts: list[list[Step]], is_in_pieces: bool) -> Schedule:
    stages = [Stage(None if len(steps) == 1 and pieces.is_join(steps[0]) else plan.device, steps) for steps in parts]
    return Schedule(listing.program, stages, is_in_pieces)
