"""Differentiating a function of values, for rules that are derived from other code."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from autotape._src.autodiff.forward.tangents import Tangents
from autotape._src.autodiff.reverse.recorder import Recorder
from autotape._src.autodiff.reverse.sweep import Sweep
from autotape._src.autodiff.rules import Vector, as_vector, dense_or_none
from autotape._src.ir import is_parallel
from autotape._src.record import Scope, State, Tensor, Value, local, ops, value_of, wrap
from tape_ops.kit.derivatives import Need, Rules, Selection

Function: TypeAlias = Callable[[list[Any]], Sequence[Value | None]]


def zeros_of(like: Any) -> Value:
    """`like` is an `ArrayType`."""
    with Scope(like.device):
        return value_of(ops.fill(False, shape=like.shape, dtype=like.dtype))


def or_zeros(vectors: Sequence[Value | None], owners: Sequence[Any]) -> list[Value]:
    return [vector or zeros_of(owner.type) for vector, owner in zip(vectors, owners)]


def on_values(forward: Callable[..., Sequence[Value | None]], reverse: Callable[..., Sequence[Vector | None]]) -> Rules:
    """From `forward(state, operands, tangents)` and `reverse(state, operands, cotangents, needs)`, which give lists.

    Tangents are values, and cotangents are vectors.
    """

    def jvp(ops: Any, tangents: Sequence[Any], *given: Any, **attrs: Any) -> list[Tensor | None]:
        return _tensors(forward(local.state, _values(given[:-1]), _values(tangents), **attrs))

    def vjp(ops: Any, cotangents: Sequence[Any], needs: Sequence[Need], *given: Any, **attrs: Any) -> list[Any]:
        pulled = reverse(local.state, _values(given[:-1]), list(map(as_vector, cotangents)), needs, **attrs)
        return [each and each.masked() for each in pulled]

    return Rules(jvp, vjp, carries=lambda *shapes, **attrs: Selection.LAST_AXIS)


def _values(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if tensor is None else value_of(tensor) for tensor in tensors]


def _tensors(values: Sequence[Value | None]) -> list[Tensor | None]:
    return [None if value is None else wrap(value) for value in values]


def pull_back(
    state: State, function: Function, primals: Sequence[Any], wanted: Sequence[Any], cotangents: Sequence[Value | None]
) -> list[Value | None]:
    """The cotangent of each primal that is `wanted`. None is an absent cotangent."""
    arguments = [state.alias(each) if flag else each for each, flag in zip(primals, wanted)]
    sources = [each for each, flag in zip(arguments, wanted) if flag]
    recorder = Recorder(function)
    for source in sources:
        recorder.watch(source)
    with state.within(recorder):
        pairs = [(output, seed) for output, seed in zip(function(arguments), cotangents) if output and seed]
    targets, seeds = [output for output, _ in pairs], [seed for _, seed in pairs]
    found = iter(recorder.gradients(state, targets, seeds, list(map(recorder.slots_of, sources))))
    return [next(found) if flag else None for flag in wanted]


def pull_masked(
    state: State, function: Function, primals: Sequence[Any], needs: Sequence[int], cotangents: Sequence[Vector | None]
) -> list[Vector | None]:
    """`pull_back` for cotangents that keep their masks. A sum of several may be in a wider dtype than its primal."""
    arguments = [state.alias(each) if need else each for each, need in zip(primals, needs)]
    recorder = Recorder(function)
    wanted = {recorder.watch(each): int(need) for each, need in zip(arguments, needs) if need}
    with state.within(recorder):
        outputs = function(arguments)
    slots, sharing = recorder.slots, state.scope if is_parallel(state.scope) else None
    seeds = [(slots[output], seed) for output, seed in zip(outputs, cotangents) if seed and output and output in slots]
    with Scope(None):
        sweep = Sweep(*recorder.contents(), wanted, [(slot, seed.mask is not None) for slot, seed in seeds], sharing)
        for slot, seed in seeds:
            if sweep.wants(slot):
                sweep.add(slot, seed)
        sweep.run()
    return [sweep.cotangents[slots[each]] if need else None for each, need in zip(arguments, needs)]


def push_forward(
    state: State, function: Function, primals: Sequence[Any], tangents: Sequence[Value | None]
) -> tuple[Sequence[Any], list[Value | None]]:
    """The outputs and their tangents. None is an absent tangent."""
    unmasked = [None if each is None else Vector(each) for each in tangents]
    outputs, pushed = push_masked(state, function, primals, unmasked)
    return outputs, dense_or_none(pushed)


def push_masked(
    state: State, function: Function, primals: Sequence[Any], tangents: Sequence[Vector | None]
) -> tuple[Sequence[Any], list[Vector | None]]:
    """`push_forward` for tangents that keep their masks."""
    arguments = [state.alias(each) if tangent else each for each, tangent in zip(primals, tangents)]
    level = Tangents(function)
    for argument, tangent in zip(arguments, tangents):
        if tangent is not None:
            level.of_values.put(argument, tangent)
    with state.within(level):
        outputs = function(arguments)
    return outputs, [None if each is None else level.of_values.get(each) for each in outputs]
