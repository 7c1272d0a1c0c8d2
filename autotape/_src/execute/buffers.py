"""Where the data of a computed value is kept."""

import os
import sys
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from autotape._src.base import forks, reraise_from_handler, restoring, uncollected
from autotape._src.base.collector import untrack
from autotape._src.execute.failures import Failure, report_once
from autotape._src.ir import Driver
from tape_ops.arrays.indexing import index_extremes
from tape_ops.kit.dtypes import HALVES
from tape_ops.kit.errors import ExecutionError

# Waking a thread takes as long as a small program does, so a reader polls for about half a millisecond first.
_POLLS = range(500 if hasattr(os, "sched_yield") else 0)
# Smaller buffers cost more to examine than to allocate.
SMALLEST_DONATED = 128 * 2**10
# XLA copies an array that does not begin at a multiple of this.
ALIGNMENT = 64
_ndarray = np.ndarray  # the compiled core holds it in a C variable


class Buffer:
    """A NumPy or jax array that nothing writes to, or the failure that took its place.

    Values and pending traces own it by holding it. An executable may destroy the array only once all have let go.
    """

    __slots__ = ("__weakref__", "_extremes", "_view", "array", "donatable", "failure", "is_result", "skipped", "uses")

    def __init__(self, array: Any, is_result: bool = False, donatable: bool = False) -> None:
        self.set_up(array, is_result, donatable)

    def set_up(self, array: Any, is_result: bool, donatable: bool) -> None:
        self.array = array
        self.is_result = is_result  # an executor made it; otherwise it is the user's data
        self.donatable = donatable  # one of our executables made it, and no view of it was given out
        self.failure: Failure | None = None
        self.skipped: tuple[Failure, ...] = ()  # set if it stems from a variable that missed an assignment
        self.uses = 0  # how many traces have taken it as an input
        self._extremes: list[int] | None = None
        self._view: Any = None

    def twin(self) -> "Buffer":
        """Another buffer on the same array, which cannot be donated."""
        twin = self._blank()
        twin.failure, twin.skipped, twin.uses = self.failure, self.skipped, self.uses
        twin.keep_host_copy(self._view)
        return twin

    def _blank(self) -> "Buffer":
        return Buffer(self.array, self.is_result)

    def wait(self) -> None:
        """Wait for the device. XLA reports some errors, such as running out of memory, only now."""
        if self.failure is None and self._view is None and not isinstance(self.array, _ndarray):
            try:
                if not uncollected(_polled, self.array):
                    require_xla("reading a result that the parent process was still computing")
                # The frames that jax notes exist by now, so nothing here starts the collector.
                self.array.block_until_ready()
            except (RuntimeError, ValueError, ExecutionError) as error:
                reraise_from_handler(error)
                self.failure = Failure(error, "compiled program")

    def view(self) -> Any:
        """The data as a NumPy array, possibly without a copy. Call `wait` first."""
        if self._view is not None:
            return self._view
        if type(self.array) is _ndarray:
            return self.array
        view = uncollected(np.asarray, self.array)
        # XLA would copy an array that has a view, and not write over it.
        if view.nbytes < SMALLEST_DONATED:
            self._view = view
        return view

    def host_copy(self) -> Any:
        """The data as a NumPy array if that takes no waiting and no transfer, and otherwise None."""
        return self.array if type(self.array) is _ndarray else self._view

    def keep_host_copy(self, data: NDArray[Any]) -> None:
        self._view = data

    def uploaded(self, driver: Driver) -> Any:
        """The array, after moving host data to the driver's accelerator for good. Indices stay known to the host."""
        data = self.array
        if type(data) is _ndarray and self.uses >= 0 and driver.holds(data.dtype):
            with restoring(jax.enable_x64), jax.enable_x64(True):
                array = uncollected(jax.device_put, data, driver.sharding)
            self._view, self.array = data if data.dtype.kind in "iu" else None, array
        return self.array

    def align_if_half(self) -> None:
        """XLA multiplies by weights of half precision for the interpreter, and would copy them each time."""
        data = self.array
        is_large = type(data) is _ndarray and data.ndim == 2 and data.nbytes >= SMALLEST_DONATED
        if is_large and data.dtype in HALVES and data.flags.c_contiguous and data.ctypes.data % ALIGNMENT:
            self.array = aligned_copy(data)

    def index_range(self) -> list[int] | None:
        """Its least and greatest entries, or None if it failed."""
        if self._extremes is None:
            self.wait()
            if self.failure is None:
                self._extremes = index_extremes(np, self.view()).tolist()
        return self._extremes

    def is_ready(self) -> bool:
        return self.failure is not None or isinstance(self.array, np.ndarray) or uncollected(self.array.is_ready)

    def pin(self) -> None:
        """Someone else knows the address, so the data is never donated, nor replaced by an upload."""
        self.donatable = False
        self.uses = -sys.maxsize

    def unshared(self) -> "Buffer":
        """Itself or, if someone else knows its address and could write there, a copy."""
        if self.uses >= 0:
            return self
        is_numpy = isinstance(self.array, np.ndarray)
        with restoring(jax.enable_x64), jax.enable_x64(True):
            return Buffer(np.array(self.array) if is_numpy else self.array.copy().block_until_ready(), self.is_result)

    def require(self) -> None:
        """Raise what `host` would raise."""
        self.wait()
        if self.failure is not None:
            self.failure.throw()
        if self.skipped:
            self.report_skipped()

    def report_skipped(self) -> None:
        report_once(self.skipped)
        self.skipped = ()

    def host(self) -> NDArray[Any]:
        """The data, possibly without a copy. Mark the buffer as not donatable before keeping the result."""
        self.require()
        return self.view()

    def shown(self, prefix: str) -> str:
        self.wait()
        if self.failure is not None:
            return f"<failed: {self.failure.message}>"
        return np.array2string(self.view(), separator=", ", prefix=prefix)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    room = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    twin = np.ndarray(array.shape, array.dtype, room.data, offset=-room.ctypes.data % ALIGNMENT)
    twin[...] = array
    return twin


def _polled(array: Any) -> bool:
    for _ in _POLLS:
        if array.is_ready():
            return True
        os.sched_yield()
    return array.is_ready()


def plain_buffer(array: Any, is_result: bool) -> Buffer:
    """`Buffer(array, is_result)`, for inner loops."""
    buffer = Buffer.__new__(Buffer)
    buffer.set_up(array, is_result, False)
    untrack(buffer)
    return buffer


def failed(failure: Failure) -> Buffer:
    """A failed value has the same kind of buffer on any device."""
    buffer = Buffer(None, True)
    buffer.failure = failure
    return buffer


def require_xla(op: str) -> None:
    """Call it before anything that would wait for XLA's threads."""
    if forks.xla.is_lost:
        raise ExecutionError(
            f"{op}: this needs XLA, which does not work in a process that was forked after XLA had started. "
            'Start the process with multiprocessing.get_context("spawn"), or call at.sync() and do this in the parent.'
        )
