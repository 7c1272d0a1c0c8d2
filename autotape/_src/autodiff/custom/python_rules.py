"""Custom rules as the user wrote them: Python closures, which may do anything."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autotape._src.autodiff.custom.rules import RecordedRule, Refusal, Rule, Site, custom_rule, with_rule
from autotape._src.ir import Signature
from autotape._src.record import Handle, Level, State, Tensor, Value, Variable, repoint, value_of
from autotape._src.staging import as_values, stage
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ModeError, TracingError

# A rule may call its own function, whose rule does so again. Recording has to stop somewhere.
_DEEPEST_RECORDED_RULE = 4
_recording_depth = contextvars.ContextVar("recording_depth", default=0)


class Witness(Level):
    """Follows what the results of some Python depend on, and whether any of that left for NumPy."""

    def __init__(self) -> None:
        super().__init__(self)
        self.parents: dict[Value, Sequence[Any]] = {}
        self.variables: dict[Variable, list[Value]] = {}
        self.exported: list[Value] = []
        self.exported_variables: list[Variable] = []
        self.assigned: set[Variable] = set()
        self._doubtful: set[Value] = set()  # made with a Python number that may have come from an export

    def record(self, signature: Signature, operands: Sequence[Any], results: Sequence[Value]) -> None:
        self.parents.update(dict.fromkeys(results, operands))
        if self.exported and any([isinstance(each, float | complex) for each in operands]):
            self._doubtful.update(results)

    def assigning(self, variable: Variable) -> None:
        self.assigned.add(variable)

    def read_variable(self, variable: Variable, value: Value) -> None:
        if value not in self.variables.setdefault(variable, []):
            self.variables[variable].append(value)

    def answers_for_exports(self) -> bool:
        return True

    def export(self, handle: Handle) -> None:
        if isinstance(handle, Variable):
            self.exported_variables.append(handle)
        if dtypes.is_inexact(handle.dtype):
            self.exported.append(value_of(handle))

    def roots(self, values: Sequence[Value]) -> list[Value]:
        """The floating values from which these were computed by differentiable ops."""
        ancestors = self._ancestors(values)
        return [value for value in ancestors if value not in self.parents and dtypes.is_inexact(value.type.dtype)]

    def follows_from(self, value: Value, sources: set[Value]) -> bool:
        """Whether differentiable ops made it from these values alone, with nothing that went through NumPy."""
        return sources.issuperset(self.roots([value])) and self._doubtful.isdisjoint(self._ancestors([value]))

    def _ancestors(self, values: Sequence[Value]) -> list[Value]:
        seen, pending = dict.fromkeys(values), list(values)
        while pending:
            for parent in self.parents.get(pending.pop(), ()):
                if type(parent) is Value and parent not in seen:
                    seen[parent] = None
                    pending.append(parent)
        return list(seen)


@dataclass(frozen=True, eq=False)
class PythonRule(Rule):
    function: Callable[[Sequence[Value]], list[Value | None]]
    outputs: Sequence[Tensor | None]  # the body's own handles on its results, which the function may close over
    holds_host_results: bool  # what the body computed outside autotape, whose derivative is unknown
    snapshots: dict[Variable, Value]

    def apply(self, state: State, vectors: Sequence[Value], site: Site) -> list[Value | None]:
        witness = Witness()
        with state.within(witness), self._as_it_was(state, site.results):
            results = self.function(vectors)
        if not (self.holds_host_results or witness.exported):
            return results
        refusal = Refusal(
            self.name,
            self.mode,
            "is of first order only, because it reads a tensor into NumPy or Python, or may use what its function "
            "computed there. Write it in autotape ops, from only the function's arguments and output tensors. "
            "Give it a constant array as a tensor, or with `flags.writeable = False`.",
            ModeError,
        )
        suspects = [*site.inputs, *(vectors if witness.exported else ())]
        guarded = iter(with_rule(state, refusal, [each for each in results if each], suspects))
        return [each and next(guarded) for each in results]

    @contextlib.contextmanager
    def _as_it_was(self, state: State, results: Sequence[Value]) -> Iterator[None]:
        """Variables are as the body left them, and a result that the function closes over has this rule."""
        held = [
            (output, value_of(output), result) for output, result in zip(self.outputs, results) if output is not None
        ]
        try:
            for output, _, result in held:
                repoint(output, result)
            with state.overriding(snapshots=(state.snapshots or {}) | self.snapshots):
                yield
        finally:
            for output, original, _ in held:
                repoint(output, original)

    def attach(
        self, state: State, outputs: Sequence[Value], inputs: Sequence[Value], closed: Sequence[Value]
    ) -> list[Value]:
        """`outputs` anew, with derivatives from this rule."""
        if state.trace.is_staging:
            rule, saved = self._recorded(state, outputs, inputs)
            return with_rule(state, rule, outputs, inputs, closed, saved)
        # Only the levels hear of the rule. In the trace it would outlive its tape, and make each step a new program.
        results = list(map(state.renamed, outputs))
        operands = [*outputs, *inputs, *closed]
        types = [operand.type for operand in operands]
        attrs = {"rule": self, "counts": (len(outputs), len(inputs), len(closed))}
        casts, device = [each.dtype for each in types], types[0].device
        signature = Signature(custom_rule, attrs, types, casts, types[: len(outputs)], device, state.numerics())
        signature.has_python_rule = True
        state.tell(signature, operands, results)
        return results

    def _recorded(self, state: State, outputs: Sequence[Value], inputs: Sequence[Value]) -> tuple[Rule, list[Value]]:
        if _recording_depth.get() >= _DEEPEST_RECORDED_RULE:
            reason = f"calls itself, and inside a traced function is unfolded {_DEEPEST_RECORDED_RULE} times at most."
            return Refusal(self.name, self.mode, reason), []
        vectors = outputs if self.mode == "reverse" else inputs

        def applied(given: list[Value], results: list[Value]) -> list[Value | None]:
            return self.apply(state, given, Site(inputs, results, ()))

        token = _recording_depth.set(_recording_depth.get() + 1)
        try:
            closure = stage(self.name, applied, [each.type for each in vectors], [each.type for each in outputs])
        except TracingError:
            reason = "reads a tensor into NumPy or Python, which cannot be traced. Write it in autotape ops."
            return Refusal(self.name, self.mode, reason, ModeError), []
        finally:
            _recording_depth.reset(token)
        if closure.assigned:
            reason = "assigns to a variable or draws random numbers, which a rule inside a traced function may not do."
            return Refusal(self.name, self.mode, reason), []
        arguments = as_values(state, closure.arguments(state, [*vectors, *outputs]), closure.program.input_types)
        present = tuple([leaf is not None for leaf in closure.leaves])
        return RecordedRule(self.name, self.mode, closure.program, present), arguments[len(vectors) + len(outputs) :]
