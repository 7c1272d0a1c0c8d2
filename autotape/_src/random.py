"""Generators, and the functions of `at.random`, which use the default one."""

import math
import numbers
import secrets
import weakref
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape._src.array import (
    ShapeLike,
    argmax,
    as_axis,
    as_int,
    as_shape,
    log,
    maximum,
    minimum,
    take,
    where,
    widened,
)
from autotape._src.base import WeakMap, as_dtype, at_fork, new_lock, warn
from autotape._src.execute import Buffer
from autotape._src.ir import Priority, driver_of, is_host, is_parallel
from autotape._src.record import (
    Handle,
    Scope,
    Tensor,
    Variable,
    advance,
    apply,
    apply_multiple,
    as_handle,
    asarray,
    cast,
    computed,
    local,
    ops,
    repoint,
    stored_in,
)
from autotape._src.staging import StagedTrace
from tape_ops.arrays import random as draws
from tape_ops.kit import dtypes, shapes
from tape_ops.kit.dtypes import FLOAT32, INT64, DType, Kind
from tape_ops.kit.errors import ArgumentError, DTypeError, LikelyMistakeWarning, ShapeError
from tape_ops.kit.op import Op
from tape_ops.kit.terms import Shape
from tape_ops.nn import softmax
from tape_ops.special import quantiles

_lock = new_lock()
_default: "Generator | None" = None
_entropy_keys = WeakMap()  # for each generator, its key if that came from entropy
# Of all generators, by id, for a set would compare variables entry by entry.
_states: "weakref.WeakValueDictionary[int, Variable]" = weakref.WeakValueDictionary()


