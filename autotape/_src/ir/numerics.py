"""The settings that decide what an op computes in, and which ops heed which of them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from tape_ops.kit.dtypes import FLOAT32, FLOAT64, HALVES, DType
from tape_ops.kit.op import Op

_AUTOCAST = frozenset({"matmul", "conv", "conv_image", "conv_weights"})
# Only these trade accuracy for speed. Any other op that multiplies matrices, or whose rule does, does so in full.
_PRODUCTS = _AUTOCAST | {"wide_matmul", "fused_attention", "attention_gradient"}
# Half precision overflows in these, or has too few digits for their results.
_SENSITIVE = frozenset(
    {"exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "pow", "integer_pow", "sinh", "cosh", "softplus"}
    | {"sum", "cumulative_sum", "softmax", "log_softmax", "logsumexp", "normalize", "vector_norm"}
)
_AUTOCAST_DTYPES = HALVES | {FLOAT32}


class Numerics(NamedTuple):
    """What `default_dtype`, `autocast` and `matmul_precision` have chosen."""

    default: DType = FLOAT32
    autocast: DType | None = None
    precision: str = "default"  # as jax names it

    def heeded_by(self, op: Op, attrs: Mapping[str, Any]) -> "Numerics":
        """Without the choices that mean nothing to this op, so that they do not make it a new one."""
        if heeds_precision(op, attrs):
            return self
        return Numerics(self.default, FLOAT32 if self.autocast is not None and op.name in _SENSITIVE else None)

    def for_rules_of(self, op: Op, attrs: Mapping[str, Any]) -> "Numerics":
        """A user's rule runs as its op did. Ours get operands that are cast already."""
        if _has_users_rule(op, attrs):
            return self
        default = FLOAT64 if self.default == FLOAT64 else FLOAT32
        return _shared(default, None, self.precision if op.name in _PRODUCTS else "highest")

    def recast(self, op: Op, casts: tuple[DType, ...], result: Any) -> tuple[tuple[DType, ...], Any]:
        """What autocast makes of the answer of an op's dtype rule. It leaves integers, float64 and complex alone."""
        if self.autocast is None or not (op.name in _AUTOCAST or op.name in _SENSITIVE):
            return casts, result
        chosen = self.autocast if op.name in _AUTOCAST else FLOAT32

        def changed(dtype: DType) -> DType:
            return chosen if dtype in _AUTOCAST_DTYPES else dtype

        return tuple(map(changed, casts)), list(map(changed, result)) if op.multiple_results else changed(result)


STANDARD = Numerics()
_shared = functools.cache(Numerics)  # each signature holds one, of a dozen that there can be


def is_product(op: Op) -> bool:
    return op.name in _PRODUCTS


def heeds_precision(op: Op, attrs: Mapping[str, Any]) -> bool:
    return op.name in _PRODUCTS or _has_users_rule(op, attrs)


def _has_users_rule(op: Op, attrs: Mapping[str, Any]) -> bool:
    return op.interface is not None or "rule" in attrs
