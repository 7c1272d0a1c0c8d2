"""Telling from a function's code that it writes into no NumPy array.

Comparing an array before and after would not do, for a second call at the same point writes what is there already.
"""

import builtins
import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from autotape._src.base import names_in
from autotape._src.record import Tensor

# Their functions write only into what `_WRITERS` names, or into an `out`.
_KNOWN_PACKAGES = {"autotape", "builtins", "cmath", "jax", "math", "numpy", "scipy"}
_WRITERS = {
    *("copyto", "ctypes", "fill", "fill_diagonal", "flat", "nditer", "out", "output", "place", "put"),
    *("put_along_axis", "putmask", "setattr", "setfield", "shuffle", "sort", "partition"),
}
_STORES = ("STORE_SUBSCR", "STORE_SLICE")

# How the code names something: a variable and then attributes. "?" stands for any other expression.
_Path = tuple[str, ...]
_EXPRESSION: _Path = ("?",)
_NULL: _Path = ()
_UNKNOWN = object()


def may_write(function: types.FunctionType) -> bool:
    """Whether it, or a function beside it that it names, might write into an array. If in doubt, it does."""
    found = [function]
    for each in found:  # it grows
        names = _variables_of(each)
        for other in names.values():
            if isinstance(other, types.FunctionType) and other.__globals__ is each.__globals__ and other not in found:
                found.append(other)
        if _has_write(each.__code__):
            return True
        for path, count in _calls_in(each.__code__):
            callee, attributes = _resolved(path, names)
            # None is an optional hook that is not set, and so was not called.
            is_accounted_for = not attributes and any([callee is each for each in (None, *found)])
            if not is_accounted_for and count > _most_read(callee, attributes):
                return True
    return False


def _variables_of(function: types.FunctionType) -> dict[str, Any]:
    outer = vars(builtins) | function.__globals__
    names = {name: outer.get(name) for name in names_in(function.__code__, "LOAD_GLOBAL")}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            names[name] = cell.cell_contents
    return names


def _resolved(path: _Path, names: dict[str, Any]) -> tuple[Any, _Path]:
    """What the path leads to through modules, and the attributes that are left."""
    thing, attributes = names.get(path[0], _UNKNOWN), path[1:]
    while attributes and isinstance(thing, types.ModuleType):
        thing, attributes = getattr(thing, attributes[0], _UNKNOWN), attributes[1:]
    return thing, attributes


def _most_read(callee: Any, attributes: _Path) -> float:
    """How many arguments a call can have with none of them an `out`. -1 if anything could happen."""
    if attributes:
        name = attributes[-1]
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(Tensor, name)):
            return -1
        return _place_of_out(getattr(np, name)) - 1 if callable(getattr(np, name, None)) else np.inf
    if isinstance(callee, np.ufunc):
        return callee.nin
    package = str(getattr(callee, "__module__", None)).partition(".")[0]
    return _place_of_out(callee) if package in _KNOWN_PACKAGES else -1


def _place_of_out(function: Any) -> float:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return 2  # as in `np.dot`, and none of NumPy's functions in C has it sooner
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return min([place for place, name in enumerate(positional) if name in ("out", "output")], default=np.inf)


def _nested_in(code: types.CodeType) -> list[types.CodeType]:
    return [each for each in code.co_consts if isinstance(each, types.CodeType)]


@functools.lru_cache(maxsize=256)
def _has_write(code: types.CodeType) -> bool:
    keywords = [name for each in code.co_consts if isinstance(each, tuple) for name in each]
    steps = list(dis.get_instructions(code))
    return (
        not _WRITERS.isdisjoint([*code.co_names, *keywords])
        or any([str(keyword).startswith("overwrite_") for keyword in keywords])
        or any([each.opname in _STORES for each in steps])
        or any([each.opname == "BINARY_OP" and each.argrepr.endswith("=") for each in steps])
        or any(map(_has_write, _nested_in(code)))
    )


@functools.lru_cache(maxsize=256)
def _calls_in(code: types.CodeType) -> list[tuple[_Path, float]]:
    """What it calls, and with how many positional arguments. Functions that it defines are read in their turn."""
    defined = {(each.co_name,) for each in _nested_in(code)}
    own = [call for call in _own_calls(code) if call[0] not in defined]
    return own + [call for each in _nested_in(code) for call in _calls_in(each) if call[0] not in defined]


def _own_calls(code: types.CodeType) -> Iterator[tuple[_Path, float]]:
    """Follows the interpreter's stack, with a path in place of each object."""
    stack: list[_Path] = []
    at_targets: dict[int, list[_Path]] = {}
    keywords, latest_constant = 0, None
    for step in dis.get_instructions(code):
        name, effect = step.opname, dis.stack_effect(step.opcode, step.arg, jump=False)
        stack = _merged(stack, at_targets.pop(step.offset, stack))
        if step.opcode in dis.hasjrel:
            at_targets[step.argval] = _changed(stack, dis.stack_effect(step.opcode, step.arg, jump=True))
        if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            count = step.arg or 0
            # The callee lies under the arguments, beside a null, and the result takes the place of both.
            taken = 1 - effect if name == "CALL_FUNCTION_EX" else count + 2 + (name == "CALL_KW")
            callee = next(filter(None, stack[-taken:][:2]), _EXPRESSION)
            keywords = len(latest_constant or ()) if name == "CALL_KW" else keywords
            yield callee, np.inf if name == "CALL_FUNCTION_EX" else count - keywords
            stack, keywords = [*stack[:-taken], _EXPRESSION], 0
        elif name == "KW_NAMES":
            keywords = len(code.co_consts[step.arg or 0])
        elif name == "PUSH_NULL":
            stack.append(_NULL)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack[-1:] = [(*(stack or [_EXPRESSION])[-1], step.argval), *[_NULL] * effect]
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF") or (name.startswith("LOAD_FAST") and effect == 1):
            stack += [*[_NULL] * (effect - 1), (step.argval,)]
        elif name == "MAKE_FUNCTION":
            stack = [*_changed(stack, effect)[:-1], (getattr(latest_constant, "co_name", "?"),)]
        elif name in ("NOP", "NOT_TAKEN", "EXTENDED_ARG") or name.startswith(("JUMP", "POP_")):
            stack = _changed(stack, effect)
        elif name != "PRECALL":  # the CALL after it takes the arguments off
            stack = [*_changed(stack, effect)[:-1], _EXPRESSION]
        latest_constant = step.argval if name == "LOAD_CONST" else latest_constant


def _changed(stack: list[_Path], effect: int) -> list[_Path]:
    return stack + [_EXPRESSION] * effect if effect >= 0 else stack[:effect]


def _merged(fallen: list[_Path], jumped: list[_Path]) -> list[_Path]:
    """The stack where two branches meet. Their depths differ only if nothing falls through."""
    if len(fallen) != len(jumped):
        return jumped
    return [one if one == other else _EXPRESSION for one, other in zip(fallen, jumped)]