class Generator:
    """A stream of random numbers, from a seed or, without one, from the operating system's entropy.

    Its whole state is one variable, so draws recompile nothing, are fresh on each call of a traced function, and can
    be saved. Each method is described under the function of the same name.
    """

    def __init__(self, seed: int | None = None) -> None:
        initial = _initial_state(seed, "Generator")
        self._state = Variable(initial, trainable=False, name="random_state")
        _states[id(self._state)] = self._state
        _entropy_keys.put(self, initial[0] if seed is None else None)
        trace = local.state.trace
        if seed is None and isinstance(trace, StagedTrace):
            trace.keep(self._state)  # a new one would give new numbers at each call, and so does this

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        _states[id(self._state)] = self._state

    @property
    def state(self) -> Variable:
        """The key and the counter."""
        return self._state

    def seed(self, seed: int | None = None) -> None:
        """Start the stream of this seed."""
        initial = _initial_state(seed, "seed")
        self._state.assign(initial)
        _entropy_keys.put(self, initial[0] if seed is None else None)

    def _draw(self, op: Op, shape: Shape, dtype: DType, *operands: Any) -> Tensor:
        scope: Any = local.state.scope
        if is_parallel(scope):
            # Each component gets a stream of its own, from a key that the generator draws for this one call.
            with Scope(None):
                state = self._draw(draws.random_integers, (2,), draws.UINT64, 2**64 - 1)
            own = state ^ cast(scope.device_ids, draws.UINT64)
            return apply_multiple(op, own, *operands, shape=shape, dtype=dtype)[0]
        return advance(self._state, lambda: apply_multiple(op, self._state, *operands, shape=shape, dtype=dtype))

    def normal(self, shape: ShapeLike = (), mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None) -> Tensor:
        """Normally distributed numbers."""
        sizes = _shape_first(shape, mean, stddev, "normal")
        wanted, (centre, spread) = _parameters("normal", sizes, dtype, mean, stddev)
        if not isinstance(spread, Handle) and (isinstance(spread, complex) or not spread >= 0):
            raise ArgumentError(f"normal: stddev is {stddev}. Give a number that is at least 0.")
        if dtypes.is_complex(wanted):
            parts = self._draw(draws.random_normal, (2, *sizes), dtypes.real_part(wanted)) * math.sqrt(0.5)
            noise = parts[0] + 1j * parts[1]
        else:
            noise = self._draw(draws.random_normal, sizes, dtypes.promote(wanted, FLOAT32))
        return cast(noise * spread + centre, wanted)

    def truncated_normal(
        self,
        shape: ShapeLike = (),
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = None,
        *,
        lower: Any = -2.0,
        upper: Any = 2.0,
    ) -> Tensor:
        """Normally distributed numbers, given that they lie from `lower` to `upper` times `stddev` off the mean."""
        op = "truncated_normal"
        sizes = _shape_first(shape, mean, stddev, op)
        wanted, (centre, spread, start, stop) = _real_parameters(op, sizes, dtype, mean, stddev, lower, upper)
        if not isinstance(spread, Handle) and not spread >= 0:
            raise ArgumentError(f"{op}: stddev is {stddev}. Give a number that is at least 0.")
        if not isinstance(start, Handle) and not isinstance(stop, Handle) and not start < stop:
            raise ArgumentError(f"{op}: lower is {lower} and upper is {upper}. Give lower < upper.")
        fractions = self._open_fractions(sizes, wanted)
        noise = quantiles.of_truncated_normal(ops, fractions, *_alike(fractions, start, stop))
        return cast(noise * spread + centre, wanted)

    def gamma(
        self, concentration: Any, shape: ShapeLike | None = None, dtype: Any = None, *, scale: Any = 1.0
    ) -> Tensor:
        """Numbers from the gamma distribution."""
        sizes, wanted, (alpha, stretch) = _positive("gamma", shape, dtype, concentration=concentration, scale=scale)
        draw = self._gammas(sizes, wanted, alpha)[0]
        return _above_zero(draw * quantiles.if_positive(ops, *_alike(draw, stretch)), wanted)

    def beta(self, a: Any, b: Any, shape: ShapeLike | None = None, dtype: Any = None) -> Tensor:
        """Numbers from the beta distribution."""
        sizes, wanted, parameters = _positive("beta", shape, dtype, a=a, b=b)
        first, second = (self._gammas(sizes, wanted, each)[1] for each in parameters)
        return minimum(_above_zero(ops.sigmoid(first - second), wanted), 1 - float(jnp.finfo(wanted).epsneg))

    def dirichlet(self, concentration: Any, shape: ShapeLike | None = None, dtype: Any = None) -> Tensor:
        """Vectors of probabilities from the Dirichlet distribution."""
        given = as_handle(concentration, "dirichlet").shape
        if not given or not given[-1]:
            raise ShapeError(f"dirichlet: concentration has shape {given}. Its last axis must hold the classes.")
        rows = given[:-1] if shape is None else as_shape(shape, "dirichlet")
        require_broadcast("dirichlet", given[:-1], rows)
        sizes, wanted, (alpha,) = _positive("dirichlet", (*rows, given[-1]), dtype, concentration=concentration)
        return _above_zero(ops.softmax(self._gammas(sizes, wanted, alpha)[1], axes=(len(rows),)), wanted)

    def _gammas(self, shape: Shape, dtype: DType, concentration: Any) -> tuple[Tensor, Tensor]:
        """Standard gamma numbers, and their logarithms."""
        fractions = self._open_fractions(shape, dtype)
        return quantiles.of_gamma(ops, fractions, *_alike(fractions, concentration))

    def _open_fractions(self, shape: Shape, dtype: DType) -> Tensor:
        """Numbers in (0, 1), for a quantile function that may be infinite at 0."""
        wide = dtypes.promote(dtype, FLOAT32)
        return maximum(self._draw(draws.random_uniform, shape, wide), float(np.finfo(wide).epsneg) / 2)

    def uniform(self, shape: ShapeLike = (), low: Any = 0.0, high: Any = 1.0, dtype: Any = None) -> Tensor:
        """Numbers spread evenly over [low, high)."""
        sizes = _shape_first(shape, low, high, "uniform")
        wanted, (start, stop) = _parameters("uniform", sizes, dtype, low, high)
        if dtypes.is_complex(wanted):
            raise DTypeError(f"uniform: {wanted} numbers have no order. Draw their two parts separately.")
        if not isinstance(start, Handle) and not isinstance(stop, Handle) and not -math.inf < start <= stop < math.inf:
            raise ArgumentError(f"uniform: low is {low} and high is {high}. Give finite bounds, the lesser first.")
        fractions = self._draw(draws.random_uniform, sizes, dtypes.promote(wanted, FLOAT32))
        scaled = cast(start + fractions * (stop - start), wanted)
        # What rounds up to the open end goes to the closed one, which rounding reaches from one side only.
        start, stop = (cast(end, wanted) if isinstance(end, Handle) else end for end in (start, stop))
        return where((scaled == stop) & (start != stop), start, scaled)

    def bernoulli(self, p: Any = 0.5, shape: ShapeLike | None = None) -> Tensor:
        """Booleans that are true with probability `p`."""
        chance = as_parameter(p, "bernoulli")
        sizes = getattr(chance, "shape", ()) if shape is None else as_shape(shape, "bernoulli")
        dtype, _ = _parameters("bernoulli", sizes, None, chance)
        if dtypes.is_complex(dtype) or not (isinstance(chance, Handle) or 0 <= chance <= 1):
            raise ArgumentError(f"bernoulli: p is {p}. Give a probability from 0 to 1.")
        return self._draw(draws.random_uniform, sizes, dtypes.promote(dtype, FLOAT32)) < chance

    def integers(self, low: int, high: int | None = None, shape: ShapeLike = (), dtype: Any = None) -> Tensor:
        """Integers spread evenly over [low, high), or over [0, low) without `high`."""
        start, stop = (as_int(end, "integers", "a bound") for end in ((0, low) if high is None else (low, high)))
        wanted = INT64 if dtype is None else as_dtype(dtype, "integers")
        if dtypes.kind(wanted) is not Kind.INTEGER:
            raise DTypeError(f"integers: {wanted} is not an integer dtype. Use uniform or bernoulli, or cast the draw.")
        if not np.iinfo(wanted).min <= start < stop <= np.iinfo(wanted).max + 1:
            raise ArgumentError(
                f"integers: cannot draw {wanted} from [{start}, {stop}). Give low < high, both within that dtype."
            )
        offsets = self._draw(draws.random_integers, as_shape(shape, "integers"), draws.UINT64, stop - start - 1)
        return cast(offsets + start % 2**64, wanted)

    def categorical(self, logits: Any, shape: ShapeLike | None = None) -> Tensor:
        """Class ids, drawn with the probabilities `softmax(logits)`."""
        scores, _ = widened(logits, "categorical")
        if scores.ndim == 0 or scores.shape[-1] == 0:
            raise ShapeError(f"categorical: logits have shape {scores.shape}. Their last axis must hold the classes.")
        sizes = scores.shape[:-1] if shape is None else as_shape(shape, "categorical")
        require_broadcast("categorical", scores.shape[:-1], sizes)
        # Normalised first, or large logits would swallow the noise.
        log_probabilities = apply(softmax.log_softmax, scores, axes=(scores.ndim - 1,))
        fractions = self._draw(draws.random_uniform, (*sizes, scores.shape[-1]), scores.dtype)
        # Finite noise cannot tie a possible class with an impossible one.
        return argmax(log_probabilities - log(-log(maximum(fractions, 2.0**-60))), axis=-1)

    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """The integers below `x` in random order, or the tensor `x` shuffled along an axis."""
        if isinstance(x, numbers.Integral):
            return self._draw(draws.random_permutation, as_shape(int(x), "permutation"), INT64)
        handle = as_handle(x, "permutation")
        along = as_axis(axis, handle.ndim, "permutation")
        return take(handle, self.permutation(handle.shape[along]), along)


