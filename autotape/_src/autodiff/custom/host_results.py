"""Finding out whether a rule can get at what its function computed outside autotape.

Such a result depends on the function's inputs, but looks like a constant. A derivative of the rule would miss that.
"""

import functools
import gc
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autotape._src.autodiff.custom.array_writes import may_write
from autotape._src.base import names_in
from autotape._src.record import Handle
from tape_ops.kit import dtypes

_NO_DATA = (
    *(type(None), numbers.Integral, str, bytes, slice, range, types.EllipsisType),
    *(type, types.ModuleType, np.ufunc, np.dtype),
)
_CONTAINERS = (tuple, list, dict, functools.partial, types.MethodType, types.BuiltinMethodType)
_MOST_OBJECTS = 1000

# An object, and whether the function may have put it where it is.
_Found = tuple[Any, bool]


def reaches_host_results(
    rule: Callable[..., Any], function: Any, arguments: list[Any], is_suspect: Callable[[Handle, bool], bool]
) -> bool:
    """If in doubt, it does. `is_suspect` judges a handle, given whether the function may have put it there."""
    if not isinstance(function, types.FunctionType):
        return True
    given, outer_cells = set(map(id, arguments)), set(map(id, function.__closure__ or ()))
    stored = names_in(function.__code__, "STORE_GLOBAL", "STORE_DEREF")
    writes_arrays = functools.cache(lambda: may_write(function))  # read only if the rule reaches an array

    def named_by(inner: types.FunctionType, is_new: bool) -> Iterator[_Found]:
        for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or ()):
            is_own = name in stored or (is_new and id(cell) not in outer_cells)
            yield from ((each, is_own) for each in gc.get_referents(cell))
        yield (inner.__defaults__, tuple((inner.__kwdefaults__ or {}).values())), is_new
        if inner is rule or inner.__globals__ is function.__globals__:
            names = names_in(inner.__code__, "LOAD_GLOBAL")
            yield from ((inner.__globals__.get(name), name in stored) for name in names)

    pending: list[_Found] = [(rule, True)]
    seen: dict[tuple[int, bool], Any] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        thing, is_new = pending.pop()
        if isinstance(thing, _NO_DATA) or (id(thing), is_new) in seen:
            continue
        seen[id(thing), is_new] = thing
        is_new = is_new and id(thing) not in given
        if isinstance(thing, Handle):
            if dtypes.is_inexact(thing.dtype) and is_suspect(thing, is_new):
                return True
        elif isinstance(thing, float | complex | np.ndarray | np.generic):
            is_written = isinstance(thing, np.ndarray) and thing.flags.writeable and writes_arrays()
            if (is_new or is_written) and np.result_type(thing).kind not in "biu":
                return True
        elif isinstance(thing, types.FunctionType):
            pending += named_by(thing, is_new) if is_new or thing.__globals__ is function.__globals__ else ()
        elif is_new and not isinstance(thing, _CONTAINERS):
            return True
        else:
            # The function may have written to any object but a tuple, however old that is.
            pending += [(each, is_new or not isinstance(thing, tuple)) for each in gc.get_referents(thing)]
    return bool(pending)
