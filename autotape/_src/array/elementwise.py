"""Elementwise functions. Operands broadcast against each other and promote to one dtype."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from autotape._src.record import Handle, Tensor, apply, as_handle, asarray, binary_function, cast, unary_function
from tape_ops.elementwise import arithmetic, inverse_trigonometric, logic, powers, roots, transcendental
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError
from tape_ops.kit.op import Op

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "nan_to_num",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

F = TypeVar("F", bound=Callable[..., Tensor])

# Up to this size an int exponent is part of the program, which lets XLA multiply instead of calling pow.
_LARGEST_FIXED_EXPONENT = 16


def _named(function: F, name: str, doc: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def unary(op: Op, doc: str) -> Callable[[Any], Tensor]:
    """The public function of an op with one operand and no attributes."""
    return _named(unary_function(op), op.name, doc)


def binary(op: Op, doc: str) -> Callable[[Any, Any], Tensor]:
    return _named(binary_function(op), op.name, doc)


add = binary(arithmetic.add, "`x1 + x2`.")
subtract = binary(arithmetic.subtract, "`x1 - x2`.")
multiply = binary(arithmetic.multiply, "`x1 * x2`.")
divide = binary(arithmetic.divide, "`x1 / x2`. Integers give the default dtype.")
floor_divide = binary(arithmetic.floor_divide, "`x1 // x2`. An integer divided by 0 gives 0.")
remainder = binary(arithmetic.remainder, "`x1 % x2`, with the sign of `x2`.")
maximum = binary(arithmetic.maximum, "The greater operand, or NaN if either is. A tie shares the derivative evenly.")
minimum = binary(arithmetic.minimum, "The lesser operand, or NaN if either is. A tie shares the derivative evenly.")
copysign = binary(arithmetic.copysign, "The magnitude of `x1` with the sign of `x2`.")
nextafter = binary(arithmetic.nextafter, "The number next to `x1` in the direction of `x2`. Its slope in `x1` is 1.")
negative = unary(arithmetic.negative, "`-x`.")
abs = unary(arithmetic.abs, "The absolute value. Its slope at 0 is 0.")
sqrt = unary(powers.sqrt, "The principal square root.")
rsqrt = unary(roots.rsqrt, "`1 / sqrt(x)`.")
cbrt = unary(roots.cbrt, "The real cube root, of negative numbers too.")
floor = unary(arithmetic.floor, "Round down.")
ceil = unary(arithmetic.ceil, "Round up.")
trunc = unary(arithmetic.trunc, "Round towards 0.")
round = unary(arithmetic.round, "Round to the nearest integer, and halves to the even one.")
real = unary(arithmetic.real, "The real part.")
conj = unary(arithmetic.conj, "The complex conjugate.")

exp = unary(transcendental.exp, "e to the power `x`.")
expm1 = unary(transcendental.expm1, "`exp(x) - 1`, accurate near 0.")
log = unary(transcendental.log, "The natural logarithm.")
log1p = unary(transcendental.log1p, "`log(1 + x)`, accurate near 0.")
log2 = unary(transcendental.log2, "The logarithm to base 2.")
log10 = unary(transcendental.log10, "The logarithm to base 10.")
logaddexp = binary(transcendental.logaddexp, "`log(exp(x1) + exp(x2))`, without overflow. A term of -inf is masked.")
sin = unary(transcendental.sin, "The sine.")
cos = unary(transcendental.cos, "The cosine.")
tan = unary(transcendental.tan, "The tangent.")
sinh = unary(transcendental.sinh, "The hyperbolic sine.")
cosh = unary(transcendental.cosh, "The hyperbolic cosine.")
tanh = unary(transcendental.tanh, "The hyperbolic tangent.")

asin = unary(inverse_trigonometric.asin, "The inverse sine.")
acos = unary(inverse_trigonometric.acos, "The inverse cosine.")
atan = unary(inverse_trigonometric.atan, "The inverse tangent.")
asinh = unary(inverse_trigonometric.asinh, "The inverse hyperbolic sine.")
acosh = unary(inverse_trigonometric.acosh, "The inverse hyperbolic cosine.")
atanh = unary(inverse_trigonometric.atanh, "The inverse hyperbolic tangent.")
atan2 = binary(inverse_trigonometric.atan2, "The angle of the point with ordinate `x1` and abscissa `x2`.")
hypot = binary(inverse_trigonometric.hypot, "`sqrt(x1**2 + x2**2)`, without overflow. Its slopes at the origin are 0.")

equal = binary(logic.equal, "`x1 == x2`.")
not_equal = binary(logic.not_equal, "`x1 != x2`.")
less = binary(logic.less, "`x1 < x2`.")
less_equal = binary(logic.less_equal, "`x1 <= x2`.")
greater = binary(logic.greater, "`x1 > x2`.")
greater_equal = binary(logic.greater_equal, "`x1 >= x2`.")
isnan = unary(logic.isnan, "Whether each entry is NaN.")
isinf = unary(logic.isinf, "Whether each entry is infinite.")
isfinite = unary(logic.isfinite, "Whether each entry is neither infinite nor NaN.")
signbit = unary(logic.signbit, "Whether the sign bit of each entry is set, as it is for -0.0.")
logical_and = binary(logic.logical_and, "And, of booleans.")
logical_or = binary(logic.logical_or, "Or, of booleans.")
logical_xor = binary(logic.logical_xor, "Exclusive or, of booleans.")
logical_not = unary(logic.logical_not, "Not, of booleans.")
bitwise_and = binary(logic.bitwise_and, "`x1 & x2`.")
bitwise_or = binary(logic.bitwise_or, "`x1 | x2`.")
bitwise_xor = binary(logic.bitwise_xor, "`x1 ^ x2`.")
bitwise_invert = unary(logic.bitwise_invert, "`~x`.")
bitwise_left_shift = binary(logic.bitwise_left_shift, "`x1 << x2`.")
bitwise_right_shift = binary(logic.bitwise_right_shift, "`x1 >> x2`, which keeps the sign.")

_general_pow = binary_function(powers.pow)


def pow(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`."""
    if isinstance(x1, (Handle, np.ndarray)) and isinstance(x2, (int, np.integer)):
        base = as_handle(x1, "pow")
        if x2 < 0 and not dtypes.is_inexact(base.dtype):
            raise ArgumentError(f"pow: {base.dtype} to the power {x2} is no integer. Cast the base with at.astype.")
        if -_LARGEST_FIXED_EXPONENT <= x2 <= _LARGEST_FIXED_EXPONENT and base.dtype != dtypes.BOOL:
            return apply(powers.integer_pow, base, exponent=int(x2))
    return _general_pow(x1, x2)


