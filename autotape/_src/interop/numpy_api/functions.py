"""NumPy's functions in terms of autotape's. Each takes NumPy's parameters, as far as it supports them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._src import special
from autotape._src.array import (
    as_handles,
    creation,
    cumulative,
    elementwise,
    gathering,
    grids,
    manipulation,
    reductions,
    sorting,
    tiling,
)
from autotape._src.record import Tensor, astype
from autotape._src.routines import aliases, joining, missing_values, products, sampled, statistics
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError


class UnsupportedError(Exception):
    """The call is valid NumPy, but needs something that autotape's function does not have."""


def require(is_supported: bool, subject: str) -> None:
    if not is_supported:
        raise UnsupportedError(subject)


def _as_dtype(x: Any, dtype: Any) -> Any:
    return x if dtype is None else astype(x, dtype, copy=False)


def _accumulation(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, dtype=None, out=None, keepdims=False: function(a, axis, dtype=dtype, keepdims=keepdims)


def _extremum(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, out=None, keepdims=False: function(a, axis, keepdims=keepdims)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
    ) -> Tensor:
        if ddof and correction:
            raise ArgumentError(f"{function.__name__}: got both ddof and correction. They mean the same; give one.")
        return function(_as_dtype(a, dtype), axis, correction=ddof or correction, keepdims=keepdims)

    return spread


def _mean(a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
    return _as_dtype(reductions.mean(_as_dtype(a, dtype), axis, keepdims=keepdims), dtype)


def _median(
    a: Any, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    require(np.size(a) > 0, "an empty tensor")
    return statistics.median(a, axis, keepdims=keepdims)


def _require_floating(operand: Any) -> None:
    """For a function that would make floats of integers where NumPy keeps them."""
    require(dtypes.is_inexact(as_handles([operand], "numpy")[0].dtype), "integers")


def _ranking(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def ranking(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
        require(method in statistics.QUANTILE_METHODS, f"method={method!r}")
        if method != "linear":
            _require_floating(a)
        return function(a, q, axis, method=method, keepdims=keepdims)

    return ranking


def _sliding(function: Callable[..., Tensor], default_mode: str) -> Callable[..., Tensor]:
    def sliding(a: Any, v: Any, mode: Any = default_mode) -> Tensor:
        require(mode in sampled.CONVOLUTION_MODES, f"mode={mode!r}")
        return function(a, v, mode)

    return sliding


def _where(condition: Any, x: Any, y: Any, /) -> Tensor:
    return elementwise.where(astype(condition, bool, copy=False), *as_handles([x, y], "where"))


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: None = None, *, min: Any = None, max: Any = None
) -> Tensor:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = False) -> Tensor:
    require(mode in tiling.PAD_MODES, f"mode={mode!r}")
    require(not isinstance(pad_width, dict), "a dict of widths")
    require(np.ndim(constant_values) == 0, "several constant_values")
    return tiling.pad(array, pad_width, mode, constant_values=constant_values)


def _round(a: Any, decimals: int = 0, out: None = None) -> Tensor:
    require(decimals == 0, f"decimals={decimals}")
    return elementwise.round(a)


def _take(a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Tensor:
    require(mode == "raise", f"mode={mode!r}")
    return gathering.take(a, indices, axis)


def _like(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, dtype=None: function(a, dtype)


# These take NumPy's parameters as they are, unless the table below says otherwise.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, name): getattr(module, name)
    for module in (joining, missing_values, products, sampled, statistics)
    for name in module.__all__
}
FUNCTIONS |= {
    np.sum: _accumulation(reductions.sum),
    np.prod: _accumulation(reductions.prod),
    np.mean: _mean,
    np.quantile: _ranking(statistics.quantile),
    np.percentile: _ranking(statistics.percentile),
    np.convolve: _sliding(sampled.convolve, "full"),
    np.correlate: _sliding(sampled.correlate, "valid"),
    np.polyval: lambda p, x: sampled.polyval(p.coeffs if isinstance(p, np.poly1d) else p, x),
    np.nan_to_num: elementwise.nan_to_num,
    np.median: _median,
    np.var: _spread(reductions.var),
    np.std: _spread(reductions.std),
    **dict.fromkeys((np.max, np.amax), _extremum(reductions.max)),
    **dict.fromkeys((np.min, np.amin), _extremum(reductions.min)),
    np.cumsum: lambda a, axis=None, dtype=None, out=None: cumulative.cumsum(a, axis, dtype),
    np.cumprod: lambda a, axis=None, dtype=None, out=None: cumulative.cumprod(a, axis, dtype),
    np.diff: cumulative.diff,
    np.sort: lambda a, axis=-1, kind=None, *, stable=None: sorting.sort(a, axis),
    np.concatenate: lambda arrays, axis=0, out=None: manipulation.concat(list(arrays), axis),
    np.stack: lambda arrays, axis=0, out=None: manipulation.stack(list(arrays), axis),
    np.split: lambda ary, indices_or_sections, axis=0: manipulation.split(ary, indices_or_sections, axis),
    np.reshape: lambda a, shape, order="C", *, copy=None: manipulation.reshape(a, shape),
    np.ravel: lambda a, order="C": joining.ravel(a),
    np.transpose: manipulation.transpose,
    np.matrix_transpose: manipulation.matrix_transpose,
    np.swapaxes: lambda a, axis1, axis2: manipulation.swapaxes(a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: manipulation.moveaxis(a, source, destination),
    np.expand_dims: manipulation.expand_dims,
    np.squeeze: manipulation.squeeze,
    np.broadcast_to: manipulation.broadcast_to,
    np.broadcast_arrays: manipulation.broadcast_arrays,
    np.flip: manipulation.flip,
    np.roll: tiling.roll,
    np.tile: lambda A, reps: tiling.tile(A, reps),
    np.repeat: lambda a, repeats, axis=None: tiling.repeat(a, repeats, axis),
    np.pad: _pad,
    np.take: _take,
    np.take_along_axis: lambda arr, indices, axis=-1: gathering.take_along_axis(
        manipulation.reshape(arr, -1) if axis is None else arr, indices, axis or 0
    ),
    np.tril: grids.tril,
    np.triu: grids.triu,
    np.meshgrid: grids.meshgrid,
    np.linspace: lambda start, stop, num=50, endpoint=True, *, dtype=None: creation.linspace(
        start, stop, num, endpoint=endpoint, dtype=dtype
    ),
    # As tensors, so that item assignment into them keeps its derivative.
    np.zeros_like: _like(creation.zeros_like),
    np.ones_like: _like(creation.ones_like),
    np.empty_like: _like(creation.empty_like),
    np.full_like: lambda a, fill_value, dtype=None: creation.full_like(a, fill_value, dtype),
    np.copy: aliases.copy,
    np.astype: lambda x, dtype, /, *, copy=True: astype(x, dtype, copy=copy),
    np.where: _where,
    np.clip: _clip,
    **dict.fromkeys((np.round, np.around), _round),
    np.real: elementwise.real,
    np.imag: elementwise.imag,
    np.angle: lambda z: elementwise.angle(z),
    np.sinc: special.sinc,
}
# NumPy 2.0 has none of these.
for _function in (cumulative.cumulative_sum, cumulative.cumulative_prod, manipulation.unstack):
    if hasattr(np, _function.__name__):
        FUNCTIONS[getattr(np, _function.__name__)] = _function
