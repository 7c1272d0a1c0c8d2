"""Dropout."""

import functools
from typing import Any

from autotape._src.array import ShapeLike, as_shape, widened
from autotape._src.ir import is_parallel
from autotape._src.random import Generator, as_parameter, default_generator, fractions_from, require_broadcast
from autotape._src.record import Handle, Scope, Tensor, apply, as_handle, asarray, cast, value_of
from tape_ops.elementwise.logic import where_within_rows
from tape_ops.kit.dtypes import HALVES
from tape_ops.kit.errors import ArgumentError, ArgumentTypeError


def dropout(
    x: Any,
    rate: Any,
    *,
    training: bool = True,
    noise_shape: ShapeLike | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Zero each entry with probability `rate`, and divide the rest by `1 - rate`. Unless `training`, do nothing.

    Along an axis where `noise_shape` has size 1, entries are dropped together.
    """
    chance = as_parameter(rate, "dropout")
    if not isinstance(chance, Handle) and (isinstance(chance, complex) or not 0 <= chance <= 1):
        raise ArgumentError(f"dropout: the rate is {rate}. Give the probability of dropping an entry, from 0 to 1.")
    if not (generator is None or isinstance(generator, Generator)):
        raise ArgumentTypeError(f"dropout: the generator is {generator!r}. Give an at.random.Generator(seed), or None.")
    if not training:
        return asarray(x, copy=True)
    handle = as_handle(x, "dropout")
    wide, dtype = widened(handle, "dropout")
    dtype = handle.dtype if handle.dtype in HALVES else dtype  # it loses nothing in those, even under autocast
    shape = wide.shape
    if noise_shape is not None:
        shape = as_shape(noise_shape, "dropout")
        require_broadcast("dropout", shape, wide.shape)
    if isinstance(chance, Handle):
        require_broadcast("dropout", chance.shape, shape)
    draw = functools.partial(fractions_from, generator or default_generator(), shape)
    if is_parallel(device := value_of(wide).type.device):
        with Scope(device):  # or all components would drop the same entries
            kept = draw() >= chance
    else:
        kept = draw() >= chance
    scale = 1 / (1 - chance) if isinstance(chance, Handle) or chance < 1 else 0.0
    return cast(apply(where_within_rows, kept, wide * scale, 0), dtype)
