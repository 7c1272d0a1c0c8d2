"""What a step costs to compile, and what compiling it saves on each run, in microseconds on a CPU.

The figures are fitted to the whole runs in `benchmarks/`. Only their ratios matter.
"""

import functools
from collections.abc import Callable

from autotape._src.base import WeakMap
from autotape._src.ir import Program, Signature
from tape_ops.kit import shapes
from tape_ops.kit.dtypes import BFLOAT16, FLOAT16, is_complex

_INTERPRETING_A_STEP = 0.8
# A step that moves this much pushes Python and NumPy out of the processor's cache.
_CACHE_BYTES, _INTERPRETING_A_LARGE_STEP = 2**17, 9.0
_SAVED_ON_A_BYTE = 6e-5
# With this many channels a convolution is all product, and BLAS does that somewhat faster than XLA.
_MANY_CHANNELS, _LOST_ON_A_MULTIPLICATION = 64, 1e-5
_WIDENING_A_WEIGHT = 3e-4
_COMPILING_A_STEP = 3_000.0
_COMPILING_A_JOINED_ARRAY = 1_000.0
COMPILING_A_PROGRAM = 50_000.0

# These only rearrange or repeat what they are given. NumPy makes a view, and XLA folds them into their readers.
VIEWS = frozenset({"broadcast_to", "fill", "iota", "literal", "permute_dims", "reshape"})
_FREE = VIEWS | {"assign", "barrier", "checked_index", "together"}
# These move only a part of their first operand.
_ON_A_PART = frozenset({"gather", "pick", "scatter", "scatter_add", "slice", "update_slice"})
_POOLING = frozenset({"window_max", "window_spread", "window_sum", "window_winners"})
_PRODUCTS = frozenset({"conv", "conv_image", "conv_weights", "matmul", "wide_matmul"})

# By op, the work that fusing saves on a byte, where that is not an addition's. BLAS and LAPACK are as quick as XLA.
_WORK = {
    **dict.fromkeys(_FREE | {"attention_gradient", "fused_attention", "matmul", "wide_matmul"}, 0),
    **dict.fromkeys(["cholesky", "deflated_solve", "eig", "eigh", "lu", "qr", "schur", "solve", "svd", "sylvester"], 0),
    **dict.fromkeys(["adam_update", "gelu", "gelu_slope", "resample", "sigmoid", "where"], 2),
    **dict.fromkeys(["log_softmax", "logsumexp", "normalize", "silu", "silu_slope", "softmax", "softplus"], 4),
    **dict.fromkeys(_POOLING | {"conv", "conv_image", "conv_weights"}, 6),
    **dict.fromkeys(["alignments", "path_recurrence"], 20),
}
# By elementwise op, the nanoseconds that NumPy or SciPy takes for an entry, where XLA takes about one.
_SLOW_ENTRIES = {
    **dict.fromkeys(["acos", "asin", "atan", "atan2", "atan2_slope", "hypot_slope", "nextafter", "tan"], 10),
    **dict.fromkeys(["log2", "sech_squared", "sigmoid", "sigmoid_slope", "silu"], 3),
    **dict.fromkeys(["cosh", "gaussian", "log10", "silu_slope", "sinh", "softplus"], 5),
    **dict.fromkeys(["atanh", "expm1", "log1p", "logaddexp", "logit", "sinc"], 8),
    **dict.fromkeys(["bessel_i", "erfcx_ratio", "polygamma", "pow_partial"], 12),
    **dict.fromkeys(["erf", "erfc", "erfinv", "gammaln", "gelu", "gelu_slope", "ndtr", "ndtri_slope"], 15),
}
# NumPy has no arithmetic in half precision, and converts one entry at a time.
_CONVERTING_AN_ENTRY = {FLOAT16: 4, BFLOAT16: 1.5}
# By op, how many additions it is to the compiler.
_SIZES = {
    **dict.fromkeys(_FREE, 0.25),
    **dict.fromkeys(["gelu", "gelu_slope", "log_softmax", "logsumexp", "max", "softmax", "sum"], 4),
    **dict.fromkeys(_POOLING | {"conv", "conv_image", "conv_weights"}, 12),
    **dict.fromkeys(["adam_update", "normalize", "vector_norm"], 14),
    **dict.fromkeys(["bessel_i", "betaln", "gammaln_increment", "log_beta_density", "log_gamma_density"], 60),
    **dict.fromkeys(["deflated_solve", "eig", "schur", "sylvester", "triangular_sqrt"], 60),
    **dict.fromkeys(["betainc", "gamma_quantile", "gammainc"], 300),
}


