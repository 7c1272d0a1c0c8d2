"""Adding ops to a program by their names and operands, for passes that write steps of their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape._src.ir.devices import Device
from autotape._src.ir.program import Builder, Program
from autotape._src.ir.signatures import Signature, signature_in
from autotape._src.ir.types import ArrayType
from tape_ops.kit.op import Op


class TypedSlot(NamedTuple):
    slot: int
    type: ArrayType


def program_of_step(signature: Signature) -> Program:
    builder = Builder(len(signature.operands))
    builder.add(signature, tuple([~index for index in range(len(signature.operands))]))
    return builder.finish(range(signature.result_count))


def add_op(builder: Builder, device: Device, op: Op, operands: Sequence[TypedSlot], attrs: dict[str, Any]) -> TypedSlot:
    """Gives the first result."""
    signature = signature_in(device, op, tuple(attrs.items()), *[each.type for each in operands])
    return TypedSlot(builder.add(signature, tuple([each.slot for each in operands])), signature.result)
