"""The executor that runs a program step by step, with whatever kernels it is given."""

from typing import Any

from autotape._src.base import reraise_from_handler, without_warnings
from autotape._src.execute.buffers import Buffer, failed
from autotape._src.execute.counters import counters
from autotape._src.execute.failures import WAITING, Failure, FailureMap
from autotape._src.execute.runs import Run
from autotape._src.ir import inline_calls
from autotape._src.ir.dataflow import is_live, last_uses
from autotape._src.ir.program import Body, Program, Step
from autotape._src.ir.signatures import Signature
from autotape._src.ir.types import ArrayType
from tape_ops.arrays.values import assign
from tape_ops.kit.errors import ExecutionError

LARGE_STEP_BYTES = 2**18
# Copying a smaller array costs less than finding out whether it may be written to.
LARGE_WRITE_BYTES = 2**17


class Kernels:
    """How the steps of one kind of device are computed. This base works on the buffers themselves."""

    __slots__ = ()

    def for_run(self, is_aside: bool) -> "Kernels":
        """Kernels that keep state give each run its own. A side run carries on from theirs."""
        return self

    def load(self, buffer: Buffer) -> Any:
        """What `run` takes in place of a buffer. It may find that the buffer has failed."""
        buffer.donatable = False  # a skipped assignment gives its array to a second buffer
        return buffer

    def load_scalar(self, scalar: Any, value_type: ArrayType) -> Any:
        return scalar

    def run(self, step: Step, slots: list[Any]) -> Any:
        """The result, or a sequence of results if the op has several. The operands are in `slots`."""
        raise NotImplementedError

    def store(self, result: Any) -> Buffer:
        return result.twin()

    def failure(self, error: Exception, signature: Signature) -> Failure:
        return Failure(error, signature.op.name)


class FailingKernels(Kernels):
    """For a program that must not run. Each result fails, and each variable keeps its value."""

    __slots__ = ("_failure",)

    def __init__(self, failure: Failure) -> None:
        self._failure = failure

    def run(self, step: Step, slots: list[Any]) -> Any:
        raise self._failure.error_class

    def failure(self, error: Exception, signature: Signature) -> Failure:
        return self._failure


class Listing:
    """A program, with what one pass over it tells: which steps have to run, and when each slot is done with."""

    __slots__ = ("input_types", "nbytes", "program", "steps", "uses", "writes")

    def __init__(self, program: Program) -> None:
        self.program = program
        self.uses = last_uses(program)
        self.steps: list[Any] = []  # None for a dead step
        self.input_types: list[Any] = [None] * program.input_count  # None for an input that nothing reads
        self.writes: list[Step] = []  # the steps that change a part of a large array
        self.nbytes = 0.0  # of the operands and results of all steps
        self._list_steps()

    def _list_steps(self) -> None:
        least_write_bytes = LARGE_WRITE_BYTES
        for step in self.program.steps:
            if is_live(step, self.uses):
                self.steps.append(step)
                nbytes = step.signature.nbytes
                self.nbytes += nbytes
                if nbytes >= least_write_bytes and is_large_write(step.signature):
                    self.writes.append(step)
                for position in range(step.arity):
                    slot = step.operand(position)
                    if slot < 0:
                        self.input_types[~slot] = step.signature.operands[position]
            else:
                self.steps.append(None)


def is_large_write(signature: Signature) -> bool:
    return signature.op.writes is not None and signature.result.nbytes >= LARGE_WRITE_BYTES


def runs_whole(body: Body) -> bool:
    """Whether the evaluator takes a call of this body as it is. If not, the call has to be inlined.

    Inlining costs as much as a small step does. It pays where steps are large, and can then be dropped or freed singly.
    """
    if body.listing is None:
        flat = inline_calls(body)
        is_small = all([_is_small(step.signature) for step in flat.steps])
        has_own_outputs = min(flat.outputs) >= 0 and len(set(flat.outputs)) == len(flat.outputs)
        body.listing = Listing(flat) if is_small and has_own_outputs else False
    return body.listing is not False


def _is_small(signature: Signature) -> bool:
    is_plain = signature.is_on_default and not (signature.calls_python or signature.is_kept)
    return is_plain and signature.nbytes < LARGE_STEP_BYTES


