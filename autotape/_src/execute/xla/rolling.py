"""Rolling repeated blocks into loops, so that compile time follows the size of a block and not the number of trips.

What a later loop reads from each trip of an earlier one, as a backward pass does, stays in one stacked array.
"""

import functools
import itertools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autotape._src.execute.xla.loops import loop, suited_to
from autotape._src.ir import (
    NEVER,
    ArrayType,
    Builder,
    Link,
    Program,
    Repeat,
    TypedSlot,
    add_op,
    array_type,
    batch_of,
    body_of,
    by_slot,
    find_repeats,
    last_uses,
    same_inputs,
)
from tape_ops.arrays import indexing, layout, slicing, values
from tape_ops.elementwise import arithmetic
from tape_ops.kit import dtypes
from tape_ops.kit.op import Op

# A shorter run compiles quickly as it is, and XLA can fuse across its trips.
_FEWEST_STEPS = 100
# Steps that move this much on average run no faster in a loop, so only their number is a reason to roll them.
_LARGE_STEP_BYTES = 2**20
_MANY_STEPS = 4_000
# The most that a loop may copy for a trip, or store without need.
_MOST_COPIED_BYTES = 128 * 2**10
_MOST_WASTED_BYTES = 2**20


class _Entry(NamedTuple):
    """One trip's value, within the stacked outputs of a loop."""

    stack: TypedSlot
    trip: int


class _Loop(NamedTuple):
    repeat: Repeat
    escapes: dict[int, list[int]]  # by offset in the block, the trips whose value is read after the loop


@dataclass(frozen=True)
class _Order:
    """An input of a loop's body that counts evenly through the trips of an earlier loop."""

    first: int
    second: int


@dataclass(frozen=True)
class _Carried:
    """An input of a loop's body that the trip before made."""

    offset: int
    first: int | None  # the slot that the first trip gets it from; None if only the last trip's value is wanted


def roll_loops(program: Program) -> Program:
    """The program must be flat, and free of dead steps."""
    if len(program.steps) < _FEWEST_STEPS:
        return program
    steps, types, uses = by_slot(program), program.slot_types(), last_uses(program)
    reader_slots = [*[step.slot for step in program.steps], program.slot_count]
    loops: dict[int, _Loop] = {}
    for repeat in find_repeats(steps):
        escapes: dict[int, list[int]] = {}
        for slot in range(repeat.start, repeat.end):
            if uses[slot] != NEVER and reader_slots[uses[slot]] >= repeat.end:
                trip, offset = divmod(slot - repeat.start, repeat.period)
                escapes.setdefault(offset, []).append(trip)
        if _pays(steps, types, repeat, escapes, [each.repeat for each in loops.values()]):
            loops[repeat.start] = _Loop(repeat, escapes)
    # A loop fails as a whole, so it must not make a bad index spoil a result that did not depend on it.
    if loops and _fail_alike(program, [each.repeat for each in loops.values()]):
        return _Rewriter(program, steps, types).rewrite(loops)
    return program


def _pays(
    steps: Sequence[Any],
    types: Sequence[ArrayType],
    repeat: Repeat,
    escapes: dict[int, list[int]],
    earlier: Sequence[Repeat],
) -> bool:
    count, block = repeat.end - repeat.start, steps[repeat.start : repeat.start + repeat.period]
    if count < _FEWEST_STEPS or not escapes:
        return False
    if (
        sum(step.signature.nbytes for step in block if step is not None) > _LARGE_STEP_BYTES * repeat.period
        and count < _MANY_STEPS
    ):
        return False
    copied = {
        slot: block[offset].signature.operands[place].nbytes
        for (offset, place), link in repeat.links.items()
        if link is Link.LISTED
        for slot in repeat.operands(steps, offset, place)
        if not any(each.start <= slot < each.end for each in earlier)
    }
    wasted = sum(
        (repeat.trips - len(trips)) * types[repeat.start + offset].nbytes
        for offset, trips in escapes.items()
        if trips != [repeat.trips - 1] and 2 * len(trips) < repeat.trips
    )
    is_sequential = Link.CARRIED in repeat.links.values()
    affordable = _MOST_COPIED_BYTES * repeat.trips if is_sequential or count >= _MANY_STEPS else 16 * repeat.trips
    return sum(copied.values()) <= affordable and wasted <= _MOST_WASTED_BYTES


