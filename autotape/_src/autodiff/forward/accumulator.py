"""Forward mode."""

import copy
import weakref
from typing import Any, Self

from autotape._src.array import zeros
from autotape._src.autodiff.arguments import (
    as_vector_for,
    differentiable_handles_in,
    handles_in,
    overwritten,
    wants_zeros,
)
from autotape._src.autodiff.forward.tangents import Tangents
from autotape._src.autodiff.rules import Vector
from autotape._src.base import nests
from autotape._src.modules import trainable_by_name
from autotape._src.record import Handle, Level, Tensor, Variable, asarray, earlier_values, local, value_of, wrap
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, ShapeError


class ForwardAccumulator:
    """Computes, as ops run inside its `with` block, their derivatives along `tangents` at `primals`.

    Both are nests of the same structure and shapes; primals are tensors, variables, or modules, whose tangents are a
    dict by name. A tangent is freed with the tensor that it belongs to. If `batched`, each tangent has one more axis in
    first place, which runs over several directions, and so has each result.
    """

    def __init__(self, primals: Any, tangents: Any, *, batched: bool = False) -> None:
        op = "ForwardAccumulator"
        self._level = level = Tangents(self)
        self._outer_levels: list[weakref.ref[Level]] = []
        self._tensors: list[tuple[weakref.ref[Handle], Vector]] = []
        handles = differentiable_handles_in(primals, op, "primal")
        if len(set(map(id, handles))) < len(handles):
            raise ArgumentError(f"{op}: a primal is listed twice. List it once, with the sum of its tangents.")
        for primal, given in zip(
            handles, nests.matching(trainable_by_name(primals), tangents, op, ("primals", "tangents"))
        ):
            if given is None:
                raise ArgumentTypeError(f"{op}: a tangent is None. Give zeros, or leave its primal out.")
            if batched and level.batch is None:
                if not (shape := asarray(given).shape):
                    raise ShapeError(f"{op}: a tangent is 0-d. With batched=True, stack tangents along a first axis.")
                level.batch = shape[0]
            tangent = Vector(value_of(as_vector_for(primal, given, op, ("primal", "tangent"), level.batch)))
            if isinstance(primal, Variable):
                level.of_variables[primal] = tangent
            else:
                self._tensors.append((weakref.ref(primal), tangent))
        self._seed_tensors()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin, own = copy.copy(self), self._level
        memo[id(self)], twin._level = twin, Tangents(twin)
        twin._level.batch = own.batch
        twin._level.of_variables = {copy.deepcopy(each, memo): tangent for each, tangent in own.of_variables.items()}
        for value in own.of_values.live_keys():
            twin._level.of_values.put(value, own.of_values.get(value))
        return twin

    def _seed_tensors(self) -> None:
        """Outside the block a primal may have items assigned. It is still the primal afterwards."""
        level = self._level
        for reference, tangent in self._tensors:
            if (primal := reference()) is not None and (value := value_of(primal)) not in level.primals:
                level.of_values.put(value, tangent)
                level.primals.add(value)

    def __enter__(self) -> Self:
        state = local.state
        state.push(self._level, "ForwardAccumulator")
        self._seed_tensors()
        self._outer_levels = [weakref.ref(level) for level in state.levels[:-1]]
        return self

    def __exit__(self, *exception: object) -> None:
        local.state.remove(self._level)

    def jvp(self, nest: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in a nest.

        One that does not depend on the primals gets None, or zeros if `unconnected_gradients` is "zero".
        """
        fills = wants_zeros(unconnected_gradients, "jvp")
        handles = handles_in(nest, "jvp", "target")
        state = local.state
        # Finishing a tangent takes ops. The levels that saw it computed must see those too, even after their exit.
        outer = [level for reference in self._outer_levels if (level := reference()) is not None]
        levels = tuple(dict.fromkeys([*outer, *[level for level in state.levels if level is not self._level]]))
        self._seed_tensors()
        tangents = state.call_seen_by(levels, lambda: [self._tangent_of(handle, fills) for handle in handles], ())
        if state.inspector is not None:
            state.inspector.deliver([None if each is None else value_of(each) for each in tangents], "a JVP")
        state.trace.differentiated = True
        return nests.pack_like(trainable_by_name(nest), tangents)

    def _tangent_of(self, handle: Handle, fills: bool) -> Tensor | None:
        level = self._level
        tangent = (
            level.of_variables.get(handle) if isinstance(handle, Variable) else level.of_values.get(value_of(handle))
        )
        if tangent is None and any(map(level.tracks, earlier_values(handle))):
            raise overwritten("jvp", "target")
        if tangent is None:
            shape = handle.shape if level.batch is None else (level.batch, *handle.shape)
            return zeros(shape, handle.dtype, device=handle.device) if fills else None
        return wrap(local.state.alias(tangent.dense()))
