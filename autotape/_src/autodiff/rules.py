"""Running derivative rules, in either mode. Each is staged once for the types that it meets, and then called."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from autotape._src.base import RepeatFilter
from autotape._src.base.caches import Shortlist, WeightedCache
from autotape._src.base.collector import untrack
from autotape._src.execute import LARGE_WRITE_BYTES
from autotape._src.ir.signatures import Signature
from autotape._src.record import Scope, local, ops, value_of, wrap
from autotape._src.record.state import State
from autotape._src.record.trace import Value
from autotape._src.staging import CLOSURE_WEIGHT, as_kernel_gets, stage
from autotape._src.staging.closure import Closure
from tape_ops.kit.derivatives import Call
from tape_ops.kit.errors import TracingError
from tape_ops.kit.masked import Masked

# The forms of a result in the layout of a staged rule.
_ABSENT, _PLAIN, _MASKED, _APPLIED = 0, 1, 2, 3
_DIGEST_MASK = 2**48 - 1  # so that a digest never overflows a C integer


class Vector:
    """A tangent or a cotangent: `Masked`, but of values.

    In a batch of tangents only the value has a batch axis, for a mask depends on the primals alone.
    """

    __slots__ = ("applied", "mask", "value")

    def __init__(self, value: Value, mask: Value | None = None, applied: bool = False) -> None:
        self.value = value
        self.mask = mask
        self.applied = applied

    def masked(self) -> Masked:
        return Masked(wrap(self.value), None if self.mask is None else wrap(self.mask), self.applied)

    def dense(self) -> Value:
        if self.mask is None or self.applied:
            return self.value
        with contextlib.nullcontext() if local.state.scope is None else Scope(None):
            return value_of(self.masked().dense(ops))


def dense_or_none(vectors: Iterable[Vector | None]) -> list[Value | None]:
    return [None if vector is None else vector.dense() for vector in vectors]


def as_vector(masked: Masked | None) -> Vector | None:
    if masked is None:
        return None
    return Vector(value_of(masked.value), None if masked.mask is None else value_of(masked.mask), masked.applied)


# (signature, detail, primals, vectors) -> vectors. The primals are the operands of an op, and then its results. The
# detail is whatever else decides what the rule does, and must be hashable.
RuleFunction: TypeAlias = Callable[[Any, Any, list[Any], list[Any]], list[Any]]


class _StagedRule:
    __slots__ = ("closure", "key", "layout")

    def __init__(self, key: tuple[Any, ...], closure: Closure | None, layout: list[int]) -> None:
        self.key = key  # the rule, the signature, the detail, and the form of each vector
        self.closure = closure  # None if the rule has to be run each time
        self.layout = layout


def run_rule(
    state: State, rule: RuleFunction, signature: Signature | None, detail: Any, primals: list[Any], vectors: list[Any]
) -> list[Any]:
    """What `rule` gives. None is an absent vector. It takes over the list of `primals`."""
    if not may_stage_rules(state) or (signature is not None and signature.has_python_rule):
        return rule(signature, detail, primals, vectors)
    digest = hash(detail) ^ (0 if signature is None else signature.serial)
    for vector in vectors:
        digest = (digest & _DIGEST_MASK) * 8191
        if vector is not None:
            digest += 2 * vector.value.type.serial + (vector.mask is not None)
    staged = _shortlist.get(digest, False)
    if not _is_for(staged, rule, signature, detail, vectors):
        staged = _shortlist.get(digest, True)
        if not _is_for(staged, rule, signature, detail, vectors):
            key = rule, signature, detail, *[_form_of_vector(vector) for vector in vectors]
            staged = _staged_rules.get(key)
            # The rule of an op with many operands, such as a stack, may never meet that number again.
            if staged is None and (state.trace.is_staging or _repeats.admits(key, _staging_cost(signature, primals))):
                staged = _stage_rule(key)
            if staged is not None:
                _shortlist.put(digest, staged)
    if staged is None or staged.closure is None:
        return rule(signature, detail, primals, vectors)
    for vector in vectors:
        if vector is not None:
            primals.append(vector.value)
            if vector.mask is not None:
                primals.append(vector.mask)
    return _unpacked(staged.closure.call(state, primals, False), staged.layout)


def _form_of_vector(vector: Vector | None) -> Any:
    if vector is None:
        return None
    return vector.value.type if vector.mask is None else (vector.value.type, vector.mask.type, vector.applied)


def _is_for(
    staged: _StagedRule | None, rule: Any, signature: Signature | None, detail: Any, vectors: list[Any]
) -> bool:
    if staged is None:
        return False
    key = staged.key
    if key[0] is not rule or key[1] is not signature or len(key) != 3 + len(vectors):
        return False
    for position in range(len(vectors)):
        form = _form_of_vector(vectors[position])
        if key[3 + position] is not form and key[3 + position] != form:
            return False
    return key[2] is detail or key[2] == detail


def may_stage_rules(state: State) -> bool:
    return state.inspector is None and not state.trace.is_stepwise


_staged_rules = WeightedCache(capacity=300_000)
_shortlist = Shortlist(2**11)
_repeats = RepeatFilter(shortest=10, trusted=300)


def _staging_cost(signature: Signature | None, primals: list[Any]) -> int:
    """0 for a part of a large array. Only a staged rule shows the engine that the rest of its cotangent is zero."""
    is_part = (
        signature is not None and signature.op.name in ("gather", "slice") and signature.nbytes >= LARGE_WRITE_BYTES
    )
    return 0 if is_part else max(1, len(primals))


def _stage_rule(key: tuple[Any, ...]) -> _StagedRule:
    rule, signature, detail, *forms = key

    def on_values(primals: list[Value], parts: list[Any]) -> list[Any]:
        vectors = [each and (Vector(*each) if type(each) is tuple else Vector(each)) for each in parts]
        return [parts_of(each) for each in rule(signature, detail, primals, vectors)]

    types = [] if signature is None else [*signature.operands, *signature.results]
    staged, weight = _StagedRule(key, None, []), CLOSURE_WEIGHT + len(types)
    # A user's rule may read its operands into NumPy.
    with contextlib.suppress(TracingError):
        closure = stage("derivative", on_values, types, forms, reused=True, prune=True, scalar_count=len(types))
        staged = _StagedRule(key, closure, [_form_of(each) for each in closure.result(itertools.repeat(True))])
        weight += len(closure.program.steps)
    _staged_rules.put(key, staged, weight)
    return staged


def parts_of(vector: Vector | None) -> Any:
    """A vector as a nest, for `stage`."""
    return None if vector is None else (vector.value, vector.mask, vector.applied)


def _form_of(parts: Any) -> int:
    if parts is None or parts[1] is None:
        return _ABSENT if parts is None else _PLAIN
    return _APPLIED if parts[2] else _MASKED


def _unpacked(outputs: list[Value], layout: list[int]) -> list[Any]:
    vectors: list[Any] = [None] * len(layout)
    position = 0
    for index in range(len(layout)):
        form = layout[index]
        if form == _ABSENT:
            continue
        vector = Vector.__new__(Vector)
        vector.value, vector.mask, vector.applied = outputs[position], None, form == _APPLIED
        untrack(vector)
        position += 1
        if form != _PLAIN:
            vector.mask = outputs[position]
            position += 1
        vectors[index] = vector
    return vectors


def as_call(signature: Signature, primals: Sequence[Any]) -> Call:
    """Rules see what the kernel saw: every operand, Python scalars too, as a tensor of the promoted dtype."""
    results = list(map(wrap, primals[len(signature.operands) :]))
    operands = list(map(as_kernel_gets, primals, signature.casts))
    return Call(operands, results if signature.multiple_results else results[0], signature.attrs)
