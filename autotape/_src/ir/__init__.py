"""Programs: types, devices, signatures and steps, with no data in them."""

from autotape._src.ir import device_names
from autotape._src.ir.calls import body_dtypes, body_shapes, call, call_of, selection_in_bodies
from autotape._src.ir.dataflow import (
    NEVER,
    Cones,
    downstream,
    is_live,
    last_uses,
    renumbered,
    steps_reached,
    upstream,
    writes_any,
)
from autotape._src.ir.device_names import cluster_devices, find, local_devices
from autotape._src.ir.devices import (
    Device,
    DeviceName,
    Driver,
    Priority,
    default_device,
    driver_of,
    is_host,
    is_parallel,
    local_device,
)
from autotape._src.ir.numerics import STANDARD, Numerics
from autotape._src.ir.passes.inlining import inline_calls
from autotape._src.ir.passes.repeats import Link, Repeat, by_slot, find_repeats
from autotape._src.ir.passes.simplify import (
    drop_dead_steps,
    lift_index_checks,
    merge_common_steps,
    without_mixed_barriers,
)
from autotape._src.ir.placed_ops import Regrouping, transfer
from autotape._src.ir.program import Body, Builder, Precedent, Program, Step, body_of, same_inputs
from autotape._src.ir.signatures import (
    Attrs,
    Signature,
    rehomed,
    signature_in,
    signature_of,
    signature_table,
    unscoped_signatures,
)
from autotape._src.ir.typed_slots import TypedSlot, add_op, program_of_step
from autotape._src.ir.types import ArrayType, array_type, batch_of, entry_of, scalar_type

__all__ = [
    "NEVER",
    "STANDARD",
    "ArrayType",
    "Attrs",
    "Body",
    "Builder",
    "Cones",
    "Device",
    "DeviceName",
    "Driver",
    "Link",
    "Numerics",
    "Precedent",
    "Priority",
    "Program",
    "Regrouping",
    "Repeat",
    "Signature",
    "Step",
    "TypedSlot",
    "add_op",
    "array_type",
    "batch_of",
    "body_dtypes",
    "body_of",
    "body_shapes",
    "by_slot",
    "call",
    "call_of",
    "cluster_devices",
    "default_device",
    "device_names",
    "downstream",
    "driver_of",
    "drop_dead_steps",
    "entry_of",
    "find",
    "find_repeats",
    "inline_calls",
    "is_host",
    "is_live",
    "is_parallel",
    "last_uses",
    "lift_index_checks",
    "local_device",
    "local_devices",
    "merge_common_steps",
    "program_of_step",
    "rehomed",
    "renumbered",
    "same_inputs",
    "scalar_type",
    "selection_in_bodies",
    "signature_in",
    "signature_of",
    "signature_table",
    "steps_reached",
    "transfer",
    "unscoped_signatures",
    "upstream",
    "without_mixed_barriers",
    "writes_any",
]
