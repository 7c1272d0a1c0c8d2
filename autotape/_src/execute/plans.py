"""What is remembered about a program from run to run, and one run of it on one device."""

import warnings
from collections.abc import Collection, Hashable
from typing import Any

import jax

from autotape._src.base import RepeatFilter, WeightedCache, forks, ignoring, new_lock, reraise_from_handler
from autotape._src.execute import memory
from autotape._src.execute.buffers import Buffer
from autotape._src.execute.compiling.compile_policy import FEWEST_RUNS, is_large, soonest_due
from autotape._src.execute.evaluator import Evaluation, FailingKernels, Listing, runs_whole
from autotape._src.execute.failures import Failure
from autotape._src.execute.foreign import placement_for
from autotape._src.execute.kernels import DeviceKernels, HostKernels, kernels_for
from autotape._src.execute.parts.deferred import Deferring, Recipe
from autotape._src.execute.parts.in_place import writing_kernels
from autotape._src.execute.parts.sparse import with_sparse_parts
from autotape._src.execute.runs import ASIDE, Run
from autotape._src.execute.watching import WatchedKernels, watching
from autotape._src.execute.xla.executable import Executable
from autotape._src.execute.xla.placement import Placement
from autotape._src.execute.xla.rolling import roll_loops
from autotape._src.ir import (
    Body,
    Device,
    default_device,
    drop_dead_steps,
    inline_calls,
    is_parallel,
    merge_common_steps,
    without_mixed_barriers,
)
from autotape._src.ir.program import Program
from tape_ops.kit.errors import OutOfMemoryError

_MOST_PLANS_FOR_THE_SAME_STEPS = 8
# In steps, what a plan and an executable weigh beside their own steps.
_PLAN_WEIGHT = 50
_EXECUTABLE_WEIGHT = 1_000
_BYTES_FOR_A_STEP = 16 * 2**10


class Plan:
    """A program made ready to run, with each output once. It counts its runs, and holds its executable."""

    def __init__(self, traced: Program, device: Device | None, key: Hashable) -> None:
        """`device` is where all steps run, if the caller knows. Only the plan of a whole flush defers results."""
        self.key = key
        self.outputs = traced.outputs
        flat = inline_calls(traced, False, runs_whole if device is None else None)
        self.device: Any = _only_home(flat) if device is None else device
        if self.device is None:
            flat = without_mixed_barriers(inline_calls(flat))
        self.kernels: Any = None if self.device is None else kernels_for(self.device)
        self.is_parallel = is_parallel(self.device)
        self.recipes: dict[int, Recipe] = {}  # by the slot of an output
        self._list(flat)
        if self.listing.writes and isinstance(self.kernels, DeviceKernels) and _writes_matter(self.listing):
            self._take_parts(flat, device is None and not any([step.signature.is_kept for step in flat.steps]))
        self.can_compile = any(self.listing.steps)
        self.runs = 0
        # What `promotion` has found and decided.
        is_urgent = is_large(self.listing) or not isinstance(self.kernels, HostKernels)
        self.next_review: float = 0 if is_urgent else FEWEST_RUNS
        self.due = soonest_due(self.listing)  # in runs. It grows as the estimates get better
        self.rolled: Program | None = None
        self.is_promoted = False
        self.schedule: Any = None  # its stages, if it has no single device, or is too long to compile whole
        self.cuts: Any = None
        self.executable: Executable | None = None
        self._compiling: Any = None

    def _list(self, flat: Program) -> None:
        # Outputs that turn out to be equal share a buffer, and one that is an input keeps its own.
        distinct: dict[int, int] = {}
        self.places = [slot if slot < 0 else distinct.setdefault(slot, len(distinct)) for slot in flat.outputs]
        self.listing = Listing(flat.with_outputs(tuple(distinct)))

    def _take_parts(self, flat: Program, defers: bool) -> None:
        flat, recipes = with_sparse_parts(drop_dead_steps(flat), defers)
        self._list(flat)
        self.recipes = {self.outputs[index]: recipe for index, recipe in recipes.items()}
        if isinstance(self.kernels, HostKernels):
            self.kernels = writing_kernels(self.listing)

    def for_xla(self) -> Program:
        if self.rolled is None:
            simple = merge_common_steps(drop_dead_steps(inline_calls(self.listing.program)))
            self.rolled = simple if self.is_parallel else roll_loops(simple)
        return self.rolled

    def keep(self) -> None:
        """Time has gone into it that programs which run once must not make us spend again."""
        _remember(self, _compiled, _EXECUTABLE_WEIGHT)

    def compile(self, placement: Placement, inputs: list[Any]) -> Executable:
        if is_large(self.listing):
            memory.keep_fewer_blocks()
        if self._compiling is None:
            self._compiling = new_lock()
        with self._compiling:
            if self.executable is None:
                self.executable = Executable(self.for_xla(), placement, inputs)
                self.keep()
            return self.executable

    def places_of(self, outputs: tuple[int, ...]) -> list[int] | None:
        """Where these outputs are among its results or, if negative, its inputs. None if it lacks one."""
        if outputs == self.outputs:
            return self.places[: len(outputs)] if self.recipes else self.places
        known = dict(zip(self.outputs, self.places))
        return [known[slot] for slot in outputs] if known.keys() >= set(outputs) else None


