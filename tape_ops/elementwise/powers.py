"""Powers and the square root."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tape_ops.elementwise.arithmetic import within_domain
from tape_ops.kit import dtypes
from tape_ops.kit.families import FLAT, elementwise
from tape_ops.kit.kernel_tools import cut_along_real_axis
from tape_ops.kit.like import full_like
from tape_ops.kit.masked import Masked
from tape_ops.kit.shortcuts import greatest_entry, least_entry
from tape_ops.kit.terms import Array, Handle, Ops

# Each product adds a rounding error.
_HIGHEST_MULTIPLIED = 6

sqrt = elementwise("sqrt", lambda ops, x, y: 0.5 / within_domain(ops, y), lowering=cut_along_real_axis(jnp.sqrt))


def _integer_pow_slope(ops: Ops, x: Handle, y: Handle, *, exponent: int) -> Any:
    if exponent == 0:
        return Masked(y, FLAT.mask(ops))
    if exponent == 1:
        return full_like(ops, x, 1)
    return exponent * (x if exponent == 2 else ops.integer_pow(x, exponent=exponent - 1))


def _integer_pow_kernel(xp: Any, x: Array, *, exponent: int) -> Array:
    if exponent == 2:
        return x * x
    # NumPy calls `pow` for each entry, which takes as long as fifty products.
    if xp is np and x.dtype.kind == "f" and 1 < abs(exponent) <= _HIGHEST_MULTIPLIED:
        return functools.reduce(np.multiply, [x if exponent > 0 else 1 / x] * abs(exponent))
    return xp.power(x, exponent)


integer_pow = elementwise("integer_pow", _integer_pow_slope, kernel=_integer_pow_kernel, dtype=dtypes.numeric)


def _pow_kernel(xp: Any, base: Array, exponent: Array) -> Array:
    if dtypes.is_inexact(base.dtype):
        return xp.power(base, exponent)
    # NumPy refuses negative integer exponents and XLA cannot; both truncate here, as C does.
    power = (np.power if xp is np else _by_squaring)(base, xp.where(exponent < 0, exponent & 1, exponent))
    return xp.where((exponent < 0) & (xp.abs(base) != 1), xp.zeros_like(power), power)


def _by_squaring(base: Array, exponent: Array) -> Array:
    """`jnp.power` looks at only six bits of an integer exponent."""

    def with_bit(bit: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        power, square = carried
        return jnp.where((exponent >> bit.astype(exponent.dtype)) & 1, power * square, power), square * square

    ones = jnp.ones(jnp.broadcast_shapes(base.shape, exponent.shape), base.dtype)
    return lax.fori_loop(0, 8 * exponent.dtype.itemsize, with_bit, (ones, base))[0]


def _pow_factor(xp: Any, x: Array, p: Array, by_base: int, by_exponent: int) -> Array:
    """What multiplies x**(p - by_base) in a partial derivative of x**p."""
    if (by_base, by_exponent) == (1, 0):
        return p
    # Entry j is the j-th derivative of p (p - 1) ... (p - by_base + 1), built up by the product rule.
    falling: list[Any] = [xp.ones_like(p)]
    for root in range(by_base):
        falling = [(p - root) * own + j * lower for j, (own, lower) in enumerate(zip([*falling, 0], [0, *falling]))]
    factor = falling[0]
    for j in range(1, by_exponent + 1):
        factor = factor * xp.log(x)
        if j <= by_base:
            factor = factor + math.comb(by_exponent, j) * falling[j]
    return factor


def _pow_partial(xp: Any, x: Array, p: Array, *, by_base: int, by_exponent: int) -> Array:
    factor = _pow_factor(xp, x, p, by_base, by_exponent)
    if xp is np and x.dtype.kind == "f" and x.size and p.size and least_entry(x) > 0:
        # NumPy can look, and nearly always finds none of the cases below.
        power = np.power(x, p - by_base)
        if least_entry(power) >= np.finfo(x.dtype).tiny and greatest_entry(power) < math.inf:
            return factor * power
    if dtypes.is_complex(x.dtype):
        power = xp.where(p == by_base, 1, xp.power(x, p - by_base))
        power = xp.where((x == 0) & (xp.real(p) > by_base), 0, power)
        product = factor * power
    else:
        # The sign comes from p itself, for p - 1 is rounded to an even number when p is large.
        sign = xp.where(x < 0, (-1) ** by_base * xp.where(p % 2 == 0, 1, xp.where(p % 2 == 1, -1, xp.nan + p)), 1)
        power = xp.power(xp.abs(x), p - by_base)
        # The factor may bring a power that is out of range back in, so that one is applied in halves.
        half = xp.power(xp.abs(x), (p - by_base) / 2)
        in_range = (power >= np.finfo(x.dtype).tiny) & (power < xp.inf)
        product = sign * xp.where(in_range, factor * power, factor * half * half)
        power = sign * xp.where(in_range, power, half)
    # x**2 has no third derivative but 0, and 0**p is constant in p > 0, though the formulas give 0 * inf there.
    vanishes = ((factor == 0) & (p == p) & (x == x)) | ((power == 0) & ((x == 0) | ~xp.isnan(factor)))
    return xp.where(vanishes, 0, product)


def _by_base(ops: Ops, x: Handle, p: Handle, y: Handle, *, by_base: int = 0, by_exponent: int = 0) -> Handle:
    return ops.pow_partial(x, p, by_base=by_base + 1, by_exponent=by_exponent)


def _by_exponent(ops: Ops, x: Handle, p: Handle, y: Handle, *, by_base: int = 0, by_exponent: int = 0) -> Handle:
    return ops.pow_partial(x, p, by_base=by_base, by_exponent=by_exponent + 1)


pow = elementwise("pow", _by_base, _by_exponent, kernel=_pow_kernel, dtype=dtypes.numeric, exact_scalars=True)
# x**p, differentiated `by_base` times by x and `by_exponent` times by p.
pow_partial = elementwise("pow_partial", _by_base, _by_exponent, kernel=_pow_partial)