def _shape_first(shape: ShapeLike, second: Any, third: Any, op: str) -> Shape:
    """NumPy's namesakes take the shape last, and a call in their order can pass for one in ours."""
    advice = f"The shape comes first here: {op}(shape, ...), where NumPy has it last."
    if type(shape) is not tuple and isinstance(shape, numbers.Real):
        ends_in_a_shape = type(third) is tuple and all(isinstance(size, numbers.Integral) for size in third)
        if ends_in_a_shape and (not isinstance(shape, numbers.Integral) or int(shape) < 1 or len(third) != shape):
            raise ArgumentError(f"{op}: got the shape {shape} and the parameters {second} and {third}. {advice}")
        if ends_in_a_shape or (shape == 0 and type(second) is int and second > 0):
            warn(f"{op}: {shape} is taken for the shape. {advice}", LikelyMistakeWarning)
    return as_shape(shape, op)


def _initial_state(seed: int | None, op: str) -> Any:
    key = secrets.randbits(64) if seed is None else as_int(seed, op, "the seed")
    if not 0 <= key < 2**64:
        raise ArgumentError(f"{op}: the seed is {key}. Give an integer from 0 to 2**64 - 1.")
    return np.array([key, 0], np.uint64)


def _before_fork() -> None:
    """A generator into which a checkpoint was loaded counts as seeded. Only its key shows that."""
    for generator in _entropy_keys.live_keys():
        key, value = _entropy_keys.get(generator), stored_in(generator.state)
        if key is not None and is_host(value.type.device) and value.force().failure is None:
            _entropy_keys.put(generator, key if value.buffer.view()[0] == key else None)


