"""From handles to values and back: the functions and operators that stand in front of `State.apply`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._src.base import is_torch_tensor
from autotape._src.base.collector import untrack
from autotape._src.ir import Attrs
from autotape._src.record.operands import CONVERTIBLE, from_host_operands
from autotape._src.record.sparse_products import is_sparse, sparse_product
from autotape._src.record.state import State, current_state
from autotape._src.record.trace import Holder, Value
from tape_ops.elementwise import arithmetic
from tape_ops.kit.op import Op, registry
from tape_ops.linalg import products

# The compiled core holds these in C variables.
_add, _subtract, _multiply, _divide = arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide
_negative, _matmul = arithmetic.negative, products.matmul

# `Tensor` is an ordinary class, to which any part may attach methods. It derives from `Operators`, and so comes later.
_tensor_class: Any = None


def use_tensor_class(cls: type) -> None:
    global _tensor_class
    _tensor_class = cls


def new_tensor(value: Value) -> Any:
    tensor = _tensor_class.__new__(_tensor_class)
    tensor._value = tensor._operand = value
    untrack(tensor)
    return tensor


def _as_operands(state: State, op: Any, operands: list[Any]) -> list[Any]:
    """Values and Python scalars, from a list of arguments that it takes over. `op` names the caller in errors."""
    are_plain = True
    for index in range(len(operands)):
        argument = operands[index]
        if type(argument) is _tensor_class or (type(argument) is not float and isinstance(argument, Holder)):
            operands[index] = state.read(argument)
        elif type(argument) is not float and type(argument) is not int and type(argument) is not Value:
            are_plain = False
    return operands if are_plain else from_host_operands(str(op), operands)


def as_operands(state: State, op: Any, arguments: tuple[Any, ...]) -> list[Any]:
    return _as_operands(state, op, list(arguments))


def apply_to(op: Op, arguments: list[Any], attrs: Attrs) -> Any:
    """It takes over the list."""
    state = current_state()
    return new_tensor(state.apply(op, _as_operands(state, op, arguments), attrs)[0])


def apply(op: Op, *arguments: Any, **attrs: Any) -> Any:
    """Apply an op that has one result. Attributes must be hashable, and in their canonical form."""
    return apply_to(op, list(arguments), tuple(attrs.items()) if attrs else ())


def apply_multiple(op: Op, *arguments: Any, **attrs: Any) -> list[Any]:
    state = current_state()
    return [new_tensor(value) for value in state.apply(op, as_operands(state, op, arguments), tuple(attrs.items()))]


def unary_function(op: Op) -> Callable[[Any], Any]:
    def function(x: Any, /) -> Any:
        return apply_to(op, [x], ())

    return function


def binary_function(op: Op) -> Callable[[Any, Any], Any]:
    def function(x1: Any, x2: Any, /) -> Any:
        return apply_to(op, [x1, x2], ())

    return function


def _operator(op: Op, left: Any, right: Any) -> Any:
    """An operator gives NotImplemented for an operand that it does not know, where a function raises."""
    return apply_to(op, [left, right], ()) if _is_operand(left) and _is_operand(right) else NotImplemented


def _product(left: Any, right: Any, other: Any) -> Any:
    if _is_operand(other):
        return apply_to(_matmul, [left, right], ())
    return new_tensor(sparse_product(left, right)) if is_sparse(other) else NotImplemented


def _is_operand(given: Any) -> bool:
    if type(given) is _tensor_class or type(given) is float or type(given) is int:
        return True
    return isinstance(given, Holder) or isinstance(given, CONVERTIBLE) or is_torch_tensor(given)  # noqa: SIM101


class Operators(Holder):
    """What inner loops use of a handle: its type, and the operators that are one op each."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The size along each axis."""
        return self._value.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the entries, as a NumPy dtype."""
        return self._value.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.type.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._value.type.size

    def __add__(self, other: Any) -> Any:
        return _operator(_add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _operator(_add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _operator(_subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _operator(_subtract, other, self)

    def __mul__(self, other: Any) -> Any:
        return _operator(_multiply, self, other)

    def __rmul__(self, other: Any) -> Any:
        return _operator(_multiply, other, self)

    def __truediv__(self, other: Any) -> Any:
        return _operator(_divide, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _operator(_divide, other, self)

    def __matmul__(self, other: Any) -> Any:
        return _product(self, other, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self, other)

    def __neg__(self) -> Any:
        return apply_to(_negative, [self], ())


def operator_method(op: Op, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """For the operators that inner loops seldom use."""

    def method(self: Any, other: Any, /) -> Any:
        return _operator(op, other, self) if reflected else _operator(op, self, other)

    return method


class _Ops:
    """The namespace that derivative rules are written in."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = registry[name]
        function = functools.partial(apply_multiple if op.multiple_results else apply, op)
        setattr(self, name, function)
        return function


ops = _Ops()
