"""Keeping Python's cycle collector away from the many small objects of a long trace, and out of calls of jax.

Objects that outlive a few collections bring on full ones, which go through all that jax has imported. In a long
loop those take longer than the ops. Only compiled code can do this: the `.pxd` file declares Python's C functions.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

_IS_COMPILED = not __file__.endswith(".py")


def untrack(instance: object) -> None:
    """For an object that is never part of a cycle, and so is freed by its reference count alone."""
    if _IS_COMPILED:
        PyObject_GC_UnTrack(instance)  # type: ignore[name-defined]  # noqa: F821


def untracked_reference(instance: object) -> Any:
    """A weak reference to it, which the collector does not visit either."""
    if not _IS_COMPILED:
        return weakref.ref(instance)
    reference = PyWeakref_NewRef(instance, None)  # type: ignore[name-defined]  # noqa: F821
    untrack(reference)
    return reference


def uncollected(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call jax with the collector paused. jax has the collector call Python, where a signal handler can run.

    Python 3.11 collects at any allocation, also while jax notes the traceback of a call in a buffer of the thread's.
    A handler that reads a tensor then makes jax fill that buffer again, and code objects get freed too early.
    """
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            gc.disable()
        return function(*arguments)
    finally:
        if was_enabled:
            gc.enable()