def _fail_alike(program: Program, loops: Sequence[Repeat]) -> bool:
    if all([step.signature.op.check is None for step in program.steps]):
        return True
    watched = [*program.outputs, *[step.operands[1] for step in program.steps if step.signature.op is values.assign]]
    apart, as_loops = _exposure(program, {}), _exposure(program, {each.end: each.start for each in loops})
    return all(apart[slot] == as_loops[slot] for slot in watched)


def _exposure(program: Program, groups: dict[int, int]) -> list[int]:
    """For each slot, a bit for each check whose failure it would share.

    `groups` gives the start of each range of slots that fail together, by its end.
    """
    masks, checks = program.filled(0), 0
    for step in program.steps:
        mask = functools.reduce(operator.or_, map(masks.__getitem__, step.operands), 0)
        if step.signature.op.check is not None:
            mask, checks = mask | 1 << checks, checks + 1
        end = step.slot + step.signature.result_count
        start = groups.get(end, step.slot)
        masks[start:end] = [functools.reduce(operator.or_, masks[start : step.slot], mask)] * (end - start)
    return masks


class _Rewriter:
    def __init__(self, program: Program, steps: Sequence[Any], types: Sequence[ArrayType]) -> None:
        self._program, self._steps, self._types = program, steps, types
        self._builder = Builder(program.input_count)
        self._moved: list[Any] = same_inputs(program)  # a new slot, or an entry of a stack
        self._device = program.steps[0].signature.device
        self._index = array_type((), dtypes.INT64, self._device)

    def rewrite(self, loops: dict[int, _Loop]) -> Program:
        slot = 0
        while slot < len(self._steps):
            if slot in loops:
                self._add_loop(*loops[slot])
                slot = loops[slot].repeat.end
                continue
            step = self._steps[slot]
            first = self._builder.add(step.signature, tuple(map(self._slot_of, step.operands)))
            slot += step.signature.result_count
            self._moved[step.slot : slot] = range(first, first + step.signature.result_count)
        return self._builder.finish(list(map(self._slot_of, self._program.outputs)))

    def _emit(self, op: Op, *operands: TypedSlot, into: Builder | None = None, **attrs: Any) -> TypedSlot:
        return add_op(into or self._builder, self._device, op, operands, attrs)

    def _number(self, number: int) -> TypedSlot:
        return self._emit(values.literal, bits=np.int64(number).tobytes(), dtype=dtypes.INT64)

    def _entry_of(self, stack: TypedSlot, index: TypedSlot, into: Builder | None = None) -> int:
        return self._emit(slicing.slice, stack, index, into=into, windows=((0, None, 1),)).slot

    def _slot_of(self, old: int) -> int:
        moved = self._moved[old]
        return self._entry_of(moved.stack, self._number(moved.trip)) if type(moved) is _Entry else moved

    def _trips(self, entries: Sequence[_Entry]) -> TypedSlot:
        """The trips of evenly spaced entries, as an array."""
        stride = entries[1].trip - entries[0].trip if len(entries) > 1 else 1
        scaled = self._emit(arithmetic.multiply, self._emit(values.iota, size=len(entries)), self._number(stride))
        return self._emit(arithmetic.add, scaled, self._number(entries[0].trip))

    def _stacked(self, runs: list[list[Any]], entry_type: ArrayType) -> TypedSlot:
        pieces = [
            self._emit(indexing.gather, run[0].stack, self._trips(run))
            if type(run[0]) is _Entry
            else self._emit(layout.stack, *[TypedSlot(slot, entry_type) for slot in run], axis=0)
            for run in runs
        ]
        return pieces[0] if len(pieces) == 1 else self._emit(layout.concat, *pieces, axis=0)

    def _add_loop(self, repeat: Repeat, escapes: dict[int, list[int]]) -> None:
        block, types = self._steps[repeat.start : repeat.start + repeat.period], self._types[repeat.start :]
        # Each input of the body, by a key that tells equal ones apart: its slot outside, and its type inside.
        carried: dict[_Carried, TypedSlot] = {}
        listed: dict[Hashable, TypedSlot] = {}
        fixed: dict[Hashable, TypedSlot] = {}
        sources: dict[tuple[int, int], tuple[Hashable, ...]] = {}  # one key, or those of a stack and an index
        for (offset, place), link in repeat.links.items():
            slots, given = repeat.operands(self._steps, offset, place), block[offset].signature.operands[place]
            own = array_type(given.shape, given.dtype, given.device)
            if link is Link.CARRIED:
                key = _Carried(slots[1] - repeat.start, slots[0])
                carried[key] = carried.get(key) or TypedSlot(self._slot_of(slots[0]), own)
                sources[offset, place] = (key,)
            elif link is Link.FIXED:
                fixed[slots[0]] = fixed.get(slots[0]) or TypedSlot(self._slot_of(slots[0]), own)
                sources[offset, place] = (slots[0],)
            elif link is Link.LISTED:
                runs = _runs([self._moved[slot] for slot in slots])
                if len(runs) == 1 and type(first := runs[0][0]) is _Entry:
                    # The body reads the stack where it is. A slice of it would be a copy.
                    order = _Order(first.trip, runs[0][1].trip)
                    fixed[first.stack] = first.stack
                    listed[order] = listed.get(order) or TypedSlot(self._trips(runs[0]).slot, self._index)
                    sources[offset, place] = first.stack, order
                else:
                    column = tuple(slots)
                    listed[column] = listed.get(column) or TypedSlot(self._stacked(runs, own).slot, own)
                    sources[offset, place] = (column,)
        stacked = [offset for offset, trips in escapes.items() if trips != [repeat.trips - 1]]
        for offset in sorted(escapes.keys() - stacked - {key.offset for key in carried}):
            own = types[offset]
            carried[_Carried(offset, None)] = self._emit(values.fill, self._number(0), shape=own.shape, dtype=own.dtype)

        inputs: dict[Any, TypedSlot] = {**carried, **listed, **fixed}
        inside = {key: TypedSlot(~index, each.type) for index, (key, each) in enumerate(inputs.items())}
        trip, made = self._one_trip(
            repeat, block, len(inputs), {at: [inside[key] for key in keys] for at, keys in sources.items()}
        )
        outputs = [made[key.offset] for key in carried] + [made[offset] for offset in stacked]
        body = body_of(trip.finish(outputs), [each.type for each in inputs.values()])
        operands = [
            TypedSlot(each.slot, batch_of(each.type, repeat.trips)) if key in listed else each
            for key, each in inputs.items()
        ]
        attrs: Any = {"program": body, "counts": (len(carried), len(listed)), "length": repeat.trips, "reverse": False}
        first_result = self._emit(suited_to(loop, body), *operands, **attrs).slot
        for result, offset in enumerate(stacked, first_result + len(carried)):
            stack = TypedSlot(result, batch_of(types[offset], repeat.trips))
            self._moved[repeat.start + offset : repeat.end : repeat.period] = [
                _Entry(stack, number) for number in range(repeat.trips)
            ]
        for result, key in enumerate(carried, first_result):
            if key.offset not in stacked:
                self._moved[repeat.end - repeat.period + key.offset] = result

    def _one_trip(
        self, repeat: Repeat, block: Sequence[Any], input_count: int, inputs: dict[tuple[int, int], list[TypedSlot]]
    ) -> tuple[Builder, dict[int, int]]:
        """The steps of the body, and the slot that each offset of the block has among them."""
        builder = Builder(input_count)
        made: dict[int, int] = {}
        read: dict[Any, int] = {}
        for offset, step in enumerate(block):
            if step is None:
                continue
            operands = []
            for place, slot in enumerate(step.operands):
                source = tuple(inputs.get((offset, place), ()))
                if len(source) == 2 and source not in read:
                    read[source] = self._entry_of(source[0], source[1], builder)
                operands.append(read.get(source, source[0].slot) if source else made[slot - repeat.start])
            first = builder.add(step.signature, tuple(operands))
            made.update(zip(itertools.count(offset), range(first, builder.slot_count)))
        return builder, made


def _runs(items: Sequence[Any]) -> list[list[Any]]:
    """Cut a list into runs of plain slots, and runs of evenly spaced entries of one stack."""
    runs: list[list[Any]] = []
    for item in items:
        run = runs[-1] if runs else []
        if not run or type(item) is not type(run[0]):
            continues = False
        elif type(item) is _Entry:
            continues = item.stack == run[0].stack and (
                len(run) < 2 or item.trip - run[-1].trip == run[1].trip - run[0].trip
            )
        else:
            continues = True
        run.append(item) if continues else runs.append([item])
    return runs
