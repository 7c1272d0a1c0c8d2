"""The dtypes, how they promote, and the dtype rules that ops share."""

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from tape_ops.kit.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
# A Python scalar is described by its class: it has a kind, and takes its width from the tensor it meets.
OperandDType: TypeAlias = DType | type
# Maps the operands' dtypes and the attributes to (what to cast each operand to, the dtype of the result).
DTypeRule: TypeAlias = Callable[..., tuple[tuple[DType, ...], Any]]

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(jnp.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX64 = np.dtype(np.complex64)
COMPLEX128 = np.dtype(np.complex128)
HALVES = frozenset({FLOAT16, BFLOAT16})


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    REAL = 2
    COMPLEX = 3


KINDS: dict[DType, Kind] = {
    BOOL: Kind.BOOL,
    **{np.dtype(f"{sign}int{bits}"): Kind.INTEGER for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys((FLOAT16, BFLOAT16, FLOAT32, FLOAT64), Kind.REAL),
    **dict.fromkeys((COMPLEX64, COMPLEX128), Kind.COMPLEX),
}
# For `float` and `complex` these give the kind. The width is that of `default_float`.
SCALAR_DEFAULTS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32, complex: COMPLEX64}


_default_source: Callable[[], DType] = lambda: FLOAT32  # noqa: E731


def take_default_from(source: Callable[[], DType]) -> None:
    """For the runtime, which keeps the user's choice."""
    global _default_source
    _default_source = source


def default_float() -> DType:
    """The dtype of a Python float that meets no floating tensor."""
    return _default_source()


def kind(dtype: OperandDType) -> Kind:
    return KINDS[SCALAR_DEFAULTS[dtype] if isinstance(dtype, type) else dtype]


_INEXACT = frozenset([dtype for dtype in KINDS if KINDS[dtype] >= Kind.REAL])


def is_inexact(dtype: DType) -> bool:
    return dtype in _INEXACT


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def real_part(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if is_complex(dtype) else dtype


def _promote_pair(first: DType, second: DType) -> DType:
    if first is second or first is BOOL:
        return second
    low, high = sorted((first, second), key=kind)
    if low == high or (kind(low) < kind(high) and kind(low) <= Kind.INTEGER):
        return high
    promoted = np.promote_types(*(FLOAT32 if dtype in HALVES else dtype for dtype in (low, high)))
    if kind(promoted) != kind(high):
        raise DTypeError(f"no integer dtype holds both {low} and {high}. Cast one operand with at.astype.")
    return promoted


def promote(*dtypes: OperandDType) -> DType:
    """The dtype in which operands of these dtypes meet."""
    of_tensors = [dtype for dtype in dtypes if not isinstance(dtype, type)]
    promoted = functools.reduce(_promote_pair, of_tensors, BOOL)
    for scalar in dtypes:
        if isinstance(scalar, type) and kind(scalar) > kind(promoted):
            if kind(scalar) >= Kind.REAL > kind(promoted):
                promoted = default_float()
            if scalar is not float:
                promoted = _promote_pair(promoted, SCALAR_DEFAULTS[scalar])
    return promoted


def promoting(
    *kinds: Kind, to_float: bool = False, result: Callable[[DType], DType] = lambda dtype: dtype
) -> DTypeRule:
    """A rule that casts all operands to their promoted dtype, which must be of one of `kinds` if any are named."""

    def rule(*dtypes: OperandDType, **attrs: Any) -> tuple[tuple[DType, ...], DType]:
        dtype = promote(*dtypes, *([float] if to_float else []))
        if kinds and kind(dtype) not in kinds:
            allowed = " or ".join(allowed.name.lower() for allowed in kinds)
            raise DTypeError(f"takes {allowed} operands, got {dtype}. Convert with at.astype or at.real.")
        return (dtype,) * len(dtypes), result(dtype)

    return rule


def with_exact_scalars(promoting_rule: DTypeRule) -> DTypeRule:
    """A Python number that meets half precision is not rounded to it, for 65536 would be infinite."""

    def rule(*operands: OperandDType, **attrs: Any) -> Any:
        casts, dtype = promoting_rule(*operands, **attrs)
        is_widened = dtype in HALVES and any(isinstance(each, type) for each in operands)
        return (FLOAT32,) * len(casts) if is_widened else casts, dtype

    return rule


def indexed(data_operands: int) -> DTypeRule:
    """A rule that promotes the first operands, and takes the rest as indices."""

    def rule(*operands: OperandDType, **attrs: Any) -> tuple[tuple[DType, ...], DType]:
        dtype = promote(*operands[:data_operands])
        return (dtype,) * data_operands + (INT64,) * (len(operands) - data_operands), dtype

    return rule


any_dtype = promoting()
numeric = promoting(Kind.INTEGER, Kind.REAL, Kind.COMPLEX)
real_numeric = promoting(Kind.INTEGER, Kind.REAL)
ordered = promoting(Kind.BOOL, Kind.INTEGER, Kind.REAL)
floating = promoting(to_float=True)
real_floating = promoting(Kind.REAL, to_float=True)
predicate = promoting(result=lambda dtype: BOOL)