def _writes_matter(listing: Listing) -> bool:
    """Whether copying the arrays that it writes to would take longer than a pass over its steps."""
    return sum([step.signature.result.nbytes for step in listing.writes]) > _BYTES_FOR_A_STEP * len(listing.steps)


def _only_home(program: Program) -> Device | None:
    home: Device | None = default_device()
    for index in range(len(program.steps)):
        step = program.steps[index]
        if index and step.signature.home is not home:
            return None
        home = step.signature.home
    return home


# Lists of plans, by their steps. Compiled ones are kept apart, so that programs that run once cannot evict them.
_interpreted = WeightedCache(capacity=200_000)
_compiled = WeightedCache(capacity=400_000)
_repeats = RepeatFilter()


def plan_for(traced: Program, inputs: list[Any], mode: str, device: Device | None = None) -> Plan:
    # A 0-d operand may come as a buffer or as a Python scalar, and XLA is handed those differently.
    key = traced.with_outputs(()), bytes([isinstance(each, Buffer) for each in inputs]), device
    for plan in _compiled.get(key) or ():
        if plan.outputs == traced.outputs or (mode != "stepwise" and plan.places_of(traced.outputs) is not None):
            return plan
    for plan in _interpreted.get(key) or ():
        if plan.outputs == traced.outputs:
            return plan
    plan = Plan(traced, device, key)
    if mode == "compiled" or device is not None or _repeats.admits(key, traced.overhead()):
        _remember(plan, _interpreted, _PLAN_WEIGHT)
    return plan


def _remember(plan: Plan, cache: WeightedCache, weight: int) -> None:
    plans = [plan, *(cache.get(plan.key) or ())][:_MOST_PLANS_FOR_THE_SAME_STEPS]
    cache.put(plan.key, plans, (weight + len(plan.listing.steps)) * len(plans))


def count_plans() -> int:
    return len({plan for cache in (_interpreted, _compiled) for plans in cache.values() for plan in plans})


def forget_callers_of(bodies: Collection[Body]) -> None:
    for cache in (_interpreted, _compiled):
        cache.discard(lambda key: any([step.signature.body in bodies for step in key[0].steps]))


