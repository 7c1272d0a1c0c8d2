"""The executor that runs a whole program as one XLA executable."""

import collections
import functools
import itertools
import logging
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape._src.base import restoring, uncollected, untracked_reference
from autotape._src.execute import memory, notices
from autotape._src.execute.buffers import Buffer, require_xla
from autotape._src.execute.counters import counters
from autotape._src.execute.failures import Failure, FailureMap
from autotape._src.execute.xla import donation, platforms
from autotape._src.execute.xla.inputs import InputLayout
from autotape._src.execute.xla.lowering import lower
from autotape._src.execute.xla.placement import Placement
from autotape._src.execute.xla.shadows import Shadow
from autotape._src.execute.xla.widths import is_wide, sealing
from autotape._src.ir import Program, Signature, driver_of, is_host, lift_index_checks, local_devices, program_of_step
from tape_ops.arrays.indexing import IN_RANGE, checked_index, index_extremes
from tape_ops.kit.errors import DeviceError, ExecutionError

# The latest results, which the device may still be working on.
in_flight: collections.deque[weakref.ref[Buffer]] = collections.deque(maxlen=1024)

_LARGE_RESULT_BYTES = 2**20
_MOST_COPIED_OFF_THE_HOST = 8 * 2**20
# On the host, `device_put` takes as long as handing over a small NumPy array so many times.
_USES_THAT_REPAY_AN_UPLOAD = 32
_SLOW_TO_COPY_BYTES = 2**18
_log = logging.getLogger("autotape")


