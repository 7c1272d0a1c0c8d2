"""Running Python without running its ops, to get the program that it stands for."""

import bisect
import contextlib
import gc
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from autotape._src.base import WeightedCache, is_handler_running, nests, without_warnings
from autotape._src.execute import Buffer, pack
from autotape._src.ir import (
    ArrayType,
    Body,
    Builder,
    Signature,
    Step,
    body_of,
    signature_in,
    steps_reached,
    upstream,
    writes_any,
)
from autotape._src.record import (
    Holder,
    Level,
    Scope,
    State,
    Tensor,
    Trace,
    Value,
    Variable,
    computed,
    local,
    pending,
    stored_in,
    value_of,
)
from autotape._src.staging.closure import Closure, Computed, Parameter
from tape_ops.arrays import values
from tape_ops.kit.errors import TracingError


class StagedTrace(Trace):
    """A trace that is never run. Its inputs are parameters, and the values, variables and scalars that it captures.

    It hides the levels outside it, which hear of its ops when it is replayed. A value that depends on no parameter can
    still be read, at the cost of computing it on the side.
    """

    def __init__(self, state: State, op: str, variables_vary: bool, frame: FrameType) -> None:
        super().__init__(state.trace.mode)
        self.is_staging, self.limit = True, sys.maxsize
        self.op = op
        self.outer: Trace | None = state.trace
        self.hidden_levels = state.levels
        self._hidden_snapshots = state.snapshots  # they count when its variables are read for a replay
        self.assigned: dict[Any, Value] = {}  # by variable
        self.created: set[Value] = set()  # from host data, by the code that is being staged
        self.assumptions: set[Any] = set()  # see `rely_on`
        self._new_variables: list[weakref.ref[Any]] = []
        self._variables_vary = variables_vary
        self._frame: Any = frame  # that of `stage`
        self._captured: dict[Value, int] = {}
        self._first_reads: dict[Any, Value] = {}
        # These two let each read carry on from the one before.
        self._known: dict[int, Value] = {}  # by slot, the values that were held at the latest read, computed outside
        self._is_tracked: list[bool] = []  # by slot, as far as `is_tracked_outside` has had to look
        self._steps_looked_at = 0

    def close(self) -> None:
        """Tensors that escaped keep the trace alive, and it should keep nothing else."""
        self.outer, self.hidden_levels, self.inputs, self._frame = None, (), [], None
        self.assigned, self.created, self._captured, self._first_reads = {}, set(), {}, {}
        self._hidden_snapshots, self._known = None, {}

    def flush(self) -> None:
        pass

    def input(self, source: Any, value_type: ArrayType) -> Value:
        return pending(value_type, self, self.add_input(source))

    def input_for(self, value: Value) -> int:
        if value not in self._captured:
            if isinstance(value.trace, StagedTrace):
                value.trace._require_open()
            self._captured[value] = self.add_input(value)
        return self._captured[value]

    def value_in(self, variable: Any) -> Value:
        if variable not in self._first_reads:
            self._first_reads[variable] = self.input(variable, stored_in(variable).type)
        return self.assigned.get(variable) or self._first_reads[variable]

    def store(self, variables: list[Any], values: list[Any]) -> None:
        if self.is_interrupted():
            raise TracingError(
                f"assign: a signal handler has interrupted {self.op}, and would become a part of it. "
                "Have the handler set a flag, and assign in the main loop."
            )
        self.assigned.update(zip(variables, values))

    def exchange(self, variable: Holder, old: Value, new: Value) -> bool:
        self.store([variable], [new])
        return True

    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler, and not the code that is being staged."""
        return is_handler_running(self._frame)

    def require_own(self, value: Value) -> None:
        if value.trace is not self and value not in self.created:
            raise TracingError(
                f"item assignment: the tensor comes from outside {self.op}, and would be left with a traced value. "
                "Assign to a copy: y = at.asarray(x, copy=True); y[...] = value."
            )

    def _require_open(self) -> Trace:
        if self.outer is None:
            raise TracingError(
                f"{self.op}: a tensor that was made inside the traced function is used after it. "
                "Return the tensor from the function, or assign it to a variable there."
            )
        return self.outer

    def lasting(self, value: Value) -> Value:
        try:
            return computed(value.type, value.force())
        except TracingError:
            raise TracingError(
                f"{self.op}: a variable is created from a traced tensor. Create it outside, and assign to it inside."
            ) from None

    def note_creation(self, variable: Holder) -> None:
        self._new_variables.append(weakref.ref(variable))

    def drop_scratch_variables(self) -> None:
        """Those that the code made and did not keep start afresh each time. They become constants, never assigned."""
        outer, references = self._require_open(), self._new_variables
        if not references:
            return
        set_aside = self._let_go_of({id(reference()) for reference in references})
        if any(reference() is not None for reference, *_ in set_aside):
            gc.collect()  # it may be held only by a cycle
        for reference, first_read, assigned in set_aside:
            if (variable := reference()) is not None:
                self.inputs[~first_read.slot], self._first_reads[variable] = variable, first_read
                self.assigned.update({} if assigned is None else {variable: assigned})
        for reference in references:
            if (variable := reference()) is not None:
                outer.note_creation(variable)

    def _let_go_of(self, addresses: set[int]) -> list[tuple[weakref.ref[Any], Value, Value | None]]:
        set_aside = []
        for variable in [each for each in self._first_reads if id(each) in addresses]:
            first_read = self._first_reads.pop(variable)
            self.inputs[~first_read.slot] = stored_in(variable)
            set_aside.append((weakref.ref(variable), first_read, self.assigned.pop(variable, None)))
        return set_aside

    def keep(self, variable: Holder) -> None:
        """Let a new variable carry its value from call to call, whether or not the code keeps it."""
        self._new_variables = [reference for reference in self._new_variables if reference() is not variable]

    def buffer_of(self, value: Value) -> Buffer:
        outer, is_interrupted = self._require_open(), self.is_interrupted()
        # A signal handler sees the variables as they are outside.
        for variable, assigned in self.assigned.items() if is_interrupted else ():
            if assigned is value:
                return stored_in(variable).force()
        known = {} if is_interrupted else self._known
        steps, slots = self._cone(value.slot, known)
        unknown = (Parameter, Holder) if self._variables_vary and not is_interrupted else Parameter
        sources = {slot: self.inputs[~slot] for slot in slots if slot < 0}
        is_stateful = any(step.signature.is_stateful for step in steps)
        if is_stateful or any(isinstance(each, unknown) for each in sources.values()):
            raise TracingError(
                f"{self.op}: a traced tensor of type {value.type} has no single value to give to Python or NumPy. "
                "Branch with at.where or at.cond, loop with at.scan or at.while_loop, or return it and read it outside."
            )
        state = local.state

        def on_the_side() -> Buffer:
            found = known | sources
            found |= {slot: state.read(each) for slot, each in sources.items() if isinstance(each, Holder)}
            for step in steps:
                found.update(zip(step.results, state.emit(step.signature, [found[slot] for slot in step.operands])))
            wanted = found[value.slot]
            found = {slot: each for slot, each in found.items() if slot >= 0 and self.is_held(slot)}
            if not is_interrupted:
                self._known = found
            return wanted.force()

        with state.overriding(snapshots=self._hidden_snapshots):
            return state.call_into(outer, on_the_side)

    def _cone(self, slot: int, known: dict[int, Value]) -> tuple[list[Step], set[int]]:
        """The steps that lead to a slot from the inputs and from what is known, and the slots that they read."""

        def maker_of(each: int) -> list[Step]:
            if each < 0 or each in known:
                return []
            return [self.steps[bisect.bisect(self.steps, each, key=lambda step: step.slot) - 1]]

        steps = steps_reached([slot], maker_of, lambda step: step.operands)
        return steps, {slot, *[each for step in steps for each in step.operands]}

    def hides(self, level: Level) -> bool:
        return level in self.hidden_levels or (isinstance(self.outer, StagedTrace) and self.outer.hides(level))

    def is_tracked_outside(self, value: Value) -> bool:
        if value.trace is not self:
            return self._is_tracked_source(value)
        for step in self.steps[self._steps_looked_at :]:
            is_tracked = step.signature.differentiable and any(map(self._is_tracked_slot, step.operands))
            self._is_tracked[step.slot :] = [is_tracked] * step.signature.result_count
            self._steps_looked_at += 1
        return self._is_tracked_slot(value.slot)

    def _is_tracked_slot(self, slot: int) -> bool:
        return self._is_tracked[slot] if slot >= 0 else self._is_tracked_source(self.inputs[~slot])

    def _is_tracked_source(self, source: Any) -> bool:
        if isinstance(source, Variable):
            return bool(self.hidden_levels) and source.trainable
        return type(source) is Value and (
            any(level.tracks(source) for level in self.hidden_levels)
            or (isinstance(self.outer, StagedTrace) and self.outer.is_tracked_outside(source))
        )

    def extract(
        self, outputs: Sequence[int], also: Sequence[int] = (), fix_scalars: bool = False
    ) -> tuple[Body, list[Any]]:
        """The part that leads to `outputs` and to the slots in `also`, and the source of each of its inputs."""
        whole = self.finish(outputs)
        needed, read_as = upstream(whole, [*outputs, *also]), whole.slot_types()
        builder, moved, types = Builder(), whole.filled(None), []
        for index, source in enumerate(self.inputs[: whole.input_count]):
            if not needed[~index]:
                continue
            if isinstance(source, int | float | complex) and fix_scalars:
                moved[~index] = builder.add(_literal(source, read_as[~index]), ())
                continue
            moved[~index] = builder.add_input(source)
            if isinstance(source, Parameter | Value):
                types.append(source.type)
            else:
                types.append(stored_in(source).type if isinstance(source, Variable) else read_as[~index])
        for step in whole.steps:
            if writes_any(step, needed):
                builder.copy(step, moved)
        return body_of(builder.finish([moved[slot] for slot in outputs]), types), builder.inputs


def _literal(scalar: complex, like: ArrayType) -> Signature:
    attrs = ("bits", without_warnings(pack, scalar, like.dtype).tobytes()), ("dtype", like.dtype)
    return signature_in(like.device, values.literal, attrs)


def stage(
    op: str,
    function: Callable[..., Any],
    *arguments: Any,
    reused: bool = False,
    variables_vary: bool = False,
    prune: bool = False,
    scalar_count: int | None = None,
) -> Closure:
    """The closure of a function. `op` names it in errors.

    The `ArrayType` leaves of `arguments` are its parameters, and it gets a value for each. They are the first inputs
    of the program, unless `prune` leaves out those that nothing reads. The values and handles that it returns, in any
    nest, are the outputs.

    A closure that will be `reused` has its Python scalars built in, and cannot depend on what a variable holds today.
    Nor can one in which `variables_vary`, such as the body of a loop. Its first `scalar_count` parameters, by default
    all, may be given as Python scalars if they are 0-d.
    """
    state = local.state
    trace = StagedTrace(state, op, reused or variables_vary, sys._getframe())
    # Before it is the thread's trace: a signal handler that reads a variable would add an input among these.
    argument_leaves, argument_tree = nests.flatten(arguments)
    given = [
        trace.input(Parameter(len(trace.inputs), leaf), leaf) if type(leaf) is ArrayType else leaf
        for leaf in argument_leaves
    ]
    count = len(trace.inputs)

    def run() -> Closure:
        leaves, tree = nests.flatten(function(*argument_tree.unflatten(given)))
        results = [_as_value(state, leaf) for leaf in leaves if isinstance(leaf, Value | Holder)]
        if reused:
            results = [_not_a_scalar(state, each, count if scalar_count is None else scalar_count) for each in results]
        leaves = list(map(_placeholder, leaves))
        trace.drop_scratch_variables()
        outputs = [
            each.slot if each.trace is trace else trace.input_for(each) for each in (*results, *trace.assigned.values())
        ]
        also = [step.slot for step in trace.steps if step.signature.is_stateful]
        program, sources = trace.extract(outputs, also if prune else [*also, *range(-count, 0)], reused)
        return Closure(program, sources, list(trace.assigned), leaves, tree)

    try:
        with state.overriding(snapshots=None) if state.snapshots else contextlib.nullcontext():
            return state.call_into(trace, run)
    finally:
        trace.close()


def _as_value(state: State, leaf: Any) -> Value:
    return leaf if type(leaf) is Value else state.read(leaf) if isinstance(leaf, Variable) else value_of(leaf)


def _placeholder(leaf: Any) -> Any:
    return Computed.VALUE if type(leaf) is Value else Computed.HANDLE if isinstance(leaf, Holder) else leaf


def _not_a_scalar(state: State, result: Value, scalar_count: int) -> Value:
    """A parameter that is given as a Python scalar must not come back in place of a value."""
    if result.trace is state.trace and -scalar_count <= result.slot < 0 and not result.type.shape:
        return state.apply(values.astype, [result], (("dtype", result.type.dtype),))[0]
    return result


def as_values(state: State, arguments: Sequence[Any], types: Sequence[ArrayType]) -> list[Value]:
    """The arguments of a program, with a value in place of each Python scalar."""
    results = []
    for argument, input_type in zip(arguments, types):
        with Scope(input_type.device):
            attrs = (("dtype", input_type.dtype),)
            results.append(argument if type(argument) is Value else state.apply(values.astype, [argument], attrs)[0])
    return results


# The closures of the library's own functions, by keys that settle all that those do.
known_closures = WeightedCache(capacity=300_000)
CLOSURE_WEIGHT = 20  # in steps, beside its own

nests.leaf_classes.update({ArrayType, Value, Tensor, Variable})
