"""Normalisation layers."""

from typing import Any

from autotape._src.array import as_axes, as_axis, as_handles, as_int, mean, reshape, sqrt, var, widened
from autotape._src.nn.master_copies import move_towards
from autotape._src.record import Axes, Handle, Tensor, Variable, apply_multiple, asarray, cast
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from tape_ops.nn.normalization import normalize


def _check(x: Handle, epsilon: Any, op: str) -> None:
    if dtypes.is_complex(x.dtype):
        raise DTypeError(f"{op}: takes real input, got {x.dtype}. Normalise at.real and at.imag separately.")
    if epsilon.shape if isinstance(epsilon, Handle) else not epsilon >= 0:
        raise ArgumentError(f"{op}: epsilon is {epsilon}. Give one number that is at least 0.")


def _normalized(x: Handle, axes: tuple[int, ...], epsilon: Any, centred: bool) -> Tensor:
    return apply_multiple(normalize, x, epsilon, axes=axes, centred=centred)[0]


def _aligned(parameter: Any, x: Handle, axes: tuple[int, ...], op: str, role: str) -> Any:
    """A parameter with an entry for each index along `axes`, or one that broadcasts, laid out against `x`."""
    if type(parameter) in (int, float):
        return parameter
    handle, shape = parameter if isinstance(parameter, Handle) else as_handles([parameter, x], op)[0], x.shape
    own = tuple([shape[axis] for axis in axes])
    if handle.shape == own:
        if not axes or axes[0] == len(shape) - len(axes):
            return handle
        return reshape(handle, [size if axis in axes else 1 for axis, size in enumerate(shape)])
    if handle.ndim > len(shape) or any(given not in (1, size) for given, size in zip(handle.shape[::-1], shape[::-1])):
        raise ShapeError(f"{op}: {role} has shape {handle.shape} and x has shape {shape}. Give it the shape {own}.")
    return handle


def _affine(y: Tensor, scale: Any, offset: Any, axes: tuple[int, ...], op: str) -> Tensor:
    if scale is not None:
        y = y * _aligned(scale, y, axes, op, "scale")
    return y if offset is None else y + _aligned(offset, y, axes, op, "offset")


def _layer(x: Any, scale: Any, offset: Any, axis: Axes, epsilon: Any, centred: bool, op: str) -> Tensor:
    wide, dtype = widened(x, op)
    _check(wide, epsilon, op)
    axes = as_axes(axis, wide.ndim, op)
    return cast(_affine(_normalized(wide, axes, epsilon, centred), scale, offset, axes, op), dtype)


def layer_norm(x: Any, scale: Any = None, offset: Any = None, *, axis: Axes = -1, epsilon: Any = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`, with the statistics taken along `axis`."""
    return _layer(x, scale, offset, axis, epsilon, True, "layer_norm")


def rms_norm(x: Any, scale: Any = None, *, axis: Axes = -1, epsilon: Any = 1e-5) -> Tensor:
    """`x / sqrt(mean(x**2) + epsilon) * scale`, with the mean taken along `axis`."""
    return _layer(x, scale, None, axis, epsilon, False, "rms_norm")


def group_norm(
    x: Any, groups: int, scale: Any = None, offset: Any = None, *, axis: int = -1, epsilon: Any = 1e-5
) -> Tensor:
    """Normalise each example's `groups` runs of channels, which lie along `axis`. The first axis is the batch.

    `scale` and `offset` have an entry for each channel. With a group for each channel, this is instance normalisation.
    """
    op = "group_norm"
    wide, dtype = widened(x, op)
    _check(wide, epsilon, op)
    shape, count = wide.shape, as_int(groups, op, "groups")
    if wide.ndim < 2 or (channel := as_axis(axis, wide.ndim, op)) == 0:
        raise ShapeError(f"{op}: x has shape {shape} and axis is {axis}. Give x as (batch, *spatial, channels).")
    if count < 1 or shape[channel] % count:
        raise ShapeError(
            f"{op}: {count} groups do not divide the {shape[channel]} channels of x {shape}. "
            "Give a divisor, and check the axis: channels come last by default."
        )
    grouped = reshape(wide, (*shape[:channel], count, shape[channel] // count, *shape[channel + 1 :]))
    within = tuple(each for each in range(1, grouped.ndim) if each != channel)
    y = reshape(_normalized(grouped, within, epsilon, centred=True), shape)
    return cast(_affine(y, scale, offset, (channel,), op), dtype)


def batch_norm(
    x: Any,
    scale: Any = None,
    offset: Any = None,
    running_mean: Any = None,
    running_variance: Any = None,
    *,
    training: bool = False,
    decay: float = 0.9,
    axis: int = -1,
    epsilon: Any = 1e-5,
) -> Tensor:
    """Normalise each channel of `axis` over all other axes, then scale it and add an offset.

    If `training`, or without running statistics, those of the batch are used. If `training`, the running statistics
    are variables, and each becomes `decay * itself + (1 - decay) * the unbiased estimate from the batch`.
    """
    op = "batch_norm"
    wide, dtype = widened(x, op)
    _check(wide, epsilon, op)
    channel = as_axis(axis, wide.ndim, op)
    others = tuple(each for each in range(wide.ndim) if each != channel)
    if (running_mean is None) != (running_variance is None):
        raise ArgumentError(f"{op}: got one running statistic. Give both the mean and the variance, or neither.")
    if training or running_mean is None:
        y = _normalized(wide, others, epsilon, centred=True)
    else:
        centre = _aligned(running_mean, wide, (channel,), op, "running_mean")
        variance = _aligned(running_variance, wide, (channel,), op, "running_variance")
        y = (wide - centre) / sqrt(asarray(variance, wide.dtype) + epsilon)
    y = cast(_affine(y, scale, offset, (channel,), op), dtype)
    if training and running_mean is not None:
        _track(wide, channel, others, running_mean, running_variance, decay)
    return y


def _track(x: Handle, channel: int, others: tuple[int, ...], means: Any, variances: Any, decay: float) -> None:
    for running in (means, variances):
        if not isinstance(running, Variable) or not dtypes.is_inexact(running.dtype):
            raise ArgumentTypeError(
                "batch_norm: training updates the running statistics. Make each a floating Variable(trainable=False)."
            )
        if running.shape != (x.shape[channel],):
            raise ShapeError(
                f"batch_norm: a running statistic has shape {running.shape}. Give it the shape ({x.shape[channel]},)."
            )
    if x.size < 2 * x.shape[channel]:
        raise ShapeError(f"batch_norm: shape {x.shape} has too few entries for a variance. Train on larger batches.")
    if not isinstance(decay, Handle) and not 0 <= decay <= 1:
        raise ArgumentError(f"batch_norm: decay is {decay}. Give a number from 0 to 1.")
    move_towards(means, mean(x, others), 1 - decay)
    move_towards(variances, var(x, others, correction=1), 1 - decay)
