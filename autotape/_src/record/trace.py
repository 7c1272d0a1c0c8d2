"""Values, and the trace: the steps that one thread has recorded and not yet run.

Only its owner adds to a trace, and takes no lock to do so. Any thread, or a signal handler, may flush it: that first
closes it, and then reads its lists. The owner looks again after each addition, so it either was in time, or sees that
the trace is closed and records the op in the next one.
"""

import itertools
import threading
from collections import deque
from typing import Any
from weakref import ref

from autotape._src.base import at_fork, free_if_abandoned
from autotape._src.base.collector import untrack, untracked_reference
from autotape._src.execute import WAITING, Deferred, Failure, notices, start, start_failing, start_on, watching
from autotape._src.execute.buffers import Buffer
from autotape._src.execute.runs import Run
from autotape._src.ir import Precedent
from autotape._src.ir.program import Builder
from autotape._src.ir.signatures import Signature
from autotape._src.ir.types import ArrayType
from tape_ops.kit.errors import CancelledError

MOST_PENDING_STEPS = 20_000
# A few large batches belong to one step. Many are a loop that never reads a result.
_MOST_HOST_BYTES = 64 * 2**20
_FEW_HOST_ARRAYS = 16
_SMALLEST_COUNTED = 1024
_MOST_SPLICES = 4


class Value:
    """The result of one op. It never changes, and tapes know it by identity.

    While it is pending, it is in `slot` of `trace`. After that `trace` is None and `buffer` is set.
    """

    __slots__ = ("__weakref__", "buffer", "is_part", "is_read", "slot", "tape_serial", "tape_slot", "trace", "type")

    type: ArrayType
    trace: "Trace | None"
    slot: int
    buffer: Buffer
    # For `UnreadWrite`: whether NumPy would have given a view, and whether a tensor that held it has been read.
    is_part: bool
    is_read: bool
    # For `TapeSlots`: the first tape to record its op, or 0, and its slot there.
    tape_serial: int
    tape_slot: int

    def force(self) -> Buffer:
        trace = self.trace
        return self.buffer if trace is None else trace.buffer_of(self)


def pending(value_type: ArrayType, trace: "Trace", slot: int) -> Value:
    value = Value.__new__(Value)
    value.type, value.trace, value.slot = value_type, trace, slot
    value.is_part, value.is_read, value.tape_serial = False, False, 0
    untrack(value)
    return value


def computed(value_type: ArrayType, buffer: Buffer) -> Value:
    value = Value.__new__(Value)
    value.type, value.trace, value.buffer = value_type, None, buffer
    value.is_part, value.is_read, value.tape_serial = False, False, 0
    untrack(value)
    return value


class Holder:
    """What points at a value: the base of tensors and variables."""

    __slots__ = ("__weakref__", "_earlier", "_operand", "_unread", "_value")

    _value: Value
    # What an op gets in its place. None for a variable, whose reads the thread's state has to know of.
    _operand: Value | None
    _earlier: Any  # unset or None, until items are assigned; see `earlier_values`
    _unread: Any  # likewise; an `UnreadWrite`


