"""What each thread is recording, and the one way in for every op: `State.apply`."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

from autotape._src.base import WeakMap, as_dtype
from autotape._src.base.threads import thread_number
from autotape._src.ir import Attrs, Numerics, call, signature_in, signature_of, signature_table, unscoped_signatures
from autotape._src.ir.program import Program
from autotape._src.ir.signatures import Signature
from autotape._src.ir.types import ArrayType
from autotape._src.record.trace import Holder, Trace, Value, computed, users_code
from tape_ops.arrays.values import assign, identity, stop_gradient
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError, DTypeError, TapeError
from tape_ops.kit.op import Op

MODES = ("auto", "compiled", "interpreted", "stepwise")
_DIGEST_MASK = 2**48 - 1  # so that the hash never overflows a C integer
_jax_precision: Any = jax.default_matmul_precision
# For each value that `substitute` has put in a variable's place, the levels that were there before. To them it is
# only a tensor, while those that begin later take it for the variable.
substitutes = WeakMap()


class Level:
    """Something that is told of every op on its thread, such as a tape or an accumulator.

    Levels are told outermost first, and ops that a level runs in response are seen only by those outside it.
    """

    __slots__ = ("__weakref__", "owner", "pauses")

    def __init__(self, owner: object) -> None:
        self.owner = weakref.ref(owner)  # the object that the user holds
        self.pauses = 0  # it takes no note of ops while there is any

    def record(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        """An op through which derivatives flow."""

    def record_cut(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        """An op through which no derivative flows, or an assignment."""

    def read_variable(self, variable: Any, value: Value) -> None:
        """An op is about to use the value that a variable holds."""

    def assigning(self, variable: Any) -> None:
        """The variable is about to get a new value."""

    def export(self, handle: Any) -> None:
        """The data is about to leave for NumPy or Python."""

    def answers_for_exports(self) -> bool:
        """Whether it sees to it that no derivative is lost to NumPy in silence, as a custom rule does."""
        return False

    def tracks(self, value: Value) -> bool:
        """Whether derivatives flow through this value."""
        return False

    def follows(self, variable: Any) -> bool:
        """Whether derivatives would flow through a read of this variable."""
        return False

    def is_source(self, value: Value) -> bool:
        """Whether the user asked for derivatives with respect to this value."""
        return False


class Inspector(Level):
    """A level that is also told on whose behalf ops run. While there is one, rules are run rather than cached."""

    __slots__ = ()

    def differentiating(self, mode: str, signature: Signature, result: Value) -> AbstractContextManager[None]:
        """Surrounds the rule of the op that made `result`."""
        raise NotImplementedError

    def deliver(self, values: Sequence[Value | None], role: str) -> None:
        """These values are about to be differentiated, or given to the user as derivatives."""
        raise NotImplementedError


class Setting:
    """What one `with` block chooses. Blocks of asyncio tasks end in any order, so each takes away its own."""

    __slots__ = ("choice", "kind")

    def __init__(self, kind: str, choice: Any) -> None:
        self.kind = kind  # "device", "mode", "numerics" or "canceller"
        self.choice = choice


class State:
    """One thread's pending trace, its levels, and its settings. Only its own methods change those."""

    __slots__ = (
        "_default_mode",
        "_known_dtype",
        "_known_precision",
        "_numerics",
        "_settings",
        "_signatures",
        "cancellers",
        "inspector",
        "levels",
        "mode",
        "retyping",
        "scope",
        "snapshots",
        "trace",
    )

    def __init__(self) -> None:
        self.levels: tuple[Level, ...] = ()
        self.inspector: Inspector | None = None
        # Set by the gradient checker while variables hold wider dtypes, for traces count on those being fixed.
        self.retyping: object | None = None
        # What reads of some variables give: their substitutes or, in a custom rule, what its function left in them.
        self.snapshots: dict[Any, Value] | None = None
        self._default_mode = checked_mode(os.environ.get("AUTOTAPE_EXECUTION") or "auto", "AUTOTAPE_EXECUTION")
        self.trace = Trace(self._default_mode)
        self._use(())

    # Ops

    def apply(self, op: Op, operands: list[Any], attrs: Attrs = ()) -> list[Value]:
        """Apply an op to values and Python scalars. Its attributes are pairs, with hashable values."""
        # A digest that is then verified: building a tuple to look up would be a fifth of the cost of an op.
        digest = hash(op) ^ hash(attrs) if attrs else hash(op)
        for operand in operands:
            digest = (digest & _DIGEST_MASK) * 8191 + _digest_of(operand)
        signature = self._signatures.get(digest, False)
        if not _is_for(signature, op, attrs, operands):
            signature = self._signatures.get(digest, True)
            if not _is_for(signature, op, attrs, operands):
                signature = None
        if signature is None or self._is_outdated(signature.heeds_precision):
            types = [_type_of(operand) for operand in operands]
            signature = signature_in(self.scope, op, attrs, *types, numerics=self.numerics())
            self._signatures.put(digest, signature)
        if signature.scalar_ranges:
            signature.check_scalars(operands)
        return self.emit(signature, operands)

    def emit(self, signature: Signature, operands: list[Any]) -> list[Value]:
        """`apply`, once the signature is known."""
        results = self.append(signature, operands)
        self.tell(signature, operands, results)
        return results

    def append(self, signature: Signature, operands: list[Any]) -> list[Value]:
        """Add a step to the pending trace, unseen by the levels."""
        while True:
            trace = self.trace
            # A host kernel that reads a variable must not have to wait for the trace that it is in.
            if trace.is_closed or (signature.calls_python and trace.assigns):
                self.flush()
                continue
            results = trace.record(signature, operands)
            if results is None:
                continue
            first = results[0]
            if first.slot < trace.limit and not trace.is_closed:
                return results
            self.flush()
            if first.trace is None:  # otherwise it came too late for a flush by another thread
                if trace.is_stepwise and first.buffer.failure is not None:
                    first.buffer.failure.throw()
                return results

    def tell(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        for level in self.levels:
            if signature.differentiable:
                level.record(signature, operands, results)
            else:
                level.record_cut(signature, operands, results)

    def renamed(self, value: Value, shares: bool = False) -> Value:
        """`alias`, unseen by the levels."""
        if value.trace is None and not self.trace.is_staging:
            return computed(value.type, value.buffer if shares else value.buffer.unshared())
        return self.append(_signature_on(identity, value.type, 1), [value])[0]

    def alias(self, value: Value, differentiable: bool = True, shares: bool = False) -> Value:
        """The same data under a new identity. Memory that someone else could write to is copied, unless it `shares`."""
        value.is_read = True
        signature = _signature_on(identity if differentiable else stop_gradient, value.type, 1)
        # A staged program must show where derivatives stop.
        twin = self.append(signature, [value])[0] if self.trace.is_staging else self.renamed(value, shares)
        if self.levels:
            self.tell(signature, [value], [twin])
        return twin

    def replay(self, program: Program, arguments: Sequence[Any]) -> list[Value]:
        """Apply the steps of a program one by one, and give its outputs."""
        slots = program.new_slots(arguments)
        for step in program.steps:
            signature, operands = step.signature, [slots[step.operand(each)] for each in range(step.arity)]
            results = self.replay(signature.body, operands) if signature.op is call else self.emit(signature, operands)
            for position in range(signature.result_count):
                slots[step.slot + position] = results[position]
        return [slots[slot] for slot in program.outputs]

    def flush(self) -> None:
        trace = self.trace
        if not trace.is_staging:
            trace.flush()
            if self.trace is trace:
                self.trace = Trace(self.mode, self.cancellers)

    # Variables

    def read(self, handle: Holder) -> Value:
        """The value of a tensor or a variable, for use as an operand."""
        if handle._operand is not None:
            handle._operand.is_read = True
            return handle._operand
        value = self.peek(handle)
        if value.trace is None and value.buffer.skipped:
            value.buffer.report_skipped()
        earlier = substitutes.get(value) if self.snapshots else None
        for level in self.levels:
            if earlier is None or level not in earlier:
                level.read_variable(handle, value)
        return value

    def peek(self, variable: Holder) -> Value:
        """`read`, unseen by the levels."""
        if self.snapshots and variable in self.snapshots:
            return self.snapshots[variable]
        return self.trace.value_in(variable)

    def assignment(self, variable: Holder, old: Value, new: Value) -> Value:
        """Record that a variable goes from `old` to `new`, and give the value to store in it."""
        signature = _signature_on(assign, old.type, 2)
        new.is_read, results = True, self.append(signature, [old, new])
        if self.snapshots and variable in self.snapshots:
            if substitutes.get(self.snapshots[variable]) is not None:
                raise ArgumentError(
                    "assign: a tensor stands in for the variable here, by at.substitute or because its module is "
                    "being differentiated. Assign outside, or leave the variable out."
                )
            del self.snapshots[variable]
        for level in self.levels:
            level.record_cut(signature, [new], results)
            level.assigning(variable)
        return results[0]

    def assign(self, variables: list[Any], values: list[Any]) -> None:
        """Give each variable its value, of the same type: all of them or, if this is interrupted, none."""
        stored = []
        for index in range(len(variables)):
            stored.append(self.assignment(variables[index], self.trace.value_in(variables[index]), values[index]))
        self.trace.store(variables, stored)

    def update(self, variable: Holder, op: Op, operand: Value) -> None:
        """Assign `op` of a variable and an operand to it. If another assignment comes between, it is done again."""
        while True:
            old = self.trace.value_in(variable)
            signature, operands = _unscoped((op, (), old.type, operand.type)), [old, operand]
            results = self.append(signature, operands)
            for level in self.levels:
                level.record_cut(signature, operands, results)
            new = self.assignment(variable, old, results[0])
            if self.trace.exchange(variable, old, new):
                return

    # Levels

    def is_observed(self) -> bool:
        """Whether some level would take note of an op."""
        for level in self.levels:  # noqa: SIM110  # it is compiled
            if not level.pauses:
                return True
        return False

    def push(self, level: Level, op: str) -> None:
        """Begin the `with` block of a user's tape or accumulator."""
        if level in self.levels:
            raise TapeError(f"{op}: it is already recording. Leave its `with` block before entering it again.")
        # Ctrl-C can land between a block and its __exit__, and leave a level behind that nothing can use.
        levels = tuple([active for active in self.levels if active.owner() is not None])
        if not levels and self.trace.differentiated:
            self.flush()  # a new step begins
        self.levels = (*levels, level)

    def remove(self, level: Level) -> None:
        self.levels = tuple([active for active in self.levels if active is not level])

    @contextlib.contextmanager
    def within(self, level: Level) -> Iterator[None]:
        """Make a level of the library's own the innermost. Unlike `push`, this never ends a step."""
        try:
            self.levels = (*self.levels, level)
            yield
        finally:
            self.remove(level)

    @contextlib.contextmanager
    def inspected_by(self, inspector: Inspector) -> Iterator[None]:
        try:
            # Outermost, so that it hears of the ops that other levels run.
            self.inspector, self.levels = inspector, (inspector, *self.levels)
            yield
        finally:
            self.inspector = None
            self.remove(inspector)

    def call_seen_by(self, levels: tuple[Level, ...], function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Call a function with other levels. Unlike a `with` block, this leaves no gap for Ctrl-C."""
        outer = self.levels
        try:
            self.levels = levels
            return function(*arguments)
        finally:
            self.levels = outer

    def call_into(self, trace: Trace, function: Callable[[], Any]) -> Any:
        """Call a function whose ops go to another trace, and that no level hears of."""
        outer = self.trace
        try:
            self.trace = trace
            return self.call_seen_by((), function, ())
        finally:
            self.trace = outer

    @contextlib.contextmanager
    def overriding(self, **fields: Any) -> Iterator[None]:
        """Give `levels`, `snapshots` or `retyping` another value inside the block."""
        outer = {name: getattr(self, name) for name in fields}
        try:
            for name, value in fields.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in outer.items():
                setattr(self, name, value)

    # Settings

    def numerics(self) -> Numerics:
        if self._is_outdated(True):
            self._use(self._settings)
        return self._numerics

    def _is_outdated(self, minds_precision: bool) -> bool:
        """Another thread may set the default dtype, and jax tells nobody of a change of its precision."""
        return self._known_dtype is not _process_dtype or (
            minds_precision and self._known_precision != _jax_precision.value
        )

    def as_choice(self, fields: dict[str, Any]) -> Any:
        """For a block that sets these fields of the numerics. Its precision gives way to an inner jax block."""
        return fields, _jax_precision.value

    def enter(self, setting: Setting) -> None:
        self._use((*self._settings, setting))

    def leave(self, setting: Setting) -> None:
        settings = self._settings
        for index in range(len(settings) - 1, -1, -1):
            if settings[index] is setting:
                return self._use(settings[:index] + settings[index + 1 :])

    def _use(self, settings: tuple[Setting, ...]) -> None:
        scope, mode = None, self._default_mode
        cancellers: tuple[Any, ...] = ()
        dtype, precision = _process_dtype, _jax_precision.value
        numerics = Numerics(dtype, None, precision or "default")
        for setting in settings:
            if setting.kind == "device":
                scope = setting.choice
            elif setting.kind == "mode":
                mode = setting.choice
            elif setting.kind == "numerics":
                fields, precision_at_entry = setting.choice
                numerics = numerics._replace(**fields)
                if precision_at_entry != precision:
                    numerics = numerics._replace(precision=precision or "default")
            else:
                cancellers = (*cancellers, setting.choice)
        # Each has its own table of signatures, so an op finds its device and dtypes with no look-up of its own.
        self._signatures = signature_table(scope, numerics).shortlist
        self._numerics, self._known_dtype, self._known_precision = numerics, dtype, precision
        self._settings, self.scope, self.mode, self.cancellers = settings, scope, mode, cancellers
        trace = self.trace
        # The ops of a staged trace belong to the block in which they are replayed.
        if (trace.mode != mode or trace.cancellers != cancellers) and not trace.is_staging:
            self.trace = Trace(mode, cancellers)


def _type_of(operand: Any) -> Any:
    if type(operand) is not Value:
        return type(operand)
    value = operand
    return value.type


def _digest_of(operand: Any) -> int:
    if type(operand) is not Value:
        return 0 if type(operand) is float else -1
    value = operand
    return value.type.serial


def _is_for(signature: Signature | None, op: Op, attrs: Attrs, operands: list[Any]) -> bool:
    if signature is None:
        return False
    key = signature.key
    if key[0] is not op or len(key) != 2 + len(operands) or (key[1] is not attrs and key[1] != attrs):
        return False
    for position in range(len(operands)):  # noqa: SIM110  # it is compiled
        if key[2 + position] is not _type_of(operands[position]):
            return False
    return True


def _signature_on(op: Op, value_type: ArrayType, count: int) -> Signature:
    """For an op whose operands are all of one type. It stays on their device, whatever the scope."""
    return _unscoped((op, (), value_type) if count == 1 else (op, (), value_type, value_type))


def _unscoped(key: tuple[Any, ...]) -> Signature:
    return unscoped_signatures.recent.get(key) or signature_of(*key)


def checked_mode(mode: str, op: str) -> str:
    if mode not in MODES:
        raise ArgumentError(f"{op}: there is no execution mode {mode!r}. Use one of {', '.join(map(repr, MODES))}.")
    return mode


def as_default_dtype(dtype: Any, op: str) -> Any:
    # Elsewhere `float` stands for the default. Here it can only mean what it does in NumPy.
    chosen = dtypes.FLOAT64 if dtype is float else as_dtype(dtype, op)
    if dtypes.kind(chosen) is not dtypes.Kind.REAL:
        raise DTypeError(f"{op}: the default cannot be {chosen}. Use a real floating dtype; complex numbers follow it.")
    return chosen


_process_dtype = as_default_dtype(os.environ.get("AUTOTAPE_DEFAULT_DTYPE") or "float32", "AUTOTAPE_DEFAULT_DTYPE")


def use_default_dtype(dtype: Any) -> None:
    global _process_dtype
    _process_dtype = dtype


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.state = State()


_per_thread = _PerThread()
_latest_state, _latest_thread = _per_thread.state, 0


def current_state() -> State:
    """`local.state`. It remembers the thread that asked last, for a `threading.local` is a tenth of an op's cost."""
    global _latest_state, _latest_thread
    thread = thread_number()
    if not thread:
        return _per_thread.state
    if thread != _latest_thread:
        # Freeing the earlier state may run Python and switch threads, so that waits until the two agree again.
        state, earlier = _per_thread.state, _latest_state
        _latest_state, _latest_thread = state, thread
        del earlier
        return state
    return _latest_state


class _Local:
    __slots__ = ()

    @property
    def state(self) -> State:
        return current_state()

    @state.setter
    def state(self, state: State) -> None:
        global _latest_thread
        _per_thread.state = state
        _latest_thread = 0


local = _Local()
dtypes.take_default_from(lambda: local.state.numerics().default)


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """For the user's code in the middle of a flush. Its ops get a state of their own, and are run at its end."""
    outer = local.state
    try:
        users_code.depth += 1
        local.state = inner = State()
        inner.enter(Setting("mode", outer.mode))
        yield
        inner.flush()
    finally:
        local.state = outer
        users_code.depth -= 1


def value_of(handle: Holder) -> Value:
    """The value that a tensor or a variable has now. No level is told."""
    if handle._operand is not None:
        handle._value.is_read = True
        return handle._value
    return current_state().peek(handle)


def repoint(handle: Holder, value: Value) -> None:
    """Make a tensor or a variable point at another value, with no step recorded and no level told."""
    handle._value, handle._operand = value, None if handle._operand is None else value


def point(handle: Holder, value: Value, operand: Value) -> None:
    """Set up a handle that stands for another value when it is an operand."""
    handle._value, handle._operand = value, operand