class Evaluation(Run):
    """The outputs of its program must be results of steps, and distinct."""

    __slots__ = ("_failures", "_inputs", "_is_aside", "_kernels", "_listing", "_next", "_slots", "_started")

    def __init__(self, listing: Listing, kernels: Kernels, inputs: list[Any], is_aside: bool = False) -> None:
        self._listing = listing
        self._kernels = kernels.for_run(is_aside)
        self._inputs = inputs
        self._is_aside = is_aside
        self._slots: list[Any] | None = None
        self._failures: FailureMap | None = None  # made at the first failure
        self._next = 0
        self._started = -1  # the latest stateful step to have begun

    def quietly(self) -> "Evaluation":
        """Its failures will be raised only by what is read."""
        self._failures = FailureMap(is_quiet=True)
        return self

    def fork(self) -> Run:
        twin = Evaluation(self._listing, self._kernels, list(self._inputs), True)
        twin._slots = None if self._slots is None else list(self._slots)
        twin._failures = None if self._failures is None else self._failures.copy()
        twin._next = self._next
        return twin

    def finish(self) -> list[Buffer]:
        return without_warnings(self._finish)

    def _finish(self) -> list[Buffer]:
        if self._slots is None:
            counters.add("interpreted_runs")
            self._slots = self._loaded()
        # Otherwise a step would hold all variables twice, with their old and their new values.
        self._inputs.clear()
        self._run_steps(self._slots)
        return [self._stored(self._slots, slot) for slot in self._listing.program.outputs]

    def _failure_map(self) -> FailureMap:
        if self._failures is None:
            self._failures = FailureMap()
        return self._failures

    def _loaded(self) -> list[Any]:
        slots, types = self._listing.program.filled(None), self._listing.input_types
        for index in range(len(types)):
            given = self._inputs[index]
            if types[index] is None:
                continue
            if not isinstance(given, Buffer):
                slots[~index] = self._kernels.load_scalar(given, types[index])
                continue
            buffer = given
            if buffer.failure is None:
                slots[~index] = self._kernels.load(buffer)
            if buffer.failure is not None or buffer.skipped:
                self._failure_map().admit(~index, buffer.failure, buffer.skipped)
        return slots

    def _run_steps(self, slots: list[Any]) -> None:
        steps, uses = self._listing.steps, self._listing.uses
        for index in range(self._next, len(steps)):
            step = steps[index]
            if step is None:
                continue
            failure = None
            if step.signature.body is not None:
                self._call(step, slots)
            elif self._failures is not None or self._is_aside or step.signature.is_stateful:
                failure = self._obstacle(step, index, slots) or self._compute(step, slots)
            else:
                failure = self._compute(step, slots)
            if failure is not None:
                self._failure_map().fail(step, failure)
                if step.signature.op is assign:
                    slots[step.slot] = slots[step.operands[0]]
            self._next = index + 1
            for position in range(step.arity):
                slot = step.operand(position)
                last_use = uses[slot]
                if last_use == index:
                    slots[slot] = None

    def _call(self, step: Step, slots: list[Any]) -> None:
        body, inner = step.signature.body, Evaluation.__new__(Evaluation)
        inner._listing, inner._kernels, inner._is_aside, inner._next = body.listing, self._kernels, False, 0
        inner._failures = None if self._failures is None else self._failures.inside(step)
        program = inner._listing.program
        own = program.filled(None)
        for position in range(step.arity):
            own[~position] = slots[step.operand(position)]
        inner._run_steps(own)
        for position in range(len(program.outputs)):
            slot = program.outputs[position]
            slots[step.slot + position] = own[slot]
        if inner._failures is not None:
            self._failure_map().take_results(step, inner._failures, program.outputs)

    def _obstacle(self, step: Step, index: int, slots: list[Any]) -> Failure | None:
        """The failure that keeps a step from being computed."""
        signature, failures = step.signature, self._failure_map()
        if self._is_aside and (signature.calls_python or signature.is_kept):
            return WAITING
        failure = failures.inherit(step)
        if signature.op is assign and failure is None and step.operands[0] in failures.failed:
            slots[step.operands[0]] = slots[step.operands[1]]  # its kernel wants an old value, and ignores it
        if signature.is_stateful and failure is None:
            if self._started == index:
                return Failure(ExecutionError(f"{signature.op}: it was interrupted. Call it again."), "")
            self._started = index
        return failure

    def _compute(self, step: Step, slots: list[Any]) -> Failure | None:
        signature = step.signature
        try:
            result = self._kernels.run(step, slots)
        except Exception as error:
            reraise_from_handler(error)
            return self._kernels.failure(error, signature)
        if signature.multiple_results:
            for position in range(signature.result_count):
                slots[step.slot + position] = result[position]
        else:
            slots[step.slot] = result
        return None

    def _stored(self, slots: list[Any], slot: int) -> Buffer:
        failures = self._failures
        if failures is not None and slot in failures.failed:
            return failed(failures.failed[slot])
        try:
            buffer = self._kernels.store(slots[slot])
        except MemoryError as error:
            reraise_from_handler(error)
            return failed(Failure(error, "storing a result"))
        if failures is not None:
            buffer.skipped = failures.skipped.get(slot, ())
        return buffer