class Trace(Builder):
    """A program in the making whose inputs are buffers and Python scalars. It owns those until it is flushed."""

    __slots__ = (
        "_host_arrays",
        "_host_bytes",
        "_input_slots",
        "_is_flushed",
        "_is_running",
        "_lock",
        "_results",
        "_run",
        "_waiting",
        "assigns",
        "calls_python",
        "cancellers",
        "differentiated",
        "is_closed",
        "is_staging",
        "is_stepwise",
        "limit",
        "mode",
        "watcher",
    )

    def __init__(self, mode: str, cancellers: tuple[Any, ...] = ()) -> None:
        Builder.__init__(self, 0, _precedent.steps)
        self.mode, self.is_stepwise = mode, mode == "stepwise"
        self.cancellers = cancellers  # the cancellation managers in whose blocks it is recorded
        self.limit = 0 if self.is_stepwise else MOST_PENDING_STEPS  # the first slot that calls for a flush
        self.watcher: Any = watching.watcher
        self.is_staging = False  # see `StagedTrace`
        self.is_closed = self.differentiated = self.assigns = self.calls_python = False
        self._results: list[ref[Value]] = []  # weak: what nobody holds by the flush is never stored
        untrack(self._results)
        self._input_slots: dict[Any, int] = {}
        self._host_arrays: list[tuple[ref[Value], int]] = []
        self._host_bytes = 0  # since they were last looked through
        self._lock: Any = _new_lock()
        self._run: Run | None = None
        self._waiting: list[Value] = []  # the values that the run computes
        self._is_running = self._is_flushed = False
        _traces.add(ref(self, _forget))

    def record(self, signature: Signature, operands: list[Any]) -> list[Value] | None:
        """Add a step, and give its results. None if a signal handler added one first."""
        first = self._slot_of(operands[0]) if operands else 0
        second = self._slot_of(operands[1]) if len(operands) > 1 else 0
        rest = self._rest_of(signature, operands) if len(operands) > 2 else ()
        if signature.is_kept or signature.calls_python:
            self._prepare_for(signature)
        if self.watcher is not None:
            self.watcher.recorded(self, signature)
        slot = self.slot_count
        # The values are listed first, so that a flush that sees the step fills them.
        value = self._listed(signature.result, slot)
        value.is_part, results = signature.gives_part, [value]
        for position in range(1, signature.result_count):
            results.append(self._listed(signature.results[position], slot + position))
        return results if self.add_at(slot, signature, first, second, rest) else None

    def _rest_of(self, signature: Signature, operands: list[Any]) -> tuple[int, ...]:
        """The slots of all operands but two. Those of a call are many, and mostly the same as in the precedent."""
        step = self.expected()
        expected = step.rest if step is not None and step.signature is signature else ()
        differs = not expected
        found: list[int] = []
        for index in range(len(operands) - 2):
            slot = self._slot_of(operands[2 + index])
            if not differs:
                usual = expected[index]
                if slot != usual:
                    differs, found = True, list(expected[:index])
            if differs:
                found.append(slot)
        return tuple(found) if differs else expected

    def _listed(self, value_type: ArrayType, slot: int) -> Value:
        value = pending(value_type, self, slot)
        self._results.append(untracked_reference(value))
        return value

    def _slot_of(self, operand: Any) -> int:
        if type(operand) is not Value:
            return self.add_input(operand)
        value = operand
        return value.slot if value.trace is self else self.input_for(value)

    def _prepare_for(self, signature: Signature) -> None:
        if not self.is_staging:
            self.calls_python = self.calls_python or signature.calls_python
            if signature.is_kept:
                _with_effects.add(self)
            if signature.is_stateful:
                self.limit = 0  # it runs at once, for its thread or the script may end before another flush

    def input_for(self, value: Value) -> int:
        """The slot of a value that is not a result of this trace."""
        if type(value.trace) is _Postponed and (slot := self._spliced(value)) is not None:
            return slot
        buffer = value.force()
        if not (buffer.uses or buffer.is_result) and value.type.nbytes >= _SMALLEST_COUNTED:
            self._count_host_array(value)
        return self._slot_for(buffer)

    def _count_host_array(self, value: Value) -> None:
        """Calls for a flush once that would free many. It would not free weights, or what a tape holds."""
        self._host_arrays.append((ref(value), value.type.nbytes))
        self._host_bytes += value.type.nbytes
        if self._host_bytes > _MOST_HOST_BYTES // 4:
            self._host_bytes = 0
            dropped = [nbytes for reference, nbytes in self._host_arrays if reference() is None]
            if sum(dropped) > _MOST_HOST_BYTES and len(dropped) > _FEW_HOST_ARRAYS:
                self.limit = 0

    def _spliced(self, value: Value) -> int | None:
        """Take over the steps that would make a postponed value dense, for what comes next may not need them."""
        slot, source = self._input_slots.get(value), value.trace
        if slot is None and isinstance(source, _Postponed) and source.may_splice():
            program = source.deferred.program
            moved = program.new_slots([self._slot_for(buffer) for buffer in source.deferred.ingredients])
            for step in program.steps:
                self.copy(step, moved)
            slot = self._input_slots[value] = moved[program.outputs[0]]
        return slot

    def _slot_for(self, buffer: Buffer) -> int:
        slot = self._input_slots.get(buffer)
        if slot is None:
            slot = self._input_slots[buffer] = self.add_input(buffer)
            buffer.uses += 1
        return slot

    def is_held(self, slot: int) -> bool:
        """Whether something still holds the value of a step's result."""
        return self._results[slot]() is not None

    def require_own(self, value: Value) -> None:
        """Raises if a tensor that holds this value must not be given one from this trace."""

    def is_tracked_outside(self, value: Value) -> bool:
        """Whether a level that the trace hides will follow this value."""
        return False

    def lasting(self, value: Value) -> Value:
        """The initial value of a variable, which outlives the trace."""
        return value

    def note_creation(self, variable: Holder) -> None:
        """A variable has been made."""

    def value_in(self, variable: Holder) -> Value:
        return variable._value

    def store(self, variables: list[Any], values: list[Any]) -> None:
        """Point the variables at the values. Neither a signal nor another thread can come between two of them."""
        for value in values:
            _before_storing(value)
        deque(map(setattr, variables, itertools.repeat("_value"), values), 0)

    def exchange(self, variable: Holder, old: Value, new: Value) -> bool:
        """Point a variable at `new`, unless it has been assigned since it held `old`."""
        _before_storing(new)
        if variable._value is not old:
            return False
        variable._value = new
        return True

    def buffer_of(self, value: Value) -> Buffer:
        # XLA may run a host kernel on another thread, while the one that flushes holds the lock and waits.
        if not (self._is_running and self.calls_python and users_code.depth):
            self.flush()
        run = self._run
        if value.trace is self and run is not None:
            self._fill(run.fork().finish())
        if value.trace is self:
            WAITING.throw()
        return value.force()

    def flush(self) -> None:
        """Run the steps and fill the results that are still alive. After Ctrl-C, the next call finishes the job.

        A call from code that has interrupted the run does nothing.
        """
        if self.watcher is None or self._is_flushed or not self.steps:
            self._flush()
        else:
            with self.watcher.flushing():
                self._flush()

    def _flush(self) -> None:
        with self._lock:
            self.is_closed = True
            if self._run is None and not self._is_flushed:
                self._start()
            if self._is_running or self._is_flushed:
                return
            self.steps, self.inputs, self._results, self._input_slots = [], [], [], {}
            if self._run is not None:
                try:
                    self._is_running = True
                    self._fill(self._run.finish())
                finally:
                    self._is_running = False
            self._is_flushed, self._run, self._waiting = True, None, []
            _with_effects.discard(self)
        if notices.waiting:
            notices.give()

    def _start(self) -> None:
        program, alive, outputs = self.finish(()), [], []
        for reference in self._results[:]:
            value = reference()
            if value is not None and value.slot < program.slot_count:
                alive.append(value)
                outputs.append(value.slot)
        inputs = self.inputs[: program.input_count]
        if self._run is not None or self._is_flushed or not (alive or self in _with_effects):
            return
        program = program.with_outputs(outputs)
        _precedent.steps = program.steps
        if self.cancellers and any([manager.is_cancelled for manager in self.cancellers]):
            run = start_failing(program, inputs, Failure(cancelled("pending ops"), ""), True)
        else:
            run = start(program, inputs, self.mode, self.differentiated or self.assigns)
        if self._run is None and not self._is_flushed:  # a signal handler may have done all this meanwhile
            self._waiting, self._run = alive, run

    def _fill(self, buffers: list[Buffer]) -> None:
        waiting = self._waiting
        for index in range(len(waiting)):
            value, buffer = waiting[index], buffers[index]
            if value.trace is self and type(buffer) is Deferred:
                value.trace = _Postponed(buffer)
            elif value.trace is self and buffer.failure is not WAITING:
                value.buffer = buffer
                value.trace = None

    def recover_from_fork(self) -> None:
        if free_if_abandoned(self._lock):
            self._is_running = False


