"""The series of ops whose forward rule is a larger op of the same kind, and would double in cost with each order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from autotape._src.autodiff import dense_or_none, recorded, zeros_of
from autotape._src.execute import loop_parts
from autotape._src.functions import branch, chosen, reached_from, repeat, repeat_while, rerun, scattered, settled
from autotape._src.ir import Body
from autotape._src.record import Tensor, Value, in_full_precision, local, ops, value_of, wrap
from autotape._src.scientific.series import Application, expanded
from autotape._src.staging import as_values
from tape_ops.arrays.matrices import adjoint, nan_where, scale_of

# The terms of a value, from the first on. One that does not vary has none.
Terms: TypeAlias = Sequence[Value | None]

# The rule of `det` holds at any rank, and costs size**order. Elimination holds until too much rank is missing.
_HIGHEST_ORDER_BY_COFACTORS = 2
_MOST_RANK_MISSING = 4


def _parts(application: Application, order: int) -> tuple[list[Value], list[Terms]]:
    """The operands, and their terms."""
    types = application.signature.operands
    operands = as_values(local.state, application.primals[: len(types)], types)
    terms = [each.terms[:order] if each and each.terms[0] else [] for each in application.operands]
    return operands, list(map(dense_or_none, terms))


def _through(
    op: str, body: Body, inputs: Sequence[Value], terms: Sequence[Terms], order: int
) -> tuple[list[Value], list[list[Value | None]]]:
    recording, outputs = recorded(rerun(local.state, body, op), inputs, terms)
    return outputs, expanded(recording, chosen(terms, terms), order, WHOLE_SERIES)


def _flat(values: Sequence[Value], terms: Sequence[Terms], flags: Sequence[Any], order: int) -> list[Value]:
    """All the terms of the flagged values in one list, with zeros for those that are absent."""
    pairs = chosen(list(zip(values, terms)), flags)
    return [term or zeros_of(value.type) for value, each in pairs for term in each or [None] * order]


def _grouped(flat: Sequence[Value], flags: Sequence[Any], order: int, absent: Terms = ()) -> list[Terms]:
    """The inverse of `_flat`."""
    groups = [flat[start : start + order] for start in range(0, len(flat), order)]
    return [each or absent for each in scattered(groups, flags)]


def _of_cond(application: Application, order: int) -> list[Terms]:
    operands, terms = _parts(application, order)
    if_true, if_false = application.signature.attrs["if_true"], application.signature.attrs["if_false"]
    split = 1 + if_true.input_count
    halves = (if_true, slice(1, split)), (if_false, slice(split, None))
    varies = [a or b for a, b in zip(*[reached_from(body, terms[own]) for body, own in halves])]

    def taken(body: Body, own: slice) -> Callable[[], list[Value]]:
        return lambda: _flat(*_through("cond", body, operands[own], terms[own], order), varies, order)

    flat = branch(local.state, operands[0], *[taken(*half) for half in halves]) if any(varies) else []
    return _grouped(flat, varies, order, [None] * order)


def _of_scan(application: Application, order: int) -> list[Terms]:
    attrs = application.signature.attrs
    body, (count, entry_count) = attrs["program"], attrs["counts"]
    operands, terms = _parts(application, order)
    initial, sequences, constants = loop_parts(operands, attrs["counts"])
    of_initial, of_sequences, of_constants = loop_parts(terms, attrs["counts"])
    carries = settled(of_initial, lambda flags: reached_from(body, [*flags, *terms[count:]]))
    emits = reached_from(body, [*carries, *terms[count:]])[count:]

    def trip(carried: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        given = _grouped(carried[count:], carries, order) + _grouped(entries[entry_count:], of_sequences, order)
        inputs = [*carried[:count], *entries[:entry_count], *constants]
        outputs, found = _through("scan", body, inputs, given + of_constants, order)
        emitted = _flat(outputs[count:], found[count:], emits, order)
        return [*outputs[:count], *_flat(outputs, found, carries, order)], emitted

    start = initial + _flat(initial, of_initial, carries, order)
    entries = sequences + _flat(sequences, of_sequences, of_sequences, order)
    final, stacked = repeat(local.state, trip, start, entries, attrs["length"], attrs["reverse"])
    return _grouped(final[count:] + stacked, carries + emits, order, [None] * order)


def _of_while_loop(application: Application, order: int) -> list[Terms]:
    body = application.signature.attrs["program"]
    count, (operands, terms) = len(body.outputs), _parts(application, order)
    carries = settled(terms[:count], lambda flags: reached_from(body, [*flags, *terms[count:]]))

    def trip(carried: list[Value]) -> list[Value]:
        given = _grouped(carried[count:], carries, order) + terms[count:]
        outputs, found = _through("while_loop", body, [*carried[:count], *operands[count:]], given, order)
        return [*outputs, *_flat(outputs, found, carries, order)]

    final = repeat_while(local.state, trip, [*operands[:count], *_flat(operands, terms, carries, order)])
    return _grouped(final[count:], carries, order, [None] * order)


def _of_expm(application: Application, order: int) -> list[Terms]:
    """Matrix series multiply as block Toeplitz matrices do, so the exponential of one holds the whole series."""
    (a,), (terms,) = _parts(application, order)
    if not terms:
        return [[None] * order]
    last, size = len(a.type.shape) - 1, a.type.shape[-1]
    given = list(map(wrap, _flat([a], [terms], [True], order)))
    # Time is measured in a unit in which no term is large, for a large block costs all the others their digits.
    unit = functools.reduce(ops.maximum, [scale_of(ops, term) ** (1 / k) for k, term in enumerate(given, 1)])
    blocks = [wrap(a), *[term / unit**k for k, term in enumerate(given, 1)]]
    zeros = [wrap(zeros_of(a.type))] * order
    rows = [ops.concat(*zeros[:row], *blocks[: len(blocks) - row], axis=last) for row in range(len(blocks))]
    whole = ops.expm(ops.concat(*rows, axis=last - 1))
    windows = (last - 1, size, 1), (last, size, 1)
    return [[value_of(ops.slice(whole, 0, k * size, windows=windows) * unit**k) for k in range(1, order + 1)]]


def _of_det(application: Application, order: int) -> list[Terms]:
    (a,), (terms,) = _parts(application, order)
    if not terms or not a.type.size:
        return [[None] * order]
    form = ops.det if order <= _HIGHEST_ORDER_BY_COFACTORS else _eliminated_determinant
    recording, _ = recorded(lambda given: [value_of(form(wrap(given[0])))], [a], [True])
    return list(expanded(recording, [terms], order, {}))


def _eliminated_determinant(a: Tensor) -> Tensor:
    """In the bases in which `a` is diagonal, all but its smallest entries are pivots. The rest needs no division."""
    size, (u, s, v) = a.shape[-1], ops.svd(ops.stop_gradient(a))
    with in_full_precision():
        rest, pivots = adjoint(ops, u) @ a @ v, max(0, size - _MOST_RANK_MISSING)
        total = ops.slogdet(u @ adjoint(ops, v))[0]
        if pivots:
            is_lost = s[..., pivots - 1 : pivots] <= size * float(np.finfo(s.dtype).eps) * s[..., :1]
            block = nan_where(ops, is_lost, rest[..., :pivots, :pivots])
            sign, logarithm = ops.slogdet(block)
            total, right = total * sign * ops.exp(logarithm), rest[..., :pivots, pivots:]
            rest = rest[..., pivots:, pivots:] - rest[..., pivots:, :pivots] @ ops.solve(block, right, form="general")

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Any:
        """That of these columns and as many of the last rows."""
        terms = [
            (-1) ** place * rest[..., -len(columns), column] * minor(columns[:place] + columns[place + 1 :])
            for place, column in enumerate(columns)
        ]
        return sum(terms) if terms else 1

    return total * minor(tuple(range(size - pivots)))


WHOLE_SERIES = {"det": _of_det, "cond": _of_cond, "scan": _of_scan, "while_loop": _of_while_loop, "expm": _of_expm}