def _kept_for_calls(cost: Callable[[Signature], float]) -> Callable[[Signature], float]:
    """A long program calls the same few rules thousands of times, and each body needs adding up only once."""
    known = WeakMap()

    @functools.wraps(cost)
    def kept(signature: Signature) -> float:
        if (found := known.get(signature)) is None:
            known.put(signature, found := cost(signature))
        return found

    return kept


@_kept_for_calls
def saving_of(signature: Signature) -> float:
    if signature.body is not None:
        return sum([saving_of(step.signature) for step in signature.body.steps])
    if is_rolled(signature):
        return signature.attrs["length"] * sum([saving_of(step.signature) for step in signature.attrs["program"].steps])
    if signature.op.name.startswith("conv") and signature.op.name in _PRODUCTS:
        filters = signature.result if signature.op.name == "conv_weights" else signature.operands[1]
        if min(filters.shape[-2:]) >= _MANY_CHANNELS:
            return -_LOST_ON_A_MULTIPLICATION * multiplications(signature)
    if widens_weights(signature):
        return _WIDENING_A_WEIGHT * max([each.size for each in signature.operands])
    overhead = _INTERPRETING_A_STEP if signature.nbytes < _CACHE_BYTES else _INTERPRETING_A_LARGE_STEP
    return overhead + _SAVED_ON_A_BYTE * _WORK.get(signature.op.name, 1) * bytes_moved(signature)


@_kept_for_calls
def length_of(signature: Signature) -> float:
    """How many steps it is once its calls are inlined."""
    return 1 if signature.body is None else sum([length_of(step.signature) for step in signature.body.steps])


def widens_weights(signature: Signature) -> bool:
    """Whether it is a product in half precision, which BLAS cannot do."""
    return signature.op.name == "matmul" and signature.result.dtype in _CONVERTING_AN_ENTRY


def lost_in_numpy(signature: Signature) -> float:
    """What NumPy takes for an elementwise step that XLA would do much faster. 0 for any other step."""
    op, result = signature.op, signature.result
    if op.calls_python or not (signature.is_elementwise and op.shape is shapes.broadcast):
        return 0
    arrays = [each for each in (*signature.operands, result) if each.shape] if op.widens_halves else []
    converting = sum([_CONVERTING_AN_ENTRY.get(each.dtype, 0) for each in arrays])
    return 0 if is_complex(result.dtype) else (_SLOW_ENTRIES.get(op.name, 0) + converting) * result.size / 1000


def multiplications(signature: Signature) -> int:
    """About how many there are in a product of matrices or a convolution. 0 for any other step."""
    if signature.op.name not in _PRODUCTS:
        return 0
    first, second = signature.operands[:2]
    return int((first.size * second.size * signature.result.size) ** 0.5)


def joined_arrays(signature: Signature) -> int:
    """How many arrays a stack or a concat takes, beside scalars. XLA writes code for each."""
    return sum([bool(each.shape) for each in signature.operands]) if signature.op.name in ("concat", "stack") else 0


def is_rolled(signature: Signature) -> bool:
    return signature.op.name == "loop"


def bytes_moved(signature: Signature) -> int:
    if signature.op.name not in _ON_A_PART:
        return signature.nbytes
    return 2 * (signature.result if signature.op.writes is None else signature.operands[1]).nbytes


@_kept_for_calls
def compiling(signature: Signature) -> float:
    bodies = [each for each in signature.attrs.values() if isinstance(each, Program)]
    own = 0 if signature.body is not None else _COMPILING_A_STEP * _SIZES.get(signature.op.name, 1)
    own += _COMPILING_A_JOINED_ARRAY * joined_arrays(signature)
    return own + sum([compiling(step.signature) for body in bodies for step in body.steps])