class Executable:
    """A flat program, compiled for a placement. Its outputs must be results of steps."""

    def __init__(self, program: Program, placement: Placement, example: list[Any] | None = None) -> None:
        """With an `example` of its inputs it takes scalars where that has them, and may destroy what is spent."""
        require_xla(str(program.steps[0].signature.op) if len(program.steps) == 1 else "compiled program")
        if obstacle := platforms.first_obstacle(program, placement.platform):
            raise DeviceError(obstacle if placement.is_parallel else f"{obstacle} Such steps run on the CPU.")
        self._placement, self._x64 = placement, is_wide(program)
        # The driver of a local accelerator.
        self._accelerator = None if placement.on_host or placement.is_parallel else driver_of(placement.device)
        self._layout = layout = InputLayout(program, example)
        liftable = set(layout.buffers) if example is not None and placement.lifts_checks else ()
        self._program, self._checked_first = lift_index_checks(program, liftable)
        steps, types = self._program.steps, self._program.slot_types()
        self._output_types = [types[slot] for slot in self._program.outputs]
        self._checked = [step for step in steps if step.signature.op.check is not None]
        self._shadow = None if self._accelerator is None or example is None else Shadow(self._program)
        # The user's Python may read what the program was given.
        self.calls_python = any([step.signature.calls_python for step in steps])
        donated = [] if example is None or self.calls_python else donation.choose(program, layout, example)
        self._donated = {index: layout.buffers.index(index) for index in donated}
        donated_bytes = sum([layout.types[index].nbytes for index in donated])
        fewest_shunned = memory.WORTH_CHECKING if self._accelerator is None else _MOST_COPIED_OFF_THE_HOST
        self._shuns_copies = not placement.is_parallel and donated_bytes >= fewest_shunned
        # The classes of the arguments with which a run has completed. Only those are trusted with donations.
        self._proven: set[tuple[type, ...]] = set()
        self._latest_scalars: tuple[bytes | None, int, list[Any]] = (None, 0, [])  # with how often they have come
        # An upload changes the classes of the arguments, and a late run on copies would add to the peak of memory.
        may_wait = placement.on_host and not (placement.is_parallel or donated)
        self._uses_before_upload = _USES_THAT_REPAY_AN_UPLOAD if may_wait else 1
        self._host_bytes = 0
        # The kernel of one op is a part of the interpreter, and does not count as a program. A loop or a branch does.
        has_body = any([isinstance(each, Program) for step in steps for each in step.signature.attrs.values()])
        self._is_host_kernel = example is None and placement.on_host and not has_body
        self._call, self._is_spoilt = self._in_jax(self._compiled), False

    def _in_jax(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call it at the program's width. The collector is paused, unless the user's Python may run meanwhile."""
        call = function if self.calls_python else functools.partial(uncollected, function)
        if jax.enable_x64.value == self._x64:
            return call(*arguments)
        with restoring(jax.enable_x64), jax.enable_x64(self._x64):
            return call(*arguments)

    def _compiled(self) -> Any:
        placement, layout, began = self._placement, self._layout, time.perf_counter()
        steps = self._program.steps
        largest_result = max([each.nbytes for step in steps for each in step.signature.results], default=0)
        if placement.on_host:
            # XLA might fuse such a result away, but then the two executors would disagree on what fails.
            memory.require(largest_result * driver_of(placement.device).component_count, "compiled program")
        # The interpreter, the compiler and the executable each leave memory behind that the next cannot use.
        gives_back = placement.on_host and largest_result >= _LARGE_RESULT_BYTES and len(self._program.steps) > 1
        if gives_back:
            memory.give_back()
        function = functools.partial(lower, self._program, layout, placement.agree)
        if self._x64 and placement.platform == "TPU":
            function = functools.partial(sealing, function)
        with jax.disable_jit(False):
            arguments = [
                jax.ShapeDtypeStruct(placement.shape_of(each), each.dtype, sharding=placement.sharding)
                for each in map(layout.types.__getitem__, layout.buffers)
            ] + [
                jax.ShapeDtypeStruct((len(indices),), dtype, sharding=placement.shared_sharding)
                for dtype, indices in layout.scalars.items()
            ]
            jitted = placement.jit(function, layout, list(self._donated.values()))
            compiled = jitted.lower(*arguments).compile()
        if gives_back:
            memory.give_back()
        if placement.on_host and (sizes := compiled.memory_analysis()) is not None:
            self._host_bytes = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        seconds = time.perf_counter() - began
        if not self._is_host_kernel:
            counters.add("compilations")
        counters.add("compile_seconds", seconds)
        _log.debug("compiled %d steps for %s in %.3f s", len(self._program.steps), placement.device, seconds)
        # `compiled` is called through Python, where a signal could lose results whose inputs were donated.
        return jitted if self._donated else compiled

    def apply(self, arrays: Sequence[Any]) -> list[Any]:
        """Run as a kernel: on arrays, and raising what a check finds."""
        require_xla(str(self._program.steps[0].signature.op))
        results, summaries = self._in_jax(self._call, *arrays)
        for failure in self._failed_checks(summaries, {}).values() if summaries else ():
            failure.throw()
        return results

    def launch(self, inputs: list[Any], raw_results: list[Any], was_interpreted: bool) -> None:
        """Start a run, and append what it gives to `raw_results`. If this raises, each input is intact or deleted."""
        require_xla("compiled program")
        memory.require(self._host_bytes, "compiled program")
        for check in self._checked_first:
            if IN_RANGE.fails(extremes := inputs[check.input].index_range(), **check.signature.attrs):
                raise IN_RANGE.error(extremes, **check.signature.attrs)
        if self._is_spoilt:
            self._call, self._proven, self._is_spoilt = self._in_jax(self._compiled), set(), False
        self._in_jax(self._start, inputs, raw_results, was_interpreted)
        counters.add("compiled_runs")

    def _start(self, inputs: list[Any], raw_results: list[Any], was_interpreted: bool) -> None:
        placement = self._placement
        # An accelerator compiles at first sight, and has less memory to spare.
        may_take_over = self._accelerator is not None or (was_interpreted and not self._proven)
        has_taken_over = may_take_over and self._take_over(inputs)
        arguments = [self._on_device(inputs[index]) for index in self._layout.buffers] + self._scalars(inputs)
        if self._shuns_copies:  # so that the classes never change
            sharding = placement.sharding
            arguments = [jax.device_put(each, sharding) if type(each) is np.ndarray else each for each in arguments]
        # With new classes of arguments, jax runs Python after the call, where Ctrl-C would lose the results.
        classes = tuple(map(type, arguments)) if self._donated else ()
        is_proven = classes in self._proven
        for index, position in self._donated.items():
            if not ((is_proven or has_taken_over) and inputs[index].donatable and donation.claim(inputs, index)):
                arguments[position] = placement.copied(arguments[position])
        if is_proven or has_taken_over:
            # With the collector paused no Python runs here, so no signal finds the inputs gone and the results absent.
            raw_results.extend(itertools.starmap(self._call, [arguments]))
        else:
            self._call_on_trial(arguments, raw_results)
        self._proven.add(classes)

    def _call_on_trial(self, arguments: list[Any], raw_results: list[Any]) -> None:
        try:
            raw_results.append(jax.block_until_ready(self._call(*arguments)))
        except BaseException:
            # After a first call that raised, jax would run Python around every call.
            self._is_spoilt = bool(self._donated)
            raise

    def _take_over(self, inputs: list[Any]) -> bool:
        """A first run works on copies, in case it fails. Large copies are the greater risk."""
        if not self._shuns_copies:
            return False
        for index in self._donated:
            donation.take_over(inputs, index, self._placement.sharding)
        if self._placement.on_host:
            memory.give_back()
        return True

    def _scalars(self, inputs: list[Any]) -> list[Any]:
        """The packs of Python scalars. Once they keep repeating, they stay on the device."""
        if not self._layout.scalars:
            return []
        scalars = self._layout.scalar_bits(inputs)
        previous, repeats, packs = self._latest_scalars
        if scalars != previous:
            repeats, packs = 0, [self._placement.shared(each) for each in self._layout.pack_scalars(inputs)]
        elif repeats == self._uses_before_upload:
            packs = jax.device_put(packs, self._placement.shared_sharding)
        self._latest_scalars = scalars, repeats + 1, packs
        return packs

    def _on_device(self, buffer: Buffer) -> Any:
        if self._accelerator is not None:
            return buffer.uploaded(self._accelerator)
        # XLA copies a NumPy array at each call. One that keeps coming back, such as a data set, is copied once more.
        if type(array := buffer.array) is np.ndarray and buffer.uses > (
            1 if array.nbytes >= _SLOW_TO_COPY_BYTES else self._uses_before_upload
        ):
            buffer.array = jax.device_put(array, self._placement.sharding)
        return buffer.array

    def collect(self, raw_results: tuple[list[Any], list[Any]], inputs: list[Any]) -> list[Buffer]:
        arrays, summaries = raw_results
        buffers = [self._placement.buffer(arrays[place], self._output_types[place]) for place in range(len(arrays))]
        marked = [index for index in self._layout.buffers if inputs[index].skipped]
        known = {} if self._shadow is None else self._shadow.known(inputs)
        if known:
            for slot, buffer in zip(self._program.outputs, buffers):
                if slot in known:
                    buffer.keep_host_copy(known[slot])
        own = self._failed_checks(summaries, known) if summaries else {}
        if own or marked:
            failures = FailureMap()
            for index in marked:
                failures.admit(~index, None, inputs[index].skipped)
            failures.follow(self._program, own)
            for slot, buffer in zip(self._program.outputs, buffers):
                buffer.failure, buffer.skipped = failures.failed.get(slot), failures.skipped.get(slot, ())
        in_flight.extend(map(untracked_reference, buffers))
        return buffers

    def _failed_checks(self, summaries: list[Any], known: dict[int, Any]) -> dict[int, Failure]:
        """Reading a summary waits for the run. That of indices which are `known` is worked out here instead."""
        found = {}
        for step, given in zip(self._checked, summaries):
            check: Any = step.signature.op.check
            is_known = step.slot in known and step.signature.op is checked_index
            try:
                summary = index_extremes(np, known[step.slot]) if is_known else self._placement.readable(given)
            except jax.errors.JaxRuntimeError:
                return {}  # the whole run failed, and each of its results says so when it is read
            notices.note(check, summary, step.signature.attrs)
            if check.fails(summary, **step.signature.attrs):
                found[step.slot] = Failure(check.error(summary, **step.signature.attrs), step.signature.op.name)
        return found

    def mark_lost_inputs(self, inputs: list[Any], error: Exception) -> None:
        """After a launch that raised."""
        message = f"compiled program: a run that had taken over this value's memory failed ({error}). Assign it again."
        for index in self._donated:
            if isinstance(inputs[index].array, jax.Array) and inputs[index].array.is_deleted():
                inputs[index].failure = Failure(ExecutionError(message), "compiled program")


class _Detour(Executable):
    """The CPU's kernel for a step that its own device cannot run. The results stay in the host's memory."""

    def apply(self, arrays: Sequence[Any]) -> list[Any]:
        return list(map(np.asarray, super().apply(list(map(np.asarray, arrays)))))


def single_step(signature: Signature, placement: Placement) -> Executable:
    """For use as a kernel. It holds a copy of the signature, so that the signature itself can hold it."""
    op, attrs, device, numerics = signature.op, signature.attrs, signature.device, signature.numerics
    own = Signature(op, attrs, signature.operands, signature.casts, signature.results, device, numerics)
    program = program_of_step(own)
    if not placement.is_parallel and (obstacle := platforms.obstacle(own, placement.platform)):
        if (host := next(filter(is_host, local_devices()), None)) is None:
            raise DeviceError(f"{obstacle} To run such steps on the CPU, add cpu to JAX_PLATFORMS.")
        return _Detour(program, Placement(host))
    return Executable(program, placement)