def _reseed_in_child() -> None:
    """Otherwise the workers of a data loader would all draw the same numbers."""
    for generator in _entropy_keys.live_keys():
        state = generator.state
        if _entropy_keys.get(generator) is not None and driver_of(state.device).priority is Priority.LOCAL:
            initial = _initial_state(None, "Generator")
            repoint(state, computed(stored_in(state).type, Buffer(initial)))
            _entropy_keys.put(generator, initial[0])


at_fork(before=_before_fork, after_in_child=_reseed_in_child)


def is_generator_state(variable: Variable) -> bool:
    return id(variable) in _states


def split(state: Variable, count: int) -> Tensor:
    """The states of `count` new streams, drawn from a generator's own."""
    options = {"shape": (count, 2), "dtype": draws.UINT64}
    return advance(state, lambda: apply_multiple(draws.random_integers, state, 2**64 - 1, **options))


def fractions_from(generator: Generator, shape: Shape) -> Tensor:
    """Numbers in [0, 1), with none of the ops that `uniform` spends on its bounds."""
    return generator._draw(draws.random_uniform, shape, FLOAT32)


def as_parameter(given: Any, op: str) -> Any:
    """A Python number, which takes the dtype of the draw, or a handle."""
    number = given.item() if isinstance(given, np.generic) else given
    return number if type(number) in dtypes.SCALAR_DEFAULTS else as_handle(given, op)


def _parameters(op: str, shape: Shape, dtype: Any, *given: Any) -> tuple[DType, list[Any]]:
    """The dtype of a draw, by default that of its parameters, and the parameters."""
    parameters = [as_parameter(each, op) for each in given]
    for parameter in parameters:
        require_broadcast(op, getattr(parameter, "shape", ()), shape)
    natural = dtypes.promote(float, *[getattr(each, "dtype", type(each)) for each in parameters])
    wanted = natural if dtype is None else as_dtype(dtype, op)
    if dtypes.kind(wanted) < dtypes.kind(natural):
        raise DTypeError(f"{op}: the numbers are {natural} and do not fit {wanted}. Leave out the dtype.")
    # Lists are converted afresh, not by way of float32.
    wide = dtypes.promote(wanted, FLOAT32)
    return wanted, [
        asarray(raw, wide if dtypes.is_complex(each.dtype) else dtypes.real_part(wide))
        if isinstance(raw, (list, tuple))
        else each
        for raw, each in zip(given, parameters)
    ]


def _real_parameters(op: str, shape: Shape, dtype: Any, *given: Any) -> tuple[DType, list[Any]]:
    wanted, parameters = _parameters(op, shape, dtype, *given)
    if dtypes.is_complex(wanted):
        raise DTypeError(f"{op}: draws real numbers, not {wanted}. Give real parameters and a real dtype.")
    return wanted, parameters


def _common_shape(op: str, of_parameters: list[Shape]) -> Shape:
    try:
        return shapes.broadcast(*of_parameters)
    except ShapeError as error:
        raise ShapeError(f"{op}: the parameters' {error}") from None


def _positive(op: str, shape: ShapeLike | None, dtype: Any, **given: Any) -> tuple[Shape, DType, list[Any]]:
    """The shape of a draw, by default that of its positive parameters, its dtype, and the parameters."""
    own_shapes = [getattr(as_parameter(each, op), "shape", ()) for each in given.values()]
    sizes = _common_shape(op, own_shapes) if shape is None else as_shape(shape, op)
    wanted, parameters = _real_parameters(op, sizes, dtype, *given.values())
    for name, parameter in zip(given, parameters):
        if not isinstance(parameter, Handle) and not 0 < parameter < math.inf:
            raise ArgumentError(f"{op}: {name} is {parameter}. Give a finite number above 0.")
    return sizes, wanted, parameters


