"""Reverse mode."""

import collections
import contextlib
import copy
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

from autotape._src.array import zeros, zeros_like
from autotape._src.autodiff.arguments import (
    as_vector_for,
    differentiable_handles_in,
    flatten_handles,
    handles_in,
    overwritten,
    wants_zeros,
)
from autotape._src.autodiff.diagnostics import drawing
from autotape._src.autodiff.diagnostics.explanation import explain
from autotape._src.autodiff.diagnostics.outline import Outline
from autotape._src.autodiff.reverse.jacobians import Sweeps, block_dtype
from autotape._src.autodiff.reverse.recorder import Recorder
from autotape._src.base import nests
from autotape._src.record import (
    Handle,
    Tensor,
    Value,
    Variable,
    earlier_values,
    in_creation_order,
    local,
    value_of,
    wrap,
)
from autotape._src.staging import StagedTrace
from tape_ops.kit.errors import ArgumentTypeError, ShapeError, TapeError


class GradientTape:
    """Records the ops that this thread runs inside its `with` block, to differentiate them afterwards.

    A tape gives one gradient and then frees what it saved, unless it is `persistent`. It tracks the tensors that
    it is told to `watch` and, if `watch_accessed_variables`, every trainable variable that is read.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._recorder = Recorder(self, watch_accessed_variables)
        self._spent = False
        self._tensors: list[weakref.ref[Handle]] = []  # those that it was told to watch
        self._substitutes: dict[Variable, Value] = {}  # what stood for variables when it began
        self._shared: set[Value] = set()  # those that stood for several
        self._remains: Outline | None = None
        self._spent_on: list[list[int]] = []  # the slots of the targets, and those of the sources

    def __enter__(self) -> Self:
        local.state.push(self._recorder, "GradientTape")
        if self._spent:
            self.reset()
        if substitutes := local.state.snapshots:
            self._substitutes = substitutes
            self._shared = {value for value, count in collections.Counter(substitutes.values()).items() if count > 1}
        # Outside the block a watched tensor may have had items assigned. As for a variable, all its values count.
        for reference in self._tensors:
            if (tensor := reference()) is not None:
                self._recorder.watch(value_of(tensor))
        return self

    def __exit__(self, *exception: object) -> None:
        local.state.remove(self._recorder)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin._recorder, twin._tensors = self._recorder.copy(twin, memo), self._tensors[:]
        return twin

    def watch(self, nest: Any) -> None:
        """Track a nest of tensors, variables and modules from here on."""
        handles = differentiable_handles_in(nest, "watch", "watched value")
        self._require_visible("watch")
        if self._spent:
            self.reset()
        for handle in handles:
            if isinstance(handle, Variable):
                self._recorder.variables.setdefault(handle, [])
            else:
                self._recorder.watch(value_of(handle))
                self._tensors.append(weakref.ref(handle))

    def watched_variables(self) -> list[Variable]:
        """The variables that the tape tracks, in the order in which they were created."""
        return in_creation_order(self._recorder.variables)

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pause this tape, and no other, inside the block."""
        self._require_visible("stop_recording")
        try:
            self._recorder.pauses += 1
            yield
        finally:
            self._recorder.pauses -= 1

    def reset(self) -> None:
        """Forget all that was watched and recorded."""
        self._recorder.variables.clear()
        self._recorder.release()
        self._remains, self._tensors = None, []
        if self._spent:
            self._spent = False
            self._recorder.pauses -= 1

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of the sum of all targets with respect to each source, nested like `sources`.

        `output_gradients`, nested like `target`, weighs the targets' entries; None stands for ones. A source that no
        target depends on gets None, or zeros if `unconnected_gradients` is "zero". A module gets a dict by name, for
        its trainable variables.
        """
        self._require_unspent("gradient")
        fills = wants_zeros(unconnected_gradients, "gradient")
        targets = handles_in(target, "gradient", "target")
        source_handles, tree = flatten_handles(sources, "gradient", "source")
        seeds = [None] * len(targets) if output_gradients is None else _seeds_for(target, targets, output_gradients)
        state = local.state
        target_values = [self._as_target(handle, "gradient") for handle in targets]
        slots = [self._slots_of(handle, "gradient") for handle in source_handles]
        if state.inspector is not None:
            state.inspector.deliver(target_values, "the target of a gradient")
        with self._spending():
            results = self._recorder.gradients(state, target_values, seeds, slots)
        self._finish(results, target_values, source_handles, slots)
        gradients = [
            wrap(result)
            if result is not None
            else zeros_like(source, device=value_of(source).type.device)
            if fills
            else None
            for source, result in zip(source_handles, results)
        ]
        return tree.unflatten(gradients)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivative of every entry of `target`, in shape `target.shape + source.shape`.

        The last two arguments are TensorFlow's, and have no effect.
        """
        self._require_unspent("jacobian")
        fills = wants_zeros(unconnected_gradients, "jacobian")
        value = self._as_target(_single(target, "jacobian", "target"), "jacobian")
        handles, tree = flatten_handles(sources, "jacobian", "source")
        sweeps = self._sweeps([value], handles, "jacobian")
        with self._spending():
            blocks = sweeps.by_rows(0)
        self._finish(
            [None if block is None else value_of(block) for block in blocks], [value], handles, sweeps.source_slots
        )
        if fills:
            blocks = [sweeps.zeros(0, source) if block is None else block for source, block in enumerate(blocks)]
        return tree.unflatten(blocks)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: str = "none",
        *,
        check_independence: bool = False,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor | None:
        """The Jacobian of each row, in shape `(b,) + target.shape[1:] + source.shape[1:]`.

        Row i of the target must depend on no row of the source but row i. Otherwise the result is summed over the rows
        of the target; `check_independence` raises in that case, for about 2 log2(b) more backward passes.
        `parallel_iterations` and `experimental_use_pfor` are TensorFlow's, and have no effect.
        """
        op = "batch_jacobian"
        self._require_unspent(op)
        fills = wants_zeros(unconnected_gradients, op)
        value, source = self._as_target(_single(target, op, "target"), op), _single(source, op, "source")
        if not target.shape or target.shape[:1] != source.shape[:1]:
            raise ShapeError(
                f"{op}: the target has shape {target.shape} and the source {source.shape}. "
                "Both need a first axis of the same size; otherwise use jacobian."
            )
        sweeps = self._sweeps([value], [source], op)
        with self._spending():
            if check_independence:
                sweeps.require_independent_rows()
            block = sweeps.within_rows()
        self._finish([None if block is None else value_of(block)], [value], [source], sweeps.source_slots)
        if block is None and fills:
            dtype = block_dtype(value.type, value_of(source).type)
            return zeros(target.shape + source.shape[1:], dtype, device=source.device)
        return block

    def explain(self, target: Any, source: Any) -> str:
        """A sentence that says why the gradient is None, or that it is connected. It works on a spent tape too."""
        return explain(self._outline(), _single(target, "explain", "target"), _single(source, "explain", "source"))

    def to_dot(self, target: Any = None, sources: Any = None) -> str:
        """The recorded ops in Graphviz's DOT language, with the path from `sources` to `target` marked.

        By default these are those of the gradient that spent the tape, or else all that is watched and all results.
        """
        return drawing.as_dot(self._nodes(target, sources))

    def _repr_svg_(self) -> str:
        return drawing.as_svg(self._nodes(None, None))

    def _nodes(self, target: Any, sources: Any) -> list[drawing.Node]:
        outline = self._outline()
        ends = [
            None
            if given is None
            else [slot for each in handles_in(given, "to_dot", role) for slot in outline.slots_of(each)]
            for given, role in ((target, "target"), (sources, "source"))
        ]
        if self._remains is not None:
            ends = [spent if given is None else given for given, spent in zip(ends, self._spent_on)]
        return drawing.nodes_of(outline, *ends)

    def _outline(self) -> Outline:
        return self._remains or Outline(self._recorder)

    def _require_unspent(self, op: str) -> None:
        if self._spent:
            raise TapeError(
                f"{op}: this tape has already given its gradient and freed what it saved. "
                "Create it with persistent=True to ask more than once."
            )

    def _require_visible(self, op: str) -> None:
        trace = local.state.trace
        if isinstance(trace, StagedTrace) and trace.hides(self._recorder):
            raise TapeError(f"{op}: the tape was entered outside {trace.op}. Call it there, or use at.stop_gradient.")

    def _as_target(self, handle: Handle, op: str) -> Value:
        value, recorder = value_of(handle), self._recorder
        if isinstance(handle, Variable):
            recorder.read_variable(handle, value)
        elif value not in recorder.slots and any(each in recorder.slots for each in earlier_values(handle)):
            raise overwritten(op, "target")
        return value

    def _slots_of(self, source: Handle, op: str) -> tuple[int, ...]:
        recorder = self._recorder
        if isinstance(source, Variable):
            if source not in self._substitutes:
                return recorder.slots_of(source)
            if self._substitutes[source] in self._shared:
                raise TapeError(
                    f"{op}: one tensor is substituted for several variables, and their gradients cannot be told apart. "
                    "Give each its own copy, or ask for the gradient of that tensor."
                )
            # A substitute that the tape knew before the variable was read is not listed under the variable.
            return recorder.slots_of(source) or recorder.slots_of(self._substitutes[source])
        own, earlier = recorder.slots_of(value_of(source)), earlier_values(source)
        slots = own + tuple([recorder.slots[each] for each in earlier if recorder.is_source(each)])
        if not slots and any(each in recorder.slots for each in earlier):
            raise overwritten(op, "source")
        return slots

    def _sweeps(self, targets: Sequence[Value], sources: Sequence[Handle], op: str) -> Sweeps:
        types = [value_of(source).type for source in sources]
        return Sweeps(self._recorder, targets, types, [self._slots_of(source, op) for source in sources])

    def _spending(self) -> contextlib.AbstractContextManager[None]:
        """A tape that is about to be spent need not record its own backward pass."""
        is_recording = self._recorder in local.state.levels
        return self.stop_recording() if is_recording and not self._persistent else contextlib.nullcontext()

    def _finish(
        self,
        results: Sequence[Value | None],
        targets: Sequence[Value],
        sources: Sequence[Handle],
        source_slots: Sequence[tuple[int, ...]],
    ) -> None:
        state, recorder = local.state, self._recorder
        # A gradient inside another derivative, such as a force in a simulation, is no training step.
        if all([level is recorder or level.pauses for level in state.levels]):
            state.trace.differentiated = True
        if not self._persistent:
            tensors = [each for each in sources if not isinstance(each, Variable)]
            asked = [*targets, *[value for each in tensors for value in (value_of(each), *earlier_values(each))]]
            self._remains = Outline(recorder, asked if all(results) else None)
            self._spent_on = [
                [slot for slots in ends for slot in slots] for ends in (map(recorder.slots_of, targets), source_slots)
            ]
            self._spent, self._substitutes, self._shared = True, {}, set()
            recorder.pauses += 1
            recorder.release()
        if state.inspector is not None:
            state.inspector.deliver(results, "a gradient")


def _seeds_for(nest: Any, targets: Sequence[Handle], given: Any) -> list[Any]:
    return [
        None if seed is None else value_of(as_vector_for(handle, seed, "gradient", ("target", "seed")))
        for handle, seed in zip(targets, nests.matching(nest, given, "gradient", ("targets", "seeds")))
    ]


def sweeps_of(tape: GradientTape, targets: Sequence[Handle], sources: Sequence[Handle]) -> Sweeps:
    return tape._sweeps(list(map(value_of, targets)), sources, "jacobian")


def _single(given: Any, op: str, role: str) -> Handle:
    handles = handles_in(given, op, role)
    if not isinstance(given, Handle):
        raise ArgumentTypeError(
            f"{op}: the {role} must be one tensor, got a nest of {len(handles)}. Ask for each in turn."
        )
    return given
