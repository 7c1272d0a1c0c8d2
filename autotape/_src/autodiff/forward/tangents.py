"""The level behind a forward accumulator."""

from typing import Any

from autotape._src.autodiff.forward.rules import forward_rule
from autotape._src.autodiff.rules import Vector, run_rule
from autotape._src.base.caches import WeakMap
from autotape._src.ir.signatures import Signature
from autotape._src.record import Variable
from autotape._src.record.state import Level, State, current_state
from autotape._src.record.trace import Value


class Tangents(Level):
    """It keeps a tangent for each value that has one, for as long as the value lives."""

    __slots__ = ("batch", "of_values", "of_variables", "primals")

    def __init__(self, owner: object) -> None:
        Level.__init__(self, owner)
        self.batch: int | None = None
        self.of_values = WeakMap()
        self.of_variables: dict[Variable, Vector] = {}
        self.primals: set[Value] = set()

    def read_variable(self, variable: Any, value: Value) -> None:
        if variable in self.of_variables:
            self.of_values.put(value, self.of_variables[variable])

    def tracks(self, value: Value) -> bool:
        return self.of_values.get(value) is not None

    def follows(self, variable: Any) -> bool:
        return variable in self.of_variables

    def is_source(self, value: Value) -> bool:
        return value in self.primals

    def record(self, signature: Signature, operands: list[Any], results: list[Value]) -> None:
        tangents = [self.of_values.get(operand) if type(operand) is Value else None for operand in operands]
        for tangent in tangents:
            if tangent is not None:
                break
        else:
            return
        state = current_state()
        outer = state.levels[: state.levels.index(self)]
        pushed = state.call_seen_by(outer, push, (state, signature, operands + results, tangents, self.batch))
        for position in range(len(results)):
            if pushed[position] is not None:
                self.of_values.put(results[position], pushed[position])


def push(state: State, signature: Signature, primals: list[Any], tangents: list[Any], batch: int | None) -> list[Any]:
    """The tangents of an op's results. `primals` are its operands and then its results."""
    if state.inspector is None:
        return run_rule(state, forward_rule, signature, batch, primals, tangents)
    with state.inspector.differentiating("forward", signature, primals[len(tangents)]):
        return run_rule(state, forward_rule, signature, batch, primals, tangents)