def _above_zero(draw: Tensor, dtype: DType) -> Tensor:
    """A small concentration gives numbers that underflow, and the logarithm of a density must stay finite."""
    return cast(maximum(draw, float(jnp.finfo(dtype).tiny)), dtype)


def _alike(like: Tensor, *parameters: Any) -> list[Tensor]:
    return [cast(each, like.dtype) if isinstance(each, Handle) else asarray(each, like.dtype) for each in parameters]


def require_broadcast(op: str, parameter: Shape, shape: Shape) -> None:
    if not parameter:
        return
    try:
        shapes.stretched(parameter, shape=shape)
    except ShapeError:
        raise ShapeError(
            f"{op}: a parameter of shape {parameter} does not broadcast to the shape of the draw, {shape}. "
            "Give the full shape, so that each entry is drawn on its own."
        ) from None


def default_generator() -> Generator:
    """The generator that the functions of this module and `dropout` use. Save it to continue its stream."""
    global _default
    if _default is None:
        with _lock, Scope(None):
            _default = _default or Generator()
    return _default


def seed(seed: int | None = None) -> None:
    """Restart the default generator from an integer below 2**64, or from the operating system's entropy."""
    default_generator().seed(seed)


def normal(shape: ShapeLike = (), mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None) -> Tensor:
    """Normally distributed numbers. Derivatives flow to `mean` and `stddev`."""
    return default_generator().normal(shape, mean, stddev, dtype)


def truncated_normal(
    shape: ShapeLike = (),
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = None,
    *,
    lower: Any = -2.0,
    upper: Any = 2.0,
) -> Tensor:
    """Normally distributed numbers, given that they lie from `mean + lower * stddev` to `mean + upper * stddev`.

    `stddev` is that of the distribution before it is cut. A bound may be infinite, or far out in a tail. Derivatives
    flow to all four parameters.
    """
    return default_generator().truncated_normal(shape, mean, stddev, dtype, lower=lower, upper=upper)


def gamma(concentration: Any, shape: ShapeLike | None = None, dtype: Any = None, *, scale: Any = 1.0) -> Tensor:
    """Gamma numbers with the mean `concentration * scale`, by default one for each entry of those.

    Derivatives flow to both. A number that would underflow is the least normal one of its dtype.
    """
    return default_generator().gamma(concentration, shape, dtype, scale=scale)


def beta(a: Any, b: Any, shape: ShapeLike | None = None, dtype: Any = None) -> Tensor:
    """Beta numbers in (0, 1) with the mean `a / (a + b)`, by default one for each entry. Derivatives flow to both."""
    return default_generator().beta(a, b, shape, dtype)


def dirichlet(concentration: Any, shape: ShapeLike | None = None, dtype: Any = None) -> Tensor:
    """Vectors of positive numbers that add up to 1: one for each row, or as many as `shape` asks for.

    `shape` leaves out the last axis. Derivatives flow to `concentration`.
    """
    return default_generator().dirichlet(concentration, shape, dtype)


def uniform(shape: ShapeLike = (), low: Any = 0.0, high: Any = 1.0, dtype: Any = None) -> Tensor:
    """Numbers spread evenly over [low, high). Derivatives flow to the bounds."""
    return default_generator().uniform(shape, low, high, dtype)


def bernoulli(p: Any = 0.5, shape: ShapeLike | None = None) -> Tensor:
    """Booleans that are true with probability `p`, by default in the shape of `p`."""
    return default_generator().bernoulli(p, shape)


def integers(low: int, high: int | None = None, shape: ShapeLike = (), dtype: Any = None) -> Tensor:
    """Integers spread evenly over [low, high), or over [0, low) without `high`, in int64 by default."""
    return default_generator().integers(low, high, shape, dtype)


def categorical(logits: Any, shape: ShapeLike | None = None) -> Tensor:
    """Class ids, drawn with the probabilities `softmax(logits)`: one for each row, or as many as `shape` asks for."""
    return default_generator().categorical(logits, shape)


def permutation(x: Any, axis: int = 0) -> Tensor:
    """The integers below `x` in random order, or the tensor `x` shuffled along an axis."""
    return default_generator().permutation(x, axis)
