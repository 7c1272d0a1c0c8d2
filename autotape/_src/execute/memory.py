"""Refusing host allocations that cannot fit. Linux would grant them, and kill the process when they are touched."""

import ctypes
import functools
import os
from pathlib import Path

from autotape._src.base import ignoring
from tape_ops.kit.errors import OutOfMemoryError

# Below this size, asking the system costs more than it is likely to save.
WORTH_CHECKING = 128 * 2**20
# Options of `mallopt`.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_KEEPING = {_TRIM_THRESHOLD: 256 * 2**20, _TOP_PAD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20}
_KEPT_BY_EACH_THREAD = 64 * 2**20


def available() -> float:
    """The bytes that this process can still use, as far as the system tells."""
    limits = [float("inf")]
    with ignoring(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with ignoring(KeyError, OSError, ValueError):
        kilobytes = _counters("/proc/meminfo")
        limits[-1] = 1024 * (kilobytes["MemAvailable:"] + kilobytes["SwapFree:"])
    with ignoring(KeyError, OSError, ValueError):
        container_limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        limits.append(container_limit - _counters("/sys/fs/cgroup/memory.stat")["anon"])
    return min(limits)


def _counters(path: str) -> dict[str, int]:
    return {name: int(count) for name, count, *_ in map(str.split, Path(path).read_text().splitlines())}


def require(nbytes: int, op: str) -> None:
    if nbytes >= WORTH_CHECKING and nbytes > (free := available()):
        raise OutOfMemoryError(
            f"{op}: out of memory: needs {nbytes / 2**30:,.1f} GiB and {free / 2**30:,.1f} GiB is available. "
            "Work on smaller pieces, or free other tensors."
        )


@functools.cache
def keep_freed_blocks() -> None:
    """glibc would return a step's arrays to the system, and touching fresh pages costs more than most ops do."""
    _tell_malloc(_KEEPING)


@functools.cache
def keep_fewer_blocks() -> None:
    """For when XLA takes over large programs. Each of its threads has a heap, and each would keep that much."""
    keep_freed_blocks()
    _tell_malloc({_TRIM_THRESHOLD: _KEPT_BY_EACH_THREAD})


def _tell_malloc(options: dict[int, int]) -> None:
    with ignoring(AttributeError, OSError, TypeError):
        for option, size in options.items():
            ctypes.CDLL(None).mallopt(option, size)


def give_back() -> None:
    """Return freed memory to the system. glibc keeps what NumPy frees, and XLA's threads cannot reuse that."""
    with ignoring(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
