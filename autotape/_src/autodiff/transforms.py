"""Function transforms, built on tapes and accumulators.

Each differentiates a fresh alias of its arguments, so that a tensor that the function also closes over
is not mistaken for the argument. What is unconnected gets zeros. A module is passed as it is, with aliases substituted
for its trainable variables.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from autotape._src.array import as_ints, is_sequence, require_function
from autotape._src.autodiff.arguments import differentiable_handles_in
from autotape._src.autodiff.forward.accumulator import ForwardAccumulator
from autotape._src.autodiff.reverse.jacobians import Sweeps
from autotape._src.autodiff.reverse.tape import GradientTape, sweeps_of
from autotape._src.base import Tree, nests
from autotape._src.modules import Module, standing_for, to_train, trainable_by_name
from autotape._src.record import CONVERTIBLE, Handle, Tensor, Value, Variable, asarray, local, value_of, wrap
from tape_ops.kit import dtypes
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError, DTypeError, RuleError, ShapeError

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp"]

_USE_A_TAPE = "For a tensor, use a GradientTape."


def stop_gradient(nest: Any, name: str | None = None) -> Any:
    """The same values, nested alike, as constants for every tape and accumulator. `name` is ignored."""

    def stopped(leaf: Any) -> Tensor | None:
        if leaf is None:
            return None
        return wrap(local.state.alias(value_of(leaf if isinstance(leaf, Handle) else asarray(leaf)), False))

    return nests.map_leaves(stopped, trainable_by_name(nest))


class TensorNest:
    """A nest that is being differentiated, as a list of tensors. Its None leaves are left in place."""

    def __init__(self, given: Any, convert: Callable[[Any], Tensor]) -> None:
        leaves, tree = nests.flatten(given)
        if any([isinstance(leaf, Module) for leaf in leaves]):
            leaves, tree = nests.flatten(trainable_by_name(given))
        self._hold([None if leaf is None else convert(leaf) for leaf in leaves], tree)

    def _hold(self, leaves: list[Any], tree: Tree) -> None:
        self._leaves, self._tree = leaves, tree
        self.nested = tree.unflatten(leaves)
        self.tensors = [leaf for leaf in leaves if leaf is not None]

    def pack(self, tensors: Sequence[Tensor]) -> Any:
        if len(self.tensors) == len(self._leaves):
            return self._tree.unflatten(tensors)
        remaining = iter(tensors)
        return self._tree.unflatten([None if leaf is None else next(remaining) for leaf in self._leaves])

    def flatten(self, other: Any, op: str, roles: tuple[str, str]) -> list[Any]:
        matched = nests.matching(self.nested, other, op, roles)
        if len(self.tensors) == len(self._leaves):
            return matched
        return [counterpart for leaf, counterpart in zip(self._leaves, matched) if leaf is not None]


class Primals(TensorNest):
    """The arguments that are differentiated. Make it where the tapes that watch their variables are to see that."""

    def __init__(self, given: Any, op: str) -> None:
        leaves, tree = nests.flatten(given)
        leaves = [leaf if leaf is None or isinstance(leaf, Module) else asarray(leaf, copy=True) for leaf in leaves]
        self._arguments, self._structure = leaves, tree
        self._substitutes: dict[Variable, Value] = {}
        if any([isinstance(leaf, Module) for leaf in leaves]):
            leaves, tree = nests.flatten(to_train(tree.unflatten(leaves), op))
            # A variable that two modules share gets one alias.
            aliases = {id(leaf): asarray(leaf) for leaf in leaves if isinstance(leaf, Variable)}
            self._substitutes = {leaf: value_of(aliases[id(leaf)]) for leaf in leaves if isinstance(leaf, Variable)}
            leaves = [aliases.get(id(leaf), leaf) for leaf in leaves]
        self._hold(leaves, tree)
        if not all([value_of(each).type.is_inexact for each in self.tensors]):
            differentiable_handles_in(self.tensors, op, "differentiated argument")

    def call(self, f: Callable[[Any], Any]) -> Any:
        """`f` of the arguments, as one nest. It may assign to their items without touching the sources."""
        own = [asarray(leaf, copy=True) if type(leaf) is Tensor else leaf for leaf in self._arguments]
        if not self._substitutes:
            return f(self._structure.unflatten(own))
        with standing_for(self._substitutes):
            result = f(self._structure.unflatten(own))
            # A variable that is returned must be read while its alias stands for it.
            return nests.map_leaves(lambda leaf: asarray(leaf) if isinstance(leaf, Variable) else leaf, result)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `(f(*args), gradient)`, for an `f` that returns a scalar.

    The gradient is nested like argument number `argnums`, or is a tuple if `argnums` is a sequence. That of a module is
    a dict by name. With `has_aux`, `f` returns `(scalar, aux)` and the result is `((scalar, aux), gradient)`.
    """
    require_function(f, "value_and_grad", _USE_A_TAPE)

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return _differentiate(f, argnums, has_aux, args, kwargs, "value_and_grad")

    return value_and_gradient


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `value_and_grad`, but the function returns the gradient alone, or `(gradient, aux)`."""
    require_function(f, "grad", _USE_A_TAPE)

    @functools.wraps(f, updated=())
    def gradient_of_f(*args: Any, **kwargs: Any) -> Any:
        output, gradient = _differentiate(f, argnums, has_aux, args, kwargs, "grad")
        return (gradient, output[1]) if has_aux else gradient

    return gradient_of_f


def _differentiate(
    f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, args: Any, kwargs: dict[str, Any], op: str
) -> tuple[Any, Any]:
    tape, primals, output = _taped(f, argnums, args, kwargs, op)
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise ArgumentTypeError(f"{op}: with has_aux=True the function must return a pair (scalar, aux).")
    scalar = _scalar(output[0] if has_aux else output, op)
    gradients = primals.pack(tape.gradient(scalar, primals.tensors, unconnected_gradients="zero"))
    return ((scalar, output[1]) if has_aux else scalar), (gradients if is_sequence(argnums) else gradients[0])


def _taped(
    f: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any], op: str
) -> tuple[GradientTape, Primals, Any]:
    positions = positions_of(as_ints(argnums, op, "an entry of argnums"), len(args), op)
    with GradientTape(watch_accessed_variables=False) as tape:
        primals = Primals(tuple(args[position] for position in positions), op)
        tape.watch(primals.tensors)
        return tape, primals, primals.call(with_others(f, positions, args, kwargs))


def with_others(
    f: Callable[..., Any], positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[[Sequence[Any]], Any]:
    """`f` as a function of the arguments at some positions."""

    def function(given: Sequence[Any]) -> Any:
        replaced = dict(zip(positions, given))
        return f(*[replaced.get(position, arg) for position, arg in enumerate(args)], **kwargs)

    return function


def positions_of(argnums: Sequence[int], count: int, op: str) -> list[int]:
    positions = [number + count if number < 0 else number for number in argnums]
    if not all(0 <= position < count for position in positions) or len(set(positions)) < len(positions):
        raise ArgumentError(
            f"{op}: argnums is {argnums} and the call has {count} positional arguments. "
            "Name each argument once, and pass it by position."
        )
    return positions


def _scalar(output: Any, op: str) -> Tensor:
    if isinstance(output, (tuple, list)) or not isinstance(output, CONVERTIBLE):
        raise ArgumentTypeError(
            f"{op}: the function must return a scalar, got {type(output).__name__}. To return more, use has_aux=True."
        )
    scalar = asarray(output)
    if scalar.shape != ():
        raise ShapeError(f"{op}: the function must return a scalar, got shape {scalar.shape}. Sum it, or use at.vjp.")
    if isinstance(output, Handle) and not dtypes.is_inexact(scalar.dtype):
        raise DTypeError(f"{op}: the function returned {scalar.dtype}, which has no derivative. Return a float.")
    return scalar


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative along `tangents`. Both are tuples, with one entry for each argument."""
    return _pushed_forward(f, primals, tangents, "jvp")


