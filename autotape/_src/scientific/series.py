"""Power series of the values of a program, from the forward rules of its ops.

Term k of a series is its k-th derivative over k!. If y = f(x) then y' = jvp(x, y; x'), and the rule is made of ops
whose series follow in the same way. Term k of y needs only term k - 1 of y', so a rule may use y itself. An op that is
applied to the same operands again keeps its series, which closes the chain: sin needs cos, and cos needs that sin.

Terms are worked out on demand. Each op has a *recurrence*: a generator that appends terms to the series of its results,
and before each yields the terms of other series that it needs.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from autotape._src.autodiff import Recording, Vector, as_vector, dense_or_none, push
from autotape._src.ir import Signature
from autotape._src.record import Level, State, Tensor, Value, local, ops, under, value_of, wrap
from autotape._src.scientific.product_sums import sum_of_products
from tape_ops.elementwise.arithmetic import divide, multiply
from tape_ops.elementwise.powers import integer_pow, pow
from tape_ops.kit.masked import add_masked
from tape_ops.linalg.solvers import solve

# The terms from the first on. None is a term that is 0 by construction, and then so are all later ones.
Terms: TypeAlias = list[Vector | None]
Demand: TypeAlias = tuple["Series", int]
Recurrence: TypeAlias = Iterator[list[Demand]]
Product: TypeAlias = Callable[[Value, Value], Tensor]


class Series:
    """The terms that are known so far of one value. `terms[k - 1]` is term k."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.maker: _Maker | None = None
        self.derivative: Vector | None = None  # its first term, under an identity that has a series of its own


class _Maker:
    """A recurrence under way. The results of an op share one."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence
        self.waits_for: list[Demand] = []


class Application:
    """An op with its operands and results, and their series. An operand that does not vary has None."""

    def __init__(self, signature: Signature, primals: list[Any], operands: list[Any], results: list[Series]) -> None:
        self.signature = signature
        self.primals = primals
        self.operands: list[Series | None] = operands
        self.results = results

    def needs(self, order: int) -> list[Demand]:
        return [(each, order) for each in self.operands if each is not None]

    def terms(self, order: int) -> Terms:
        return [None if each is None else each.terms[order - 1] for each in self.operands]

    def pushed(self, tangents: Terms) -> Terms:
        """What the op's forward rule makes of these."""
        if not any(tangents):
            return [None] * len(self.results)
        return push(local.state, self.signature, self.primals[:], tangents, None)

    def append(self, terms: Terms) -> None:
        for series, term in zip(self.results, terms):
            series.terms.append(term)


# (application, order) -> the terms of each result up to that order, by the name of the op. See `whole_series`.
WholeSeries: TypeAlias = Mapping[str, Callable[[Application, int], Sequence[Sequence[Value | None]]]]


