"""Kernels that XLA runs for the interpreter, where NumPy is slow. Each is compiled once that pays.

Those are elementwise ops, in flat chunks, and the product of a vector with weights of half precision.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from autotape._src.base import WeightedCache, forks
from autotape._src.execute.buffers import plain_buffer
from autotape._src.execute.casts import Kernel
from autotape._src.execute.compiling import costs
from autotape._src.execute.xla.executable import Executable
from autotape._src.execute.xla.placement import Placement
from autotape._src.ir import ArrayType, Program, Signature, array_type, entry_of, program_of_step, signature_in
from tape_ops.linalg.products import matmul

_CHUNK = 2**17
# In microseconds: a call of XLA, its work on one chunk, and the copies in and out.
_RUNNING_A_CHUNK = 250.0
_CALLING_A_KERNEL = 50.0


class _StandIn:
    """It is compiled once NumPy has lost as much time on its steps as that will take."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._lost = 0.0
        self._executable: Executable | None = None

    def is_ready(self, saving: float) -> bool:
        if forks.xla.is_lost:
            return False
        if self._executable is None:
            self._lost += saving
            if self._lost >= costs.COMPILING_A_PROGRAM:
                self._executable = Executable(self._program, Placement(self._program.steps[0].signature.device))
        return self._executable is not None

    def start(self, arrays: Sequence[Any]) -> Any:
        assert self._executable is not None
        return self._executable.apply(arrays)[0]


def _stand_in_for(key: Hashable, program_of: Callable[[], Program]) -> _StandIn:
    if (stand_in := _stand_ins.get(key)) is None:
        _stand_ins.put(key, stand_in := _StandIn(program_of()), 1)
    return stand_in


_stand_ins = WeightedCache(capacity=200)


def with_stand_in(signature: Signature, in_numpy: Kernel) -> Kernel:
    """`in_numpy`, or if that is slow for a step of this size, a kernel that goes over to XLA when it pays."""
    if costs.widens_weights(signature):
        return _for_half_weights(signature, in_numpy)
    result = signature.result
    saving = costs.lost_in_numpy(signature) - _RUNNING_A_CHUNK * math.ceil(result.size / _CHUNK)
    if saving <= 0:
        return in_numpy
    op, attrs, casts = signature.op, signature.attrs, signature.casts
    operands, chunk = list(map(_chunk_of, signature.operands)), _chunk_of(result)
    stand_in = _stand_in_for(
        (op, tuple(attrs.items()), *casts, *operands, chunk),
        lambda: program_of_step(Signature(op, attrs, operands, casts, [chunk], result.device)),
    )
    return lambda *arrays: _in_chunks(stand_in, result, arrays) if stand_in.is_ready(saving) else in_numpy(*arrays)


def _in_chunks(stand_in: _StandIn, result: ArrayType, arrays: Sequence[Any]) -> Any:
    flat = [np.broadcast_to(each, result.shape).reshape(-1) if each.shape else each for each in arrays]
    if result.size < _CHUNK:
        flat = [np.resize(each, _CHUNK) if each.shape else each for each in flat]
    # The last chunk overlaps the one before it.
    starts = [min(start, max(0, result.size - _CHUNK)) for start in range(0, result.size, _CHUNK)]
    output, running = np.empty(result.size, result.dtype), []
    for start in starts:
        running.append((start, stand_in.start([each[start : start + _CHUNK] if each.shape else each for each in flat])))
        # A few are kept under way, so that XLA computes one while another is copied out.
        while len(running) > 4 or (running and start == starts[-1]):
            first, part = running.pop(0)
            output[first : first + _CHUNK] = np.asarray(part)[: result.size]
    return output.reshape(result.shape)


def _chunk_of(whole: ArrayType) -> ArrayType:
    return array_type((_CHUNK,) if whole.shape else (), whole.dtype, whole.device)


def _for_half_weights(signature: Signature, in_numpy: Kernel) -> Kernel:
    """XLA widens them as it multiplies, but only if each entry of the result comes from one run in memory."""
    result, place = signature.result, int(signature.operands[1].size > signature.operands[0].size)
    weights, vector = signature.operands[place], signature.operands[1 - place]
    saving = costs.saving_of(signature) - _CALLING_A_KERNEL
    is_by_vector = len(weights.shape) == 2 and vector.size * result.size == weights.size
    if saving <= 0 or not (is_by_vector and vector.dtype == weights.dtype == result.dtype):
        return in_numpy
    rows = array_type((result.size, vector.size), result.dtype, result.device)
    stand_in = _stand_in_for(rows, lambda: _product_by(rows))

    def kernel(*arrays: Any) -> Any:
        matrix = arrays[1].T if place else arrays[0]
        if not (matrix.flags.c_contiguous and stand_in.is_ready(saving)):
            return in_numpy(*arrays)
        return plain_buffer(stand_in.start([matrix, arrays[1 - place].reshape(-1)]), True).host().reshape(result.shape)

    return kernel


def _product_by(rows: ArrayType) -> Program:
    return program_of_step(signature_in(rows.device, matmul, (), rows, entry_of(rows)))
