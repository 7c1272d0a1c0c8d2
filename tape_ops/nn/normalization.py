"""The core of layer, RMS and batch normalisation. As one op, it is cheap to record and safe at any scale."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tape_ops.kit import batching, dtypes, shapes
from tape_ops.kit.batching import Batch
from tape_ops.kit.derivatives import Need, by_rows
from tape_ops.kit.dtypes import DType, OperandDType
from tape_ops.kit.large_arrays import extremum_along, sum_along
from tape_ops.kit.op import declare
from tape_ops.kit.shortcuts import greatest_entry, least_entry
from tape_ops.kit.terms import Array, Axes, Handle, Ops


def _mean(xp: Any, x: Array, axes: Axes) -> Array:
    return sum_along(xp, x, axes) / max(1, math.prod(map(x.shape.__getitem__, axes)))


@functools.cache
def _greatest_gain(dtype: DType) -> float:
    return float(np.finfo(dtype).tiny) ** -0.25


def _kernel(xp: Any, x: Array, epsilon: Array, *, axes: Axes, centred: bool) -> list[Array]:
    centre = _mean(xp, x, axes) if centred else None
    deviations = x if centre is None else x - centre
    if xp is np or not x.size:
        # Unlike XLA, NumPy can look at its result, and so need change the unit only if a square has left the range.
        y, gain = _standardised(xp, deviations, epsilon, axes, centred)
        if not x.size or 0 < least_entry(gain) <= greatest_entry(gain) < _greatest_gain(x.dtype):
            return [y, gain]
    if centre is None:
        peak = extremum_along(xp, "max", xp.abs(x), axes)
    else:
        # XLA's rewrites can leave equal entries a remainder, which would be scaled up as if it were their spread.
        high, low = extremum_along(xp, "max", x, axes), extremum_along(xp, "min", x, axes)
        is_flat = high - low == 0
        deviations = xp.where(is_flat, 0, x - centre)
        peak = xp.where(is_flat, 0, xp.maximum(high - centre, centre - low))
    # In this unit, no square that matters overflows or underflows.
    unit = xp.maximum(peak, xp.sqrt(epsilon))
    y, gain = _standardised(xp, deviations / unit, xp.square(xp.sqrt(epsilon) / unit), axes, centred)
    return [y, gain / unit]


def _standardised(xp: Any, deviations: Array, epsilon: Array, axes: Axes, centred: bool) -> tuple[Array, Array]:
    if centred:
        # The mean was rounded, and centring again takes that error out of the deviations, which are ours to overwrite.
        deviations -= _mean(xp, deviations, axes)
    gain = 1 / xp.sqrt(_mean(xp, deviations * deviations, axes) + epsilon)
    return deviations * gain, gain


def _lowering(x: Array, epsilon: Array, *, axes: Axes, centred: bool) -> list[Array]:
    wide = dtypes.promote(x.dtype, dtypes.FLOAT32)
    x, epsilon = x.astype(wide), epsilon.astype(wide)
    plain = functools.partial(_kernel, jnp, axes=axes, centred=centred)
    if not (centred and x.size and axes):
        return plain(x, epsilon)
    return lax.platform_dependent(x, epsilon, cpu=plain, default=functools.partial(_in_two_passes, axes=axes))


@functools.partial(jax.jit, static_argnames="axes")
def _in_two_passes(x: Array, epsilon: Array, *, axes: Axes) -> list[Array]:
    """An accelerator reads `x` from memory for each reduction that has to wait for another."""
    first = x[tuple([slice(0, 1) if axis in axes else slice(None) for axis in range(x.ndim)])]
    centre, peak = _mean(jnp, x, axes), jnp.abs(x / 2 - first / 2).max(axes, keepdims=True)
    unit = jnp.maximum(peak, jnp.sqrt(epsilon))
    deviations = jnp.where(peak == 0, 0, x - centre) / unit
    rounding, square = _mean(jnp, deviations, axes), _mean(jnp, deviations * deviations, axes)
    gain = lax.rsqrt(jnp.maximum(square - rounding * rounding, 0) + jnp.square(jnp.sqrt(epsilon) / unit))
    return [(deviations - rounding) * gain, gain / unit]


def _dtype(x: OperandDType, epsilon: OperandDType, **attrs: Any) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    _, dtype = dtypes.real_floating(x)
    return (dtype, dtype), (dtype, dtype)


def _average(ops: Ops, x: Handle, axes: Axes) -> Handle:
    return ops.sum(x, axes=axes, keepdims=True) * (1 / max(1, math.prod(x.shape[axis] for axis in axes)))


def _forward(
    ops: Ops, tangents: Sequence[Handle], x: Handle, epsilon: Handle, results: list[Handle], axes: Axes, centred: bool
) -> list[Handle]:
    (dx, d_epsilon), (y, gain) = tangents, results
    if dx is not None and centred:
        dx = dx - _average(ops, dx, axes)
    growth = None if dx is None else _average(ops, y * dx, axes)  # of the root that divides x
    if d_epsilon is not None:
        growth = 0.5 * gain * d_epsilon if growth is None else growth + 0.5 * gain * d_epsilon
    return [gain * (-y * growth if dx is None else dx - y * growth), -gain * (gain * growth)]


def _reverse(
    ops: Ops,
    cotangents: Sequence[Handle],
    needs: Sequence[Need],
    x: Handle,
    epsilon: Handle,
    results: list[Handle],
    axes: Axes,
    centred: bool,
) -> list[Handle]:
    (g, g_gain), (y, gain) = cotangents, results
    count = max(1, math.prod(x.shape[axis] for axis in axes))
    pull = None if g is None else _average(ops, y * g, axes)
    if g_gain is not None:
        pull = gain * g_gain / count if pull is None else pull + gain * g_gain / count
    if g is not None and centred:
        g = g - _average(ops, g, axes)
    return [
        gain * (-y * pull if g is None else g - y * pull),
        -0.5 * count * gain * (gain * pull) if needs[1] else None,
    ]


def _batched(ops: Ops, batch: Batch) -> list[Handle]:
    (x,), epsilon = batch.all_batched(ops, 1), batch.operands[1]
    if batch.batched[1]:
        epsilon = batching.padded(ops, epsilon, len(batch.shape))
    return batch.apply(x, epsilon, **{**batch.attrs, "axes": tuple(axis + 1 for axis in batch.attrs["axes"])})


# Gives x, less its mean if `centred`, times a gain of 1 / sqrt(its mean square + epsilon); and that gain.
normalize = declare(
    "normalize",
    shape=lambda x, epsilon, axes, centred: (x, shapes.reduced(x, axes=axes, keepdims=True)),
    dtype=_dtype,
    kernel=_kernel,
    lowering=_lowering,
    derivative=by_rows(_forward, _reverse),
    batching=_batched,
    multiple_results=True,
)
