"""Running a program on buffers: step by step with kernels, or as one XLA executable."""

from autotape._src.execute import memory, notices
from autotape._src.execute.buffers import ALIGNMENT, Buffer, aligned_copy, failed, require_xla
from autotape._src.execute.casts import pack
from autotape._src.execute.compiling.costs import is_rolled, multiplications
from autotape._src.execute.counters import counters
from autotape._src.execute.evaluator import LARGE_WRITE_BYTES, Kernels, is_large_write
from autotape._src.execute.failures import WAITING, Failure, report_once, unreported
from autotape._src.execute.flushes import start, start_on
from autotape._src.execute.foreign import ForeignBuffer, ForeignDriver, copy_to, failed_on, placement_for
from autotape._src.execute.parts.deferred import Deferred
from autotape._src.execute.plans import count_plans, forget_callers_of, start_failing
from autotape._src.execute.runs import Finished, Run
from autotape._src.execute.watching import watching
from autotape._src.execute.xla.executable import in_flight, single_step
from autotape._src.execute.xla.inputs import InputLayout
from autotape._src.execute.xla.loops import (
    NO_FAULT,
    can_fail,
    first_fault,
    loop,
    loop_parts,
    lower_body,
    reporting,
    suited_to,
)
from autotape._src.execute.xla.placement import Placement
from autotape._src.execute.xla.widths import is_wide

__all__ = [
    "ALIGNMENT",
    "LARGE_WRITE_BYTES",
    "NO_FAULT",
    "WAITING",
    "Buffer",
    "Deferred",
    "Failure",
    "Finished",
    "ForeignBuffer",
    "ForeignDriver",
    "InputLayout",
    "Kernels",
    "Placement",
    "Run",
    "aligned_copy",
    "can_fail",
    "copy_to",
    "count_plans",
    "counters",
    "failed",
    "failed_on",
    "first_fault",
    "forget_callers_of",
    "in_flight",
    "is_large_write",
    "is_rolled",
    "is_wide",
    "loop",
    "loop_parts",
    "lower_body",
    "memory",
    "multiplications",
    "notices",
    "pack",
    "placement_for",
    "report_once",
    "reporting",
    "require_xla",
    "single_step",
    "start",
    "start_failing",
    "start_on",
    "suited_to",
    "unreported",
    "watching",
]
