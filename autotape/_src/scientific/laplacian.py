"""The trace of a Hessian, carried forward.

For y = f(x), the Laplacian of y is jvp(x; the Laplacian of x) plus the sum of f''(x)[t, t] over the columns t of the
Jacobian of x. So only that Jacobian has a batch axis, and a linear op costs one product for each column and one more.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape._src.array import as_ints, eye, require_function
from autotape._src.autodiff import (
    Primals,
    Recording,
    Tangents,
    Vector,
    dense_or_none,
    mapped,
    positions_of,
    push,
    recorded_call,
    with_others,
    zeros_of,
)
from autotape._src.ir import Step
from autotape._src.record import Tensor, Value, cast, local, ops, value_of, wrap
from tape_ops.kit import dtypes
from tape_ops.kit.errors import DTypeError
from tape_ops.kit.like import full_like, reshape_like

__all__ = ["laplacian"]


def laplacian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the sum of the second derivatives of `f` along each entry of argument `argnums`.

    That is the trace of the Hessian, which is never formed. Each entry of the result has its own, so it is nested and
    shaped like the result. For many points, use `vmap`.
    """
    require_function(f, "laplacian")
    numbers = as_ints(argnums, "laplacian", "an entry of argnums")

    @functools.wraps(f, updated=())
    def laplacian_of_f(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(numbers, len(args), "laplacian")
        primals = Primals(tuple([args[position] for position in positions]), "laplacian")
        for tensor in primals.tensors:
            if dtypes.is_complex(tensor.dtype):
                raise DTypeError(f"laplacian: an argument is {tensor.dtype}. Pass its real and imaginary parts.")
        recording, output = recorded_call(with_others(f, positions, args, kwargs), primals)
        found = recording.derived(_laplacians, [])
        local.state.trace.differentiated = True
        return output.pack([wrap(each or zeros_of(value_of(own).type)) for each, own in zip(found, output.tensors)])

    return laplacian_of_f


def _laplacians(recording: Recording, vectors: Sequence[Value]) -> list[Value | None]:
    curved = [step for step in recording.live_steps() if step.signature.op.linear_in != "all"]
    slots = [slot for step in curved for slot in step.results]
    sums: dict[int, Tensor] = {}
    for basis in _bases(recording):
        for slot, each in zip(slots, mapped(functools.partial(_along, recording, curved), basis)):
            if each is not None:
                total = ops.sum(each, axes=(0,), keepdims=False)
                sums[slot] = sums[slot] + total if slot in sums else total

    def with_curvatures(step: Step, given: list[Any], pushed: list[Vector | None]) -> list[Vector | None]:
        if step.slot in sums and _is_of_one_variable(step, given):
            curvature = _curvature(recording, step, given)
            sums[step.slot] = (
                wrap(zeros_of(step.signature.result)) if curvature is None else sums[step.slot] * curvature
            )
        return [
            Vector(value_of(wrap(each.value) + sums[slot]), each.mask) if each and slot in sums else each
            for slot, each in zip(step.results, pushed)
        ]

    # Zeros and not absent tangents, so that the rules work out which entries are masked.
    zeros = [zeros_of(recording.values[slot].type) for slot in recording.sources]
    return recording.at_targets(recording.tangents(zeros, with_curvatures))


def _bases(recording: Recording) -> Iterator[Tensor]:
    """The unit vectors over all entries of the sources, in batches whose intermediates fit in memory."""
    types = [recording.values[slot].type for slot in recording.sources]
    count, chunk = sum(each.size for each in types), recording.chunk()
    for start in range(0, count, chunk):
        if start:
            local.state.flush()
        dtype = dtypes.promote(*[each.dtype for each in types])
        yield eye(min(chunk, count - start), count, k=start, dtype=dtype, device=types[0].device)


def _is_of_one_variable(step: Step, tangents: Sequence[Vector | None]) -> bool:
    """Then f''[t, t] is f'' t**2, and f'' can be taken out of the sum over the directions."""
    signature = step.signature
    is_real = not any([dtypes.is_complex(each) for each in (*signature.casts, signature.result.dtype)])
    return signature.is_elementwise and is_real and sum(map(bool, tangents)) == 1


def _along(recording: Recording, steps: Sequence[Step], direction: Value) -> list[Value | None]:
    """For each result of these steps, f''[t, t] for the tangents t that a direction gives the operands, or t**2."""
    directions, start = [], 0
    for like in [recording.values[slot].type for slot in recording.sources]:
        part = wrap(direction) if like.size == direction.type.size else wrap(direction)[start : start + like.size]
        directions.append(value_of(cast(reshape_like(ops, part, like), like.dtype)))
        start += like.size
    # A custom rule may close over any value, so all of them get their tangents.
    tangents = recording.tangents(directions, everywhere=recording.has_python_rule)
    level = _level_of(recording.values, tangents)
    found: list[Value | None] = []
    for step in steps:
        given = [tangents[slot] for slot in step.operands]
        varying = [position for position, each in enumerate(given) if each]
        if not varying or (len(varying) == 1 and varying[0] in step.signature.op.linear_in):
            found += [None] * step.signature.result_count
        elif _is_of_one_variable(step, given):
            tangent = cast(wrap(given[varying[0]].dense()), step.signature.result.dtype)
            found.append(value_of(tangent * tangent))
        else:
            found += _second(level, step, recording.primals(step), given)
    return found


def _curvature(recording: Recording, step: Step, tangents: Sequence[Vector | None]) -> Tensor | None:
    """f'', for a step of one variable."""
    state, primals = local.state, recording.primals(step)
    ones = [each and Vector(value_of(full_like(ops, wrap(each.value), 1))) for each in tangents]
    level = _level_of(primals, ones + push(state, step.signature, primals[:], ones, None))
    (second,) = _second(level, step, primals, ones)
    return None if second is None else wrap(second)


def _level_of(values: Sequence[Any], tangents: Sequence[Vector | None]) -> Tangents:
    level = Tangents(_level_of)
    for value, tangent in zip(values, tangents):
        if tangent is not None:
            level.of_values.put(value, tangent)
    return level


def _second(level: Tangents, step: Step, primals: list[Any], tangents: list[Any]) -> list[Value | None]:
    """The derivative of a step's forward rule at fixed tangents. It may be anything where that rule gives a mask."""
    with local.state.within(level):
        first = push(local.state, step.signature, primals, tangents, None)
    return dense_or_none([each and level.of_values.get(each.value) for each in first])
