"""Keeping an array that is zero but for a part as that part and its place.

The cotangent of a slice or a gather is written into zeros, and then added to the other cotangents or taken off a
variable. This pass adds the part where it belongs instead, and makes the dense array only if something else reads it.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autotape._src.execute.evaluator import LARGE_WRITE_BYTES
from autotape._src.execute.parts.deferred import Recipe
from autotape._src.ir import (
    ArrayType,
    Builder,
    Program,
    Step,
    TypedSlot,
    add_op,
    array_type,
    same_inputs,
)
from tape_ops.arrays import indexing, layout, slicing, sorting, values
from tape_ops.elementwise import arithmetic, logic
from tape_ops.kit import dtypes
from tape_ops.kit.op import Op
from tape_ops.linalg import norms
from tape_ops.nn import updates

# A result of this size is left undone until it is read, if it is nearly all zeros.
_SMALLEST_DEFERRED = 2**20


@dataclass(frozen=True)
class _Sparse:
    """Zeros of a type, with `part` written or added by `op` at `place`."""

    type: ArrayType
    op: Op
    attrs: dict[str, Any]
    part: TypedSlot
    place: tuple[TypedSlot, ...]

    @property
    def is_rows(self) -> bool:
        """Whether it is a few rows of a table. Only then do the zeros stay zero when they are scaled, even by NaN."""
        is_few = 8 * self.part.type.size <= self.type.size and self.type.nbytes >= _SMALLEST_DEFERRED
        return is_few and self.op is indexing.scatter_add and len(self.place) == 1


class _Sum(NamedTuple):
    """Rows of one table, from several gathers. They are joined once, when all have been added."""

    left: "_Sum | _Sparse"
    right: "_Sum | _Sparse"


def with_sparse_parts(program: Program, defers: bool) -> tuple[Program, dict[int, Recipe]]:
    """A program with the same results, and the recipe of each output that is deferred, by its number.

    The ingredients are further outputs. The place of a deferred output holds one of them, and means nothing.
    """
    rewriter = _Rewriter(program.input_count, same_inputs(program))
    for step in program.steps:
        rewriter.rewrite(step)
    outputs: list[int] = []
    further: list[int] = []
    recipes = {}
    for index, slot in enumerate(program.outputs):
        result = rewriter.current(slot)
        if defers and isinstance(result, _Sparse) and result.is_rows and not rewriter.has_dense(slot):
            recipes[index] = Recipe(_recipe(result), range(len(further), len(further) + 1 + len(result.place)))
            further += [each.slot for each in (result.part, *result.place)]
            outputs.append(result.part.slot)
        else:
            outputs.append(rewriter.dense(slot))
    return rewriter.builder.finish(outputs + further), recipes


def _recipe(sparse: _Sparse) -> Program:
    part, *place = [TypedSlot(~index, each.type) for index, each in enumerate((sparse.part, *sparse.place))]
    rewriter = _Rewriter(1 + len(place), [replace(sparse, part=part, place=tuple(place))])
    return rewriter.builder.finish([rewriter.dense(0)])


class _Rewriter:
    def __init__(self, input_count: int, moved: list[Any]) -> None:
        self.builder = Builder(input_count)
        self._moved = moved  # a new slot, a `_Sparse` or a `_Sum`
        self._zeros: set[int] = set()  # old slots
        self._densified: dict[int, int] = {}

    def has_dense(self, old: int) -> bool:
        return old in self._densified

    def current(self, old: int) -> Any:
        """A new slot, or a `_Sparse`."""
        if isinstance(self._moved[old], _Sum):
            terms, waiting = [], [self._moved[old]]
            while waiting:
                term = waiting.pop()
                waiting.extend(term) if isinstance(term, _Sum) else terms.append(term)
            self._moved[old] = self._joined(*terms)
        return self._moved[old]

    def _is_sum_of_rows(self, step: Step) -> bool:
        terms, result = [self._moved[slot] for slot in step.operands], step.signature.result
        # A value that is added to itself again and again would double the terms each time.
        is_single = [isinstance(each, _Sparse) and each.is_rows for each in terms]
        are_rows = all([single or isinstance(each, _Sum) for single, each in zip(is_single, terms)])
        return any(is_single) and are_rows and all([each is result for each in step.signature.operands])

    def dense(self, old: int) -> int:
        sparse = self.current(old)
        if not isinstance(sparse, _Sparse):
            return sparse
        if old not in self._densified:
            whole, zeros = sparse.type, self._zeros_like(sparse.type)
            self._densified[old] = self._emit(whole, sparse.op, zeros, sparse.part, *sparse.place, **sparse.attrs).slot
        return self._densified[old]

    def _zeros_like(self, like: ArrayType) -> TypedSlot:
        zero = self._emit(like, values.literal, bits=bytes(like.dtype.itemsize), dtype=like.dtype)
        return self._emit(like, values.fill, zero, shape=like.shape, dtype=like.dtype)

    def _emit(self, near: ArrayType, op: Op, *operands: TypedSlot, **attrs: Any) -> TypedSlot:
        return add_op(self.builder, near.device, op, operands, attrs)

    def _operand(self, step: Step, position: int) -> TypedSlot:
        given = step.signature.operands[position]
        return TypedSlot(self.dense(step.operands[position]), array_type(given.shape, given.dtype, given.device))

    def rewrite(self, step: Step) -> None:
        signature, op = step.signature, step.signature.op
        if op is arithmetic.add and self._is_sum_of_rows(step):
            self._moved[step.slot] = _Sum(self._moved[step.first], self._moved[step.second])
            return
        given = [self.current(slot) for slot in step.operands]
        results: Any = None
        is_zero = op is values.literal and not any(signature.attrs["bits"])
        if is_zero or (op is values.fill and step.first in self._zeros):
            self._zeros.add(step.slot)
        elif (op is slicing.update_slice or op is indexing.scatter_add) and step.first in self._zeros:
            if signature.result.nbytes >= LARGE_WRITE_BYTES and signature.operands[1].dtype == signature.result.dtype:
                part, *place = [self._operand(step, position) for position in range(1, len(given))]
                results = [_Sparse(signature.result, op, signature.attrs, part, tuple(place))]
        elif any([isinstance(each, _Sparse) for each in given]):
            results = self._on_sparse(step, given)
        if results is None:
            first = self.builder.add(signature, tuple(map(self.dense, step.operands)))
            results = range(first, first + signature.result_count)
        self._moved[step.slot : step.slot + signature.result_count] = results

    def _on_sparse(self, step: Step, given: list[Any]) -> list[Any] | None:
        """The results of a step that has a sparse operand, or None if it needs that dense."""
        signature, op, result = step.signature, step.signature.op, step.signature.result
        at = max([position for position, each in enumerate(given) if isinstance(each, _Sparse)])
        sparse, types = given[at], signature.operands
        if op is values.together:
            return self._together(step, given)
        if op is updates.adam_update and signature.attrs["lazy"] and at == 1 and sparse.is_rows:
            return self._on_used_rows(step, sparse)
        if op is norms.vector_norm and sparse.is_rows and not result.shape and signature.attrs["order"] > 0:
            return [self._emit(result, op, self._merged(sparse)[0], **signature.attrs).slot]
        if op is values.astype and dtypes.promote(sparse.type.dtype, result.dtype) == result.dtype:
            return [replace(sparse, type=result, part=self._emit(result, op, sparse.part, dtype=result.dtype))]
        if result is not sparse.type:
            return None
        if op is arithmetic.add or op is logic.logical_or or (op is arithmetic.subtract and at == 1):
            if types[1 - at] is not result:
                return None
            other = given[1 - at]
            if op is arithmetic.add and isinstance(other, _Sparse) and other.is_rows and sparse.is_rows:
                return [self._joined(other, sparse)]
            return [self._combined(op, self._operand(step, 1 - at), sparse).slot]
        if not sparse.is_rows:
            return None
        if op is arithmetic.negative:
            return [replace(sparse, part=self._emit(result, op, sparse.part))]
        if (op is arithmetic.multiply or (op is arithmetic.divide and at == 0)) and not types[1 - at].shape:
            return [self._scaled(op, sparse, self._operand(step, 1 - at))]
        if op is updates.sgd_update and at == 1 and signature.result_count == 1 and types[0] is result:
            change = self._scaled(arithmetic.multiply, sparse, self._operand(step, 2))
            return [self._combined(arithmetic.subtract, self._operand(step, 0), change).slot]
        return None

    def _merged(self, sparse: _Sparse) -> tuple[TypedSlot, TypedSlot, TypedSlot]:
        """Rows that hold the total for each id once, and otherwise zeros; the ids; and the row of each one's total."""
        emit, (rows, ids) = functools.partial(self._emit, sparse.type), self._flat(sparse)
        size = emit(values.literal, bits=np.int64(sparse.type.shape[0]).tobytes(), dtype=dtypes.INT64)
        ids = emit(arithmetic.remainder, ids, size)  # a negative id is another name for a row
        ordered = emit(indexing.gather, ids, emit(sorting.argsort, ids, axis=0, descending=False))
        firsts = emit(sorting.searchsorted, ordered, ids, side="left")
        return emit(indexing.scatter_add, self._zeros_like(rows.type), rows, firsts), ids, firsts

    def _on_used_rows(self, step: Step, gradient: _Sparse) -> list[Any]:
        """A lazy update of the rows that the gradient names. Repeats of a row all get its total, and write alike."""
        w, rate, settings, mean, square, count = (self._operand(step, at) for at in (0, 2, 3, 4, 5, 6))
        emit, (sums, ids, firsts) = functools.partial(self._emit, w.type), self._merged(gradient)
        totals = emit(indexing.gather, sums, firsts)
        tables = w, mean, square
        used = [emit(indexing.gather, table, ids) for table in tables]
        first = emit(updates.adam_update, used[0], totals, rate, settings, *used[1:], count, lazy=True).slot
        written = [emit(indexing.scatter, tables[n], TypedSlot(first + n, used[n].type), ids).slot for n in range(3)]
        return [*written, first + 3]

    def _scaled(self, op: Op, sparse: _Sparse, factor: TypedSlot) -> _Sparse:
        whole = sparse.type
        factor = self._cast(factor, dtypes.promote(whole.dtype, dtypes.FLOAT32))
        return replace(sparse, part=self._cast(self._emit(whole, op, sparse.part, factor), whole.dtype))

    def _cast(self, operand: TypedSlot, dtype: dtypes.DType) -> TypedSlot:
        return (
            operand
            if operand.type.dtype == dtype and operand.slot >= 0
            else self._emit(operand.type, values.astype, operand, dtype=dtype)
        )

    def _combined(self, op: Op, dense: TypedSlot, sparse: _Sparse) -> TypedSlot:
        whole, part = sparse.type, sparse.part
        if sparse.op is slicing.update_slice:
            part = self._emit(whole, op, self._emit(whole, slicing.slice, dense, *sparse.place, **sparse.attrs), part)
        elif op is arithmetic.subtract:
            part = self._emit(whole, arithmetic.negative, part)
        return self._emit(whole, sparse.op, dense, part, *sparse.place, **sparse.attrs)

    def _flat(self, sparse: _Sparse) -> tuple[TypedSlot, TypedSlot]:
        """Its rows and their ids, along one axis."""
        whole, count = sparse.type, sparse.place[0].type.size
        ids = self._emit(whole, values.astype, sparse.place[0], dtype=dtypes.INT64)
        rows = self._emit(whole, layout.reshape, sparse.part, shape=(count, *whole.shape[1:]))
        return rows, self._emit(whole, layout.reshape, ids, shape=(count,))

    def _joined(self, *terms: _Sparse) -> _Sparse:
        columns = zip(*map(self._flat, terms))
        part, place = (self._emit(terms[0].type, layout.concat, *each, axis=0) for each in columns)
        return replace(terms[0], part=part, place=(place,))

    def _together(self, step: Step, given: list[Any]) -> list[Any]:
        """The parts and their places fail together with the other operands."""
        groups = [
            (each.part, *each.place) if isinstance(each, _Sparse) and each.is_rows else (self._operand(step, position),)
            for position, each in enumerate(given)
        ]
        slot, results = self._emit(step.signature.result, values.together, *[x for xs in groups for x in xs]).slot, []
        for each, group in zip(given, groups):
            part, *place = [TypedSlot(slot + offset, operand.type) for offset, operand in enumerate(group)]
            results.append(replace(each, part=part, place=tuple(place)) if place else slot)
            slot += len(group)
        return results