class _Expansion(Level):
    """It holds the series of a program's values. While a rule runs it is a level, and gives one to each op of that."""

    def __init__(self, state: State, whole: WholeSeries) -> None:
        super().__init__(self)
        self.series: dict[Value, Series] = {}
        self._state = state
        self._whole = whole
        self._results: dict[Hashable, list[Value]] = {}  # of each op on each set of operands
        self._originals: dict[Value, Value] = {}  # for a result that repeats an earlier one

    def tracks(self, value: Value) -> bool:
        return value in self.series

    def record_cut(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        if len(operands) == len(signature.operands):
            self._is_repeat(signature, operands, results)

    def record(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        given = [self.series.get(each) if type(each) is Value else None for each in operands]
        if self._is_repeat(signature, operands, results) or not any(given):
            return
        application = Application(signature, operands + results, given, [Series([]) for _ in results])
        maker = _Maker(self._recurrence_of(application))
        for result, series in zip(results, application.results):
            series.maker = maker
            if result.type.is_inexact:
                self.series[result] = series

    def _is_repeat(self, signature: Signature, operands: list[Any], results: list[Value]) -> bool:
        if signature.is_stateful or signature.has_python_rule:
            return False
        # Python scalars are told apart by their text, for 0.0 == -0.0.
        names = [self._originals.get(each, each) if type(each) is Value else repr(each) for each in operands]
        earlier = self._results.setdefault((signature.op, signature.key[1], *signature.casts, *names), results)
        if earlier is results:
            return False
        for result, original in zip(results, earlier):
            self._originals[result] = original
            if original in self.series:
                self.series[result] = self.series[original]
        return True

    def _recurrence_of(self, application: Application) -> Recurrence:
        op = application.signature.op
        varying = [position for position, each in enumerate(application.operands) if each is not None]
        if op.linear_in == "all" or (len(varying) == 1 and varying[0] in op.linear_in):
            return _of_linear(application)
        if op.linear_in == (0, 1):
            return _of_product(application)
        if op in (divide, solve):
            return _of_quotient(application)
        if (exponent := _endless_exponent(application)) is not None:
            return _of_power(application, exponent)
        return _all_at_once(application, self._whole) if op.name in self._whole else self._by_rule(application)

    def _by_rule(self, application: Application) -> Recurrence:
        yield application.needs(1)
        derivatives = [None if each is None else self._derivative_of(each) for each in application.operands]
        with self._state.within(self):
            first = application.pushed(derivatives)
        rates = [None if each is None else self.series.get(each.value) for each in first]
        application.append(first)
        for order in itertools.count(2):
            yield [(rate, order - 1) for rate in rates if rate]
            later = [None if rate is None else _scaled(rate.terms[order - 2], 1 / order) for rate in rates]
            application.append([term and own and _restricted(term, own) for term, own in zip(later, first)])

    def _derivative_of(self, series: Series) -> Vector | None:
        if series.derivative is None and (first := series.terms[0]) is not None:
            series.derivative = Vector(self._state.alias(first.value), first.mask, first.applied)
            shifted = self.series[series.derivative.value] = Series([])
            shifted.maker = _Maker(_of_derivative(series, shifted))
        return series.derivative


def _extend(wanted: Series, order: int) -> None:
    pending = [(wanted, order)]
    while pending:
        series, order = pending[-1]
        if len(series.terms) >= order:
            pending.pop()
            continue
        assert series.maker is not None
        if missing := [(other, needed) for other, needed in series.maker.waits_for if len(other.terms) < needed]:
            pending += missing
        else:
            series.maker.waits_for = next(series.maker.recurrence)


def _scaled(term: Vector | None, factor: float) -> Vector | None:
    return term and Vector(value_of(wrap(term.value) * factor), term.mask, term.applied)


def _restricted(term: Vector, like: Vector | None) -> Vector:
    """An entry whose first derivative is structurally zero has no others either."""
    if like is None or like.mask is None or like.mask is term.mask:
        return term
    return Vector(term.value, value_of(term.masked().restricted(ops, wrap(like.mask)).mask))


def _sum(terms: Sequence[Vector | None]) -> Vector | None:
    present = [each.masked() for each in terms if each is not None]
    return as_vector(add_masked(ops, present)) if present else None


def _of_derivative(series: Series, shifted: Series) -> Recurrence:
    for order in itertools.count(2):
        yield [(series, order)]
        shifted.terms.append(_scaled(series.terms[order - 1], order))


def _of_linear(application: Application) -> Recurrence:
    for order in itertools.count(1):
        yield application.needs(order)
        application.append(application.pushed(application.terms(order)))


def _cross_terms(product: Product | None, left: Terms, right: Terms, order: int) -> Vector | None:
    """The part of a product's term in which both factors are differentiated. None is the product entry by entry."""
    pairs = [(a.dense(), b.dense()) for a, b in zip(left[: order - 1], right[: order - 1][::-1]) if a and b]
    if not pairs:
        return None
    if product is not None:
        return Vector(value_of(functools.reduce(ops.add, itertools.starmap(product, pairs))))
    total = Vector(sum_of_products(pairs))
    return _restricted(_restricted(total, left[0]), right[0])


def _of_product(application: Application) -> Recurrence:
    signature, primals = application.signature, application.primals
    left, right = (each.terms for each in application.operands if each)

    def product(a: Value, b: Value) -> Tensor:
        return wrap(local.state.emit(signature, [a, b])[0])

    for order in itertools.count(1):
        yield application.needs(order)
        if signature.op is multiply and not any([each and each.mask for each in (*left[:order], *right[:order])]):
            # With no mask to carry, the forward rule is two more products in the same sum.
            factors = zip([Vector(primals[0]), *left[:order]], [Vector(primals[1]), *right[:order]][::-1])
            pairs = [(a.value, b.value) for a, b in factors if a and b]
            application.append([Vector(sum_of_products(pairs)) if pairs else None])
            continue
        cross = _cross_terms(None if signature.op is multiply else product, left, right, order)
        application.append([_sum([*application.pushed(application.terms(order)), cross])])


def _of_quotient(application: Application) -> Recurrence:
    """The rule of `divide` or `solve` has further quotients in it, without end. The product that it undoes has none."""
    signature, quotient = application.signature, application.results[0]
    place = 1 if signature.op is divide else 0
    divisor: Any = application.operands[place]

    def product(a: Value, b: Value) -> Tensor:
        with under(signature.numerics):
            return wrap(a) @ wrap(b)

    for order in itertools.count(1):
        yield application.needs(order)
        terms = application.terms(order)
        cross = _cross_terms(None if signature.op is divide else product, divisor.terms, quotient.terms, order)
        terms[1 - place] = _sum([terms[1 - place], _scaled(cross, -1)])
        application.append(application.pushed(terms))


def _endless_exponent(application: Application) -> float | None:
    """That of a power whose derivatives never come to 0, if it is a Python number."""
    op, exponent = application.signature.op, application.signature.attrs.get("exponent", application.primals[1])
    is_number = op in (integer_pow, pow) and isinstance(exponent, int | float)
    return exponent if is_number and (exponent < 0 or exponent % 1) else None


def _of_power(application: Application, exponent: float) -> Recurrence:
    """Each derivative would be another power, with a series of its own. But x y' = p y x' has only products."""
    base: Any = application.operands[0]
    x, y, own = wrap(application.primals[0]), application.primals[-1], application.results[0].terms
    yield application.needs(1)
    application.append(application.pushed(application.terms(1)))
    for order in itertools.count(2):
        yield application.needs(order)
        weighted = [_scaled(term, (exponent + 1) * k / order - 1) for k, term in enumerate(base.terms[:order], 1)]
        pairs = [(a.dense(), b.dense()) for a, b in zip(weighted, [Vector(y), *own][::-1]) if a and b]
        term = wrap(sum_of_products(pairs)) / x if pairs else None
        if term is not None and exponent > 0:
            # Where the power is 0, so are its derivatives up to the exponent. The others are not finite.
            term = ops.where(wrap(y) == 0, 0 if order < exponent else math.nan, term)
        application.append([None if term is None else _restricted(Vector(value_of(term)), own[0])])


def _all_at_once(application: Application, whole: WholeSeries) -> Recurrence:
    """It goes as far as the terms of the operands do. That is all the way, unless the op is part of a rule."""
    while True:
        done = len(application.results[0].terms)
        yield application.needs(done + 1)
        order = min(len(each.terms) for each in application.operands if each)
        for series, terms in zip(application.results, whole[application.signature.op.name](application, order)):
            series.terms += list(map(_vector_of, terms[done:]))


def expanded(
    recording: Recording, terms: Sequence[Sequence[Value | None]], order: int, whole: WholeSeries
) -> list[list[Value | None]]:
    """The first `order` terms of each result, from those of each argument."""
    expansion, values = _Expansion(local.state, whole), recording.values
    known = expansion.series
    for slot, given in zip(recording.sources, terms):
        known[values[slot]] = Series(list(map(_vector_of, given)))
    try:
        live = {step.slot for step in recording.live_steps()}
        # A custom rule may close over a value that leads to no result.
        for step in recording.program.steps:
            results = values[step.slot : step.results.stop]
            expansion.record(step.signature, [values[slot] for slot in step.operands], results)
            for result in results if step.slot in live else ():
                if result in known:
                    _extend(known[result], order)
        found = [None if slot is None else known.get(values[slot]) for slot in recording.targets]
        return [dense_or_none(each.terms[:order]) if each else [None] * order for each in found]
    finally:
        # A recurrence holds its own series, and the values in such a cycle would all be stored at the next flush.
        for series in known.values():
            if series.maker is not None:
                series.maker.recurrence = iter(())
                series.maker.waits_for = []


def _vector_of(value: Value | None) -> Vector | None:
    return None if value is None else Vector(value)
