"""Derivatives along a curve, of any order, and the linear part of a function."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autotape._src.array import require_function
from autotape._src.autodiff import Primals, Recording, TensorNest, as_vector_for, recorded_call, zeros_of
from autotape._src.ir import ArrayType
from autotape._src.record import Value, local, value_of, wrap
from autotape._src.scientific.series import expanded
from autotape._src.scientific.whole_series import WHOLE_SERIES
from tape_ops.elementwise import powers
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError

__all__ = ["jet", "linearize"]

_HIGHEST_ORDER = 170  # the last factorial that is a float


def jet(f: Callable[..., Any], primals: Sequence[Any], series: Sequence[Sequence[Any]]) -> tuple[Any, list[Any]]:
    """`f(*primals)`, and the list of its first k derivatives along a curve through `primals`.

    `series` holds a list for each primal: the first k derivatives of the curve, with None or 0 for zeros. So
    `jet(at.sin, (x,), ([1.0, None, None],))` gives sin(x) and its first three derivatives, nested as it is.
    """
    require_function(f, "jet")
    order = _order_of(primals, series)
    arguments = Primals(tuple(primals), "jet")
    given = [vector for terms in zip(*series) for vector in _vectors(arguments, terms, "jet", "derivative")]
    recording, output = recorded_call(lambda given: f(*given), arguments)
    found = recording.derived(_derivatives, given, order, _exponents_in(recording))
    local.state.trace.differentiated = True
    count = len(output.tensors)
    return output.nested, [_packed(output, found[k * count : (k + 1) * count]) for k in range(order)]


def _order_of(primals: Any, series: Any) -> int:
    is_listed = isinstance(primals, tuple | list) and isinstance(series, tuple | list)
    if not is_listed or not all([isinstance(each, tuple | list) or getattr(each, "ndim", 0) for each in series]):
        raise ArgumentTypeError(
            "jet: primals must be a tuple, and series a tuple with a list of derivatives for each primal. "
            "For one argument, write (x,) and ([first, second],)."
        )
    if len(series) != len(primals) or not primals:
        raise ArgumentError(f"jet: there are {len(primals)} primals and {len(series)} series. Give a series for each.")
    lengths = list(map(len, series))
    if min(lengths) != max(lengths):
        raise ArgumentError(f"jet: the series have unequal lengths, {lengths}. Pad the shorter with None, which is 0.")
    if lengths[0] > _HIGHEST_ORDER:
        raise ArgumentError(f"jet: the order is {lengths[0]}, and the highest is {_HIGHEST_ORDER}. Use shorter series.")
    return lengths[0]


def _vectors(arguments: Primals, given: tuple[Any, ...], op: str, role: str) -> list[Value | None]:
    pairs = zip(arguments.tensors, arguments.flatten(given, op, ("primals", f"{role}s")))
    return [None if _is_zero(each) else value_of(as_vector_for(own, each, op, ("primal", role))) for own, each in pairs]


def _is_zero(vector: Any) -> bool:
    return vector is None or (type(vector) in (int, float) and vector == 0)


def _packed(output: TensorNest, vectors: Sequence[Value | None]) -> Any:
    return output.pack([wrap(each or zeros_of(value_of(own).type)) for each, own in zip(vectors, output.tensors)])


def _exponents_in(recording: Recording) -> tuple[tuple[int, Any], ...]:
    """The Python numbers that are exponents, by slot. The series of a power depends on its exponent in form too."""
    slots = [step.operands[1] for step in recording.program.steps if step.signature.op is powers.pow]
    return tuple([(slot, recording.values[slot]) for slot in slots if type(recording.values[slot]) is not Value])


def _derivatives(
    recording: Recording, given: Sequence[Value | None], order: int, exponents: Sequence[tuple[int, Any]]
) -> list[Value | None]:
    """Both lists hold the first derivatives of all values, then the second, and so on."""
    for slot, exponent in exponents:
        recording.values[slot] = exponent
    # Time is measured in a unit that makes up for the factorials, or high terms would underflow in float32.
    unit = 2 ** round(math.lgamma(order + 1) / math.log(2) / max(order, 1))
    count = len(recording.sources)
    terms = [
        [_times(each, unit**k / math.factorial(k)) for k, each in enumerate(filled, 1)]
        for place, slot in enumerate(recording.sources)
        for filled in [_without_gaps(given[place::count], recording.values[slot].type)]
    ]
    found = expanded(recording, terms, order, WHOLE_SERIES)
    return [_times(each[k - 1], math.factorial(k) / unit**k) for k in range(1, order + 1) for each in found]


def _without_gaps(terms: Sequence[Value | None], like: ArrayType) -> list[Value | None]:
    """Only the terms after the last that is present may be absent."""
    degree = max([k for k, each in enumerate(terms, 1) if each], default=0)
    return [*[each or zeros_of(like) for each in terms[:degree]], *terms[degree:]]


def _times(term: Value | None, factor: float) -> Value | None:
    return term if term is None or factor == 1 else value_of(wrap(term) * factor)


def linearize(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`f(*primals)`, and a function that maps one tangent for each primal to the tangent of that result.

    `f` runs once, however many tangents follow. The function holds the intermediate values of `f`.
    """
    require_function(f, "linearize")
    arguments = Primals(primals, "linearize")
    recording, output = recorded_call(lambda given: f(*given), arguments)

    def pushforward(*tangents: Any) -> Any:
        found = recording.derived(Recording.pushed, _vectors(arguments, tangents, "linearize", "tangent"))
        local.state.trace.differentiated = True
        return _packed(output, found)

    return output.pack([wrap(local.state.alias(value_of(each))) for each in output.tensors]), pushforward