def square(x: Any, /) -> Tensor:
    """`x * x`."""
    return pow(as_handle(x, "square"), 2)


def reciprocal(x: Any, /) -> Tensor:
    """`1 / x`."""
    return divide(1.0, as_handle(x, "reciprocal"))


def positive(x: Any, /) -> Tensor:
    """`+x`: the same values in a new tensor."""
    return asarray(x, copy=True)


def imag(x: Any, /) -> Tensor:
    """The imaginary part, which is zero for real input."""
    handle = as_handle(x, "imag")
    return apply(arithmetic.imag, handle) if dtypes.is_complex(handle.dtype) else where(False, handle, False)


def angle(x: Any, /) -> Tensor:
    """The argument of a complex number, in radians from -pi to pi."""
    handle = as_handle(x, "angle")
    return atan2(imag(handle), real(handle))


def sign(x: Any, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    handle = as_handle(x, "sign")
    if dtypes.is_complex(handle.dtype):
        return where(handle == 0, 0, handle / abs(handle))
    return apply(arithmetic.sign, handle)


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """`x1` where `condition` holds and `x2` elsewhere. The other branch contributes exactly 0 to derivatives."""
    return apply(logic.where, condition, x1, x2)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`minimum(maximum(x, min), max)`. Either bound may be None."""
    clipped = positive(x) if min is None else maximum(x, min)
    return clipped if max is None else minimum(clipped, max)


def nan_to_num(x: Any, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with numbers in place of NaN and of the infinities: by default 0, and the dtype's finite extremes.

    A replaced entry contributes exactly 0 to derivatives. The parts of a complex number are replaced separately.
    """
    handle = as_handle(x, "nan_to_num")
    if not dtypes.is_inexact(handle.dtype):
        return positive(handle)
    if dtypes.is_complex(handle.dtype):
        re, im = (nan_to_num(part(handle), nan=nan, posinf=posinf, neginf=neginf) for part in (real, imag))
        return re + 1j * im
    largest = float(jnp.finfo(handle.dtype).max)
    result = where(isnan(handle), nan, handle)
    result = where(handle == math.inf, largest if posinf is None else posinf, result)
    return cast(where(handle == -math.inf, -largest if neginf is None else neginf, result), handle.dtype)
