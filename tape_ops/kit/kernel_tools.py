"""What the kernels of several ops need, where NumPy and XLA differ or fall short."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tape_ops.kit import dtypes
from tape_ops.kit.terms import Array

_MOST_FOR_COSH = 256


def scipy_special() -> Any:
    """`scipy.special`, which is slow to import and so waits until a kernel needs it."""
    import scipy.special

    return scipy.special


def from_library(in_scipy: str, in_xla: Callable[..., Array]) -> Callable[..., Array]:
    """The kernel that calls this function of `scipy.special` on NumPy data."""
    return lambda xp, *operands: getattr(scipy_special(), in_scipy)(*operands) if xp is np else in_xla(*operands)


def choose(xp: Any, condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
    """A branch in a kernel, of which only one side runs."""
    if xp is np:
        return if_true() if condition else if_false()
    return lax.cond(condition, if_true, if_false)


def repeat(xp: Any, count: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """A loop of `state = body(step, state)` in a kernel."""
    if xp is np:
        return functools.reduce(lambda state, step: body(step, state), range(count), state)
    return lax.fori_loop(np.int32(0), xp.asarray(count, np.int32), body, state)


def horner(coefficients: Any, x: Array) -> Array:
    """The polynomial with these coefficients, from the constant term up."""
    with np.errstate(over="ignore"):
        total, *lower = np.asarray(coefficients[::-1], x.dtype)
    for coefficient in lower:
        total = total * x + coefficient
    return total


def quick_cosh(x: Array) -> Array:
    """For real NumPy data. `np.cosh` is one call but is not vectorised. This may overflow a little early."""
    if x.size <= _MOST_FOR_COSH:
        return np.cosh(x)
    total = np.exp(x)
    total += np.reciprocal(total)
    total *= 0.5
    return total


def from_upper_half(xp: Any, function: Callable[[Array], Array], z: Array) -> Array:
    """A function that commutes with conjugation, evaluated only where the imaginary part has a positive sign."""
    is_below = xp.signbit(xp.imag(z))
    result = function(xp.where(is_below, xp.conj(z), z))
    return xp.where(is_below, xp.conj(result), result)


def _widened(x: Array) -> Array:
    return x.astype(dtypes.FLOAT32) if x.dtype in dtypes.HALVES else x


def cut_along_real_axis(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A lowering in which the sign of a zero chooses the side of a branch cut. XLA ignores that sign."""
    return lambda x: from_upper_half(jnp, function, x) if dtypes.is_complex(x.dtype) else function(_widened(x))


def cut_along_imaginary_axis(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The same for an odd function whose cuts lie on the other axis."""

    def lowering(x: Array) -> Array:
        if not dtypes.is_complex(x.dtype):
            return function(_widened(x))
        is_left = jnp.signbit(jnp.real(x))
        result = function(jnp.where(is_left, -x, x))
        return jnp.where(is_left, -result, result)

    return lowering