def _pushed_forward(f: Callable[..., Any], primals: Any, tangents: Any, op: str) -> tuple[Any, Any]:
    require_function(f, op)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError(f"{op}: primals and tangents must be tuples. For one argument, write (x,) and (v,).")
    arguments = Primals(tuple(primals), op)
    directions = arguments.flatten(tuple(tangents), op, ("primals", "tangents"))
    with ForwardAccumulator(arguments.tensors, directions) as accumulator:
        output = arguments.call(lambda args: TensorNest(f(*args), asarray))
    return output.nested, output.pack(accumulator.jvp(output.tensors, unconnected_gradients="zero"))


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function that maps a cotangent nested like it to a tuple of one cotangent per primal."""
    require_function(f, "vjp", _USE_A_TAPE)
    with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        arguments = Primals(primals, "vjp")
        tape.watch(arguments.tensors)
        output = arguments.call(lambda args: TensorNest(f(*args), lambda leaf: wrap(value_of(asarray(leaf)))))

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = output.flatten(cotangent, "vjp", ("outputs", "cotangents"))
        return arguments.pack(tape.gradient(output.tensors, arguments.tensors, seeds, unconnected_gradients="zero"))

    return output.pack([asarray(tensor, copy=True) for tensor in output.tensors]), pullback


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
    """The Hessian of a scalar `f` at `primals` times `tangents`, as a tuple like `primals`. Forward over reverse."""

    require_function(f, "hvp", _USE_A_TAPE)

    def gradient(*args: Any) -> Any:
        return _differentiate(f, range(len(args)), False, args, {}, "hvp")[1]

    return _pushed_forward(gradient, primals, tangents, "hvp")[1]


def jacobian(f: Callable[..., Any], argnums: int | Sequence[int] = 0, mode: str = "auto") -> Callable[..., Any]:
    """A function that returns the derivative of every entry of `f`'s result, in shape `result.shape + argument.shape`.

    It is nested like the result, with each leaf nested as `grad` nests it. `mode` is "forward", "reverse", or "auto"
    for the one that needs fewer passes. `f` runs once.
    """
    require_function(f, "jacobian", _USE_A_TAPE)
    if mode not in ("auto", "forward", "reverse"):
        raise ArgumentError(f'jacobian: mode is {mode!r}. Use "auto", "forward" or "reverse".')

    def as_tensors(*args: Any, **kwargs: Any) -> TensorNest:
        return TensorNest(f(*args, **kwargs), asarray)

    @functools.wraps(f, updated=())
    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        tape, primals, outputs = _taped(as_tensors, argnums, args, kwargs, "jacobian")
        sweeps = sweeps_of(tape, outputs.tensors, primals.tensors)
        rows = [primals.pack(row) for row in _blocks(sweeps, mode)]
        local.state.trace.differentiated = True
        return outputs.pack([row if is_sequence(argnums) else row[0] for row in rows])

    return jacobian_of_f


def _blocks(sweeps: Sweeps, mode: str) -> list[list[Tensor]]:
    targets, sources = range(len(sweeps.targets)), range(len(sweeps.sources))
    if mode == "auto":
        is_tall = sum(each.size for each in sweeps.targets) > sum(each.size for each in sweeps.sources)
        cheaper, other = ("forward", "reverse") if is_tall else ("reverse", "forward")
        try:
            return _blocks(sweeps, cheaper)
        except RuleError:
            return _blocks(sweeps, other)  # some rules serve only one mode
    rows: Any = map(sweeps.by_rows, targets) if mode == "reverse" else zip(*map(sweeps.by_columns, sources))
    return [
        [sweeps.zeros(target, source) if block is None else block for source, block in enumerate(row)]
        for target, row in enumerate(rows)
    ]


def hessian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The Jacobian of the Jacobian. For a scalar `f` of one tensor its shape is `x.shape + x.shape`."""
    require_function(f, "hessian", _USE_A_TAPE)
    return jacobian(jacobian(f, argnums), argnums)