class PlannedRun(Run):
    """A run on one device: by the plan's executable if it has earned one, and otherwise by the evaluator."""

    __slots__ = ("_collected", "_evaluation", "_inputs", "_mode", "_plan", "_raw_results")

    def __init__(self, plan: Plan, inputs: list[Any], mode: str) -> None:
        self._plan = plan
        self._inputs = inputs
        self._mode = mode
        self._evaluation: Run | None = None
        self._raw_results: list[Any] = []  # filled by the executable
        self._collected: list[Buffer] | None = None

    def fork(self) -> Run:
        if self._evaluation is not None:
            return self._evaluation.fork()
        if self._raw_results and not self._executable().calls_python:
            return self
        return Evaluation(self._plan.listing, self._plan.kernels, list(self._inputs), True)

    def finish(self) -> list[Buffer]:
        plan, watcher = self._plan, watching.watcher
        if self._evaluation is None and not self._raw_results and self._should_compile():
            if watcher is None:
                self._launch()
            else:
                with watcher.running(plan.for_xla()), ignoring(jax.errors.JaxRuntimeError):
                    self._launch()
                    jax.block_until_ready(self._raw_results)
        if self._raw_results:
            buffers = self._executable().collect(self._raw_results[0], self._inputs)
            # A side run may have come first, and an array must have only one buffer.
            if self._collected is None:
                self._collected = buffers
            return self._collected
        if self._evaluation is None:
            kernels = plan.kernels if watcher is None else WatchedKernels(plan.kernels, watcher)
            self._evaluation = Evaluation(plan.listing, kernels, self._inputs, self._mode == ASIDE)
            if self._mode == "auto":
                plan.runs += 1
        return self._evaluation.finish()

    def _executable(self) -> Executable:
        assert self._plan.executable is not None
        return self._plan.executable

    def _should_compile(self) -> bool:
        plan, mode = self._plan, self._mode
        if not plan.can_compile or forks.xla.is_lost:
            return False
        is_wanted = mode != ASIDE if plan.is_parallel else plan.is_promoted and (mode == "auto" or mode == "compiled")
        if is_wanted:
            # Only the evaluator can carry on around a failed input.
            for index in range(len(self._inputs)):
                given = self._inputs[index]
                if isinstance(given, Buffer) and given.failure is not None and plan.listing.input_types[index]:
                    return False
        return is_wanted

    def _launch(self) -> None:
        """Run on XLA, or leave it to the evaluator, which can pin an error on a value."""
        plan = self._plan
        try:
            if plan.executable is None:
                placement = placement_for(plan.device)
                if placement is None:
                    plan.can_compile = False
                    return
                plan.compile(placement, self._inputs)
            self._executable().launch(self._inputs, self._raw_results, plan.runs > 0)
        except Exception as error:
            reraise_from_handler(error)
            if self._raw_results:
                raise
            if plan.executable is not None:
                plan.executable.mark_lost_inputs(self._inputs, error)
            elif not isinstance(error, OutOfMemoryError) and not plan.is_parallel:
                plan.can_compile = False
                warnings.warn(f"autotape: interpreting a program that XLA cannot compile: {error}", stacklevel=2)


class Selection(Run):
    """Gives the outputs of a traced program, from a run of its plan and from the inputs that it passes through."""

    __slots__ = ("_passed", "_places", "_run")

    def __init__(self, run: Run, places: list[int], passed: dict[int, Buffer]) -> None:
        self._run = run
        self._places = places
        self._passed = passed  # holding these also keeps them from being donated

    def fork(self) -> Run:
        return Selection(self._run.fork(), self._places, self._passed)

    def finish(self) -> list[Buffer]:
        results = self._run.finish()
        return [results[place] if place >= 0 else self._passed[place] for place in self._places]


def selecting(plan: Plan, outputs: tuple[int, ...], inputs: list[Any], run: Run) -> Run:
    places = plan.places_of(outputs)
    assert places is not None
    if plan.recipes:
        places = places + plan.places[len(plan.outputs) :]
    run = Selection(run, places, {place: inputs[~place] for place in places if place < 0})
    return Deferring(run, [plan.recipes.get(slot) for slot in outputs]) if plan.recipes else run


def start_failing(program: Program, inputs: list[Any], failure: Failure, is_quiet: bool) -> Run:
    """A run in which nothing is computed. If `is_quiet`, the assignments that it skips are not reported."""
    plan = Plan(program, default_device(), None)
    evaluation = Evaluation(plan.listing, FailingKernels(failure), inputs)
    return selecting(plan, program.outputs, inputs, evaluation.quietly() if is_quiet else evaluation)