class _Postponed(Trace):
    """What a value is pending on if a flush has left it as a few rows and their places. It has no steps of its own."""

    __slots__ = ("_splices", "deferred")

    def __init__(self, deferred: Any) -> None:
        Trace.__init__(self, "interpreted")
        self.deferred: Deferred = deferred
        self.is_closed = True
        self._splices = 0

    def may_splice(self) -> bool:
        """A value that is used again and again is better made dense once."""
        self._splices += 1
        return self._splices <= _MOST_SPLICES

    def buffer_of(self, value: Value) -> Buffer:
        program, ingredients = self.deferred.program, self.deferred.ingredients
        (buffer,) = start_on(value.type.device, program, ingredients[:], self.mode, False).finish()
        if value.trace is self:
            value.buffer = buffer
            value.trace = None
        return value.buffer


def _before_storing(value: Value) -> None:
    trace = value.trace
    if trace is not None:
        trace.assigns = True
        # A host kernel that reads the variable must find the value from before it was called.
        if trace.calls_python:
            trace.flush()


def cancelled(op: str) -> CancelledError:
    return CancelledError(f"{op}: cancelled by a CancellationManager. Run it again under a new manager, or under none.")


class _UsersCode(threading.local):
    depth = 0  # how many host kernels and hooks this thread is inside


_new_lock = type(threading.RLock())  # `RLock` itself is a Python function around this class
users_code = _UsersCode()
_precedent = Precedent()
_traces: set["ref[Trace]"] = set()
_forget = _traces.discard
# Nothing else holds a trace for the sake of its side effects.
_with_effects: set[Trace] = set()


def flush_all() -> None:
    for reference in list(_traces):
        if (trace := reference()) is not None:
            trace.flush()


def flush_effects() -> None:
    for trace in list(_with_effects):
        trace.flush()


def _after_fork() -> None:
    _with_effects.clear()  # they are the parent's to run
    for reference in list(_traces):
        if (trace := reference()) is not None:
            trace.recover_from_fork()


at_fork(after_in_child=_after_fork)
