"""Telling threads apart more quickly than a `threading.local` can."""

import _thread
import threading

# Libraries such as gevent replace the class, to give each of their tasks its own attributes.
_IS_KNOWN = not __file__.endswith(".py") and threading.local is _thread._local


def thread_number() -> int:
    """Unlike an ident, it is never used again for another thread. 0 if unknown: only compiled code can get at it."""
    if not _IS_KNOWN:
        return 0
    return PyThreadState_GetID(PyThreadState_Get())  # type: ignore[name-defined]  # noqa: F821
