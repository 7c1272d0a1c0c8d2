"""Reductions. `axis` is an int, a tuple of them, or None for all."""

import math
from collections.abc import Sequence
from typing import Any

from autotape._src.array.arguments import as_axes, as_axis
from autotape._src.array.elementwise import conj, real, sqrt, square, where
from autotape._src.array.joint_conversion import as_handles
from autotape._src.array.manipulation import permute_dims, reshape
from autotape._src.base import as_dtype, uint64
from autotape._src.record import Axes, Handle, Tensor, apply, as_handle, astype, cast, sensitive_dtype
from tape_ops.arrays import cumulative, reductions
from tape_ops.kit import dtypes, shapes
from tape_ops.kit.dtypes import BOOL, FLOAT32, HALVES, INT64, DType
from tape_ops.kit.errors import ArgumentTypeError
from tape_ops.kit.op import Op

__all__ = ["all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod", "std", "sum", "var"]

_WIDE = {dtype for dtype in dtypes.KINDS if dtypes.is_inexact(dtype)} - HALVES


def reduce(op: Op, x: Any, axis: Axes, keepdims: bool, name: str | None = None) -> Tensor:
    handle = as_handle(x, name or op.name)
    return apply(op, handle, axes=as_axes(axis, handle.ndim, name or op.name), keepdims=bool(keepdims))


def accumulable(x: Any, dtype: Any, op: str) -> Handle:
    """`x` in the dtype of its sum or product: the one asked for, else 64 bits for integers, else its own."""
    handle = as_handle(x, op)
    if dtype is not None:
        return astype(handle, as_dtype(dtype, op))
    return handle if dtypes.is_inexact(handle.dtype) else cast(handle, uint64 if handle.dtype.kind == "u" else INT64)


def widened(x: Any, op: str) -> tuple[Tensor, DType]:
    """`x` in a floating dtype that is safe to accumulate in, and the dtype that the result should have."""
    handle = as_handle(x, op)
    if (dtype := handle.dtype) in _WIDE:
        return handle, dtype  # type: ignore[return-value]
    dtype = dtype if dtypes.is_inexact(dtype) else dtypes.default_float()
    return cast(handle, FLOAT32 if dtype in HALVES else dtype), sensitive_dtype(dtype)


def widened_together(given: Sequence[Any], op: str) -> tuple[list[Tensor], DType]:
    """`widened`, for several operands that promote to one dtype."""
    handles = as_handles(given, op)
    common = dtypes.promote(*[each.dtype for each in handles])
    wide, results = zip(*[widened(cast(each, common), op) for each in handles])
    return list(wide), results[0]


def sum(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Booleans and integers add up in 64 bits unless `dtype` is given."""
    return reduce(reductions.sum, accumulable(x, dtype, "sum"), axis, keepdims)


def prod(x: Any, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product. Its derivatives never divide, so they are right at zeros too."""
    handle = accumulable(x, dtype, "prod")
    axes = as_axes(axis, handle.ndim, "prod")
    kept = [each for each in range(handle.ndim) if each not in axes]
    shape = shapes.reduced(handle.shape, axes=axes, keepdims=keepdims)
    factors = reshape(permute_dims(handle, (*kept, *axes)), (*shape, math.prod(handle.shape[each] for each in axes)))
    return multiplied(cumulative.prod, factors, axis=len(shape))


def multiplied(op: Op, factors: Handle, **attrs: Any) -> Tensor:
    """Apply a product op. Booleans and halves are widened around it, so that its derivative is computed wide too."""
    wide = FLOAT32 if factors.dtype in HALVES else INT64 if factors.dtype == BOOL else factors.dtype
    return cast(apply(op, cast(factors, wide), **attrs), factors.dtype)


def _average(x: Handle, axes: tuple[int, ...], keepdims: bool, correction: float = 0.0) -> Tensor:
    count = math.prod(map(x.shape.__getitem__, axes)) - float(correction)
    return apply(reductions.sum, x, axes=axes, keepdims=bool(keepdims)) / (count if count > 0 else math.nan)


def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean. Booleans and integers give the default dtype."""
    wide, dtype = widened(x, "mean")
    return cast(_average(wide, as_axes(axis, wide.ndim, "mean"), keepdims), dtype)


def _variance(x: Any, axis: Axes, correction: float, keepdims: bool, op: str) -> tuple[Tensor, DType]:
    if isinstance(correction, Handle) and dtypes.is_inexact(correction.dtype):
        raise ArgumentTypeError(f"{op}: no derivative flows through the correction. Pass float(correction).")
    wide, dtype = widened(x, op)
    axes = as_axes(axis, wide.ndim, op)
    deviations = wide - _average(wide, axes, keepdims=True)
    # The mean is rounded. Centring again makes the deviations of equal entries exactly 0.
    deviations = deviations - _average(deviations, axes, keepdims=True)
    squares = real(deviations * conj(deviations)) if dtypes.is_complex(dtype) else square(deviations)
    return _average(squares, axes, keepdims, correction), dtypes.real_part(dtype)


def var(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations over `count - correction`."""
    return cast(*_variance(x, axis, correction, keepdims, "var"))


def std(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Its slope is 0 where all entries are equal."""
    variance, dtype = _variance(x, axis, correction, keepdims, "std")
    return cast(where(variance == 0, 0, sqrt(variance)), dtype)


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest entry, or NaN if there is one. Ties share the derivative evenly."""
    return reduce(reductions.max, x, axis, keepdims)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least entry, or NaN if there is one. Ties share the derivative evenly."""
    return reduce(reductions.min, x, axis, keepdims)


def _position(op: Op, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    handle = as_handle(x, op.name)
    if axis is not None:
        return reduce(op, handle, as_axis(axis, handle.ndim, op.name), keepdims)
    position = reduce(op, reshape(handle, -1), 0, keepdims=False)
    return reshape(position, (1,) * handle.ndim) if keepdims else position


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first greatest entry, in the flattened tensor if `axis` is None."""
    return _position(reductions.argmax, x, axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first least entry, in the flattened tensor if `axis` is None."""
    return _position(reductions.argmin, x, axis, keepdims)


def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some entry is not zero."""
    return reduce(reductions.sum, cast(as_handle(x, "any"), BOOL), axis, keepdims, "any")


def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no entry is zero."""
    return ~reduce(reductions.sum, ~cast(as_handle(x, "all"), BOOL), axis, keepdims, "all")


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many entries are not zero."""
    op = "count_nonzero"
    return reduce(reductions.sum, cast(cast(as_handle(x, op), BOOL), INT64), axis, keepdims, op)
