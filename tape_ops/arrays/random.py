"""Random numbers, as pure functions of a generator's state. Each op gives its draw and the next state.

The state is a 64-bit key and a 64-bit counter. Block number n of a stream is Threefry-2x32 of n under the key
(Salmon, Moraes, Dror and Shaw, 2011), and a draw takes the next blocks. Seeded runs and saved generators rely on this.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape_ops.kit import batching
from tape_ops.kit.dtypes import FLOAT32, DType
from tape_ops.kit.op import Op, declare
from tape_ops.kit.terms import Array, Handle, Ops, Shape

UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# NumPy makes over a hundred passes, so it takes this many blocks at a time.
_IN_CACHE = 2**15
# For a few blocks those passes take as long as for a thousand, so small draws in a row share them.
_FEW_BLOCKS, _PAGE = 512, 1024
_LOW_HALF = np.uint64(2**32 - 1)


def _threefry(key: Array, counters: Array) -> tuple[Array, Array]:
    low, high = key.astype(UINT32), (key >> 32).astype(UINT32)
    keys = [low, high, low ^ high ^ _KEY_PARITY]
    left, right = counters.astype(UINT32) + low, (counters >> 32).astype(UINT32) + high
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            left += right
            carried = right >> (32 - bits)
            right <<= bits
            right |= carried
            right ^= left
        left += keys[injection % 3]
        right += keys[(injection + 1) % 3] + np.uint32(injection)
    return left, right


@functools.lru_cache(maxsize=32)
def _page_of_blocks(key: int, page: int) -> tuple[Array, Array]:
    """It overlaps the next page, so that a small draw lies within one."""
    return _threefry(np.array([key], UINT64), np.uint64(page * _PAGE) + np.arange(_PAGE + _FEW_BLOCKS, dtype=UINT64))


class _Stream:
    """The blocks that follow a state, along the last axis. The other axes run over a batch of states."""

    def __init__(self, xp: Any, state: Array) -> None:
        self.xp, self.key, self.counter = xp, state[..., :1], state[..., 1:]

    def word_pairs(self, count: int) -> tuple[Array, Array]:
        first, self.counter = self.counter, self.counter + np.uint64(count)
        if self.xp is np and first.ndim == 1 and count <= _FEW_BLOCKS:
            page, start = divmod(first.item(), _PAGE)
            left, right = _page_of_blocks(self.key.item(), page)
            return left[start : start + count], right[start : start + count]
        counters = first + self.xp.arange(count, dtype=UINT64)
        if self.xp is not np or count <= _IN_CACHE:
            return _threefry(self.key, counters)
        pairs = [_threefry(self.key, counters[..., at : at + _IN_CACHE]) for at in range(0, count, _IN_CACHE)]
        left, right = (np.concatenate(parts, -1) for parts in zip(*pairs))
        return left, right

    def bits(self, count: int) -> Array:
        high, low = self.word_pairs(count)
        return (high.astype(UINT64) << 32) | low.astype(UINT64)

    def bit_pairs(self, count: int) -> tuple[Array, Array]:
        bits = self.bits(2 * count)
        return bits[..., :count], bits[..., count:]


def _fraction(bits: Array, dtype: DType) -> Array:
    """As many of the leading bits as the dtype holds exactly, as a number in [0, 1)."""
    digits = 24 if dtype == FLOAT32 else 53
    return (bits >> (8 * bits.dtype.itemsize - digits)).astype(dtype) * dtype.type(2.0**-digits)


def _uniform(stream: _Stream, count: int, dtype: DType) -> Array:
    return _fraction(stream.word_pairs(count)[0] if dtype == FLOAT32 else stream.bits(count), dtype)


def _normal(stream: _Stream, count: int, dtype: DType) -> Array:
    xp = stream.xp
    radial, angular = stream.word_pairs(count) if dtype == FLOAT32 else stream.bit_pairs(count)
    radius = xp.sqrt(-2 * xp.log(1 - _fraction(radial, dtype)))
    return radius * xp.cos(2 * math.pi * _fraction(angular, dtype))


def _high_product(a: Array, b: Array) -> Array:
    """The upper 64 bits of the 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _integers(stream: _Stream, count: int, dtype: DType, largest: Array) -> Array:
    """A 128-bit fraction of the span, so that even the widest span is covered evenly."""
    coarse, fine = stream.bit_pairs(count)
    span = largest[..., None] + np.uint64(1)
    remainder = coarse * span
    carry = remainder + _high_product(fine, span) < remainder
    return stream.xp.where(span == 0, coarse, _high_product(coarse, span) + carry.astype(UINT64))


def _permutation(stream: _Stream, count: int, dtype: DType) -> Array:
    return stream.xp.argsort(stream.bits(count), stable=True)


def _batched(ops: Ops, batch: batching.Batch) -> list[Handle]:
    (states,), rank = batch.all_batched(ops, 1), len(batch.operands[0].shape) - batch.batched[0] - 1
    bounds = [batching.padded(ops, each, rank) if flag else each for each, flag in zip(batch.operands, batch.batched)]
    return batch.apply(states, *bounds[1:], **batch.attrs)


def _drawing(name: str, sampler: Callable[..., Array]) -> Op:
    def kernel(xp: Any, state: Array, *operands: Array, shape: Shape, dtype: DType) -> list[Array]:
        stream = _Stream(xp, state)
        draw = sampler(stream, math.prod(shape), dtype, *operands)
        return [draw.reshape((*state.shape[:-1], *shape)), xp.concatenate([stream.key, stream.counter], -1)]

    return declare(
        name,
        shape=lambda state, *operands, shape, dtype: ((*state[:-1], *shape), state),
        dtype=lambda *operands, shape, dtype: ((UINT64,) * len(operands), (dtype, UINT64)),
        kernel=kernel,
        batching=_batched,
        multiple_results=True,
    )


# These two take float32 or float64.
random_uniform = _drawing("random_uniform", _uniform)
random_normal = _drawing("random_normal", _normal)
# From 0 to its second operand, inclusive.
random_integers = _drawing("random_integers", _integers)
random_permutation = _drawing("random_permutation", _permutation)
