"""An op together with its attributes and operand types. Validation and inference run once for each."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from autotape._src.base import Interner, untrack, warn
from autotape._src.ir.devices import Device, Priority, default_device, device_for, driver_of, is_host, priority_of
from autotape._src.ir.numerics import STANDARD, Numerics, heeds_precision, is_product
from autotape._src.ir.placed_ops import Placed, Regrouping, transfer
from autotape._src.ir.types import ArrayType, array_type
from tape_ops.arrays import values
from tape_ops.arrays.indexing import gather
from tape_ops.kit import dtypes
from tape_ops.kit.derivatives import Elementwise, Need, Rules, Selection
from tape_ops.kit.dtypes import DType, Kind
from tape_ops.kit.errors import AutotapeError, LikelyMistakeWarning, ScalarOverflowError
from tape_ops.kit.op import Op

# A Python scalar is typed by its class.
OperandType: TypeAlias = ArrayType | type
Attrs: TypeAlias = tuple[tuple[str, Any], ...]

_LARGEST_FLOAT = int(np.finfo(np.float64).max)


_serials = itertools.count(1)


class Signature:
    """All that is known of a step apart from its data. Get one from `signature_of`: they are compared by identity."""

    def __init__(
        self,
        op: Op,
        attrs: dict[str, Any],
        operands: Sequence[OperandType],
        casts: Sequence[DType],
        results: Sequence[ArrayType],
        device: Device,
        numerics: Numerics = STANDARD,
    ) -> None:
        self.op = op
        self.attrs = attrs
        self.key = (op, tuple(attrs.items()), *operands)  # what it was asked for with
        self.device = device
        self.numerics = numerics  # its rules run under these, and its kernel at their precision
        self.heeds_precision = heeds_precision(op, attrs)
        self.serial = next(_serials)  # what it adds to the hash of a program
        self.casts = casts  # the dtype in which the kernel gets each operand
        self.operands = [
            array_type((), dtype, device) if isinstance(operand, type) else operand
            for operand, dtype in zip(operands, casts)
        ]
        self.results = list(results)
        self.result = results[0]
        self.result_count = len(results)
        self.multiple_results = op.multiple_results
        self.passes_through = op.passes_through
        self.body: Any = attrs["program"] if _is_inlined(op) else None
        self.nbytes = sum([each.nbytes for each in (*self.operands, *results)])
        self.differentiable = op.derivative is not None and any([dtypes.is_inexact(each.dtype) for each in results])
        # By what is wanted of the cotangents of its operands, what its reverse rule wants of those of its results.
        self.needs = [int(op.derivative.need(each)) for each in Need] if op.derivative is not None else []
        # For `masking`: the `Selection` that it makes, and the least that its reverse rule carries.
        shapes = [each.shape for each in self.operands]
        carried = None if op.derivative is None else op.derivative.least_carried(*shapes, **attrs)
        self.selects = 0 if op.selects is None else int(op.selects(*shapes, **attrs))
        self.carries = len(Selection) if carried is None else int(carried)
        self.is_elementwise = isinstance(op.derivative, Elementwise)
        self.mixes = isinstance(op.derivative, Rules) and op.derivative.carries is not None
        self.gives_part = op.gives_part
        self.is_stateful = op.stateful
        # An attribute that is a program knows this of its steps.
        self.calls_python = op.calls_python or any(
            [getattr(each, "calls_python", 0) is True for each in attrs.values()]
        )
        self.has_python_rule = False  # see `python_rules`
        self.scalar_ranges = [
            (position, *_range_of(dtype))
            for position, (operand, dtype) in enumerate(zip(operands, casts))
            if operand is int or (operand is float and dtypes.kind(dtype) is Kind.INTEGER)
        ]
        devices = {device, *[each.device for each in (*self.operands, *results)]}
        is_local = len(devices) == 1 and priority_of(device) is Priority.LOCAL and type(op) is not Regrouping
        # The one local device that the step involves, if that is all. Any other step is cut out as a stage.
        self.home = device if is_local else None
        self.is_on_default = self.home is default_device()
        self.is_kept = op.stateful or (not is_local and any([driver_of(each).keeps_steps for each in devices]))
        self.kernel: Any = None  # the evaluator's, bound on first use
        # Shapes that keep changing make signatures by the thousand, and what survives brings on full collections.
        for part in (self.needs, self.scalar_ranges, *([self.operands, self.results] if self.is_on_default else [])):
            untrack(part)

    def check_scalars(self, operands: Sequence[Any]) -> None:
        for position, low, high in self.scalar_ranges:
            if not low <= operands[position] <= high:
                raise ScalarOverflowError(
                    f"{self.op.name}: {operands[position]} does not fit {self.casts[position]}. Use a wider dtype."
                )

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(map(repr, self.operands))})"


def _is_inlined(op: Op) -> bool:
    return op.kernel is None and op.lowering is None and not op.passes_through


def _range_of(dtype: DType) -> tuple[int, int]:
    if dtypes.kind(dtype) is Kind.INTEGER:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -_LARGEST_FLOAT, _LARGEST_FLOAT


_TABLE_CAPACITY = 20_000
_SHORTLISTED = 2**13
unscoped_signatures = Interner(_TABLE_CAPACITY, _SHORTLISTED)
_unscoped_tables = {STANDARD: unscoped_signatures}


def signature_table(scope: Device | None, numerics: Numerics) -> Interner:
    tables = _unscoped_tables if scope is None else driver_of(scope).signatures
    return tables.get(numerics) or tables.setdefault(numerics, Interner(_TABLE_CAPACITY, _SHORTLISTED))


def signature_of(op: Op, attrs: Attrs, *operands: OperandType) -> Signature:
    """For an op to which no setting matters."""
    return unscoped_signatures.recent.get((op, attrs, *operands)) or signature_in(None, op, attrs, *operands)


def signature_in(
    scope: Device | None, op: Op, attrs: Attrs, *operands: OperandType, numerics: Numerics = STANDARD
) -> Signature:
    """`signature_of` for an op that is called in the scope of a device, and under this thread's `numerics`."""
    key, named = (op, attrs, *operands), dict(attrs)
    heeded = numerics if numerics == STANDARD else numerics.heeded_by(op, named)
    known = signature_table(scope, heeded)

    def infer() -> Signature:
        # A scope that changes nothing must not make the program a new one.
        if scope is not None:
            devices = {each.device for each in operands if isinstance(each, ArrayType)} or {default_device()}
            if devices == {scope}:
                return signature_in(None, op, attrs, *operands, numerics=heeded)
        return _infer(op, named, operands, scope, heeded)

    return known.recent.get(key) or known.intern(key, infer)


def _infer(
    op: Op, attrs: dict[str, Any], operands: Sequence[OperandType], scope: Device | None, numerics: Numerics
) -> Signature:
    try:
        shape = op.shape(*[() if isinstance(each, type) else each.shape for each in operands], **attrs)
        casts, dtype = op.dtype(*[each if isinstance(each, type) else each.promotes_as for each in operands], **attrs)
    except AutotapeError as error:
        raise type(error)(f"{op.name}: {error}") from None
    casts, dtype = numerics.recast(op, casts, dtype)
    device, homes = _placement(op, attrs, operands, scope)
    results = map(array_type, shape, dtype, homes) if op.multiple_results else map(array_type, [shape], [dtype], homes)
    return Signature(op, attrs, operands, casts, list(results), device, numerics.for_rules_of(op, attrs))


def _placement(
    op: Op, attrs: dict[str, Any], operands: Sequence[OperandType], scope: Device | None
) -> tuple[Device, Iterable[Device]]:
    """Where the op runs, and where each of its results lives."""
    devices = [each.device for each in operands if isinstance(each, ArrayType)]
    if isinstance(op, Placed):
        return op.devices(*devices, **attrs)
    if op.passes_through or op is values.barrier or op is values.together:
        return devices[0] if devices else scope or default_device(), devices or [scope or default_device()]
    if _is_inlined(op):
        # It is replaced by the steps of its program, which know their devices.
        homes = [each.device for each in attrs["program"].output_types]
        return max([*homes, *devices, default_device()], key=priority_of), homes
    device = device_for(op.name, scope, devices)
    if scope is None and is_host(device) and not is_host(default_device()) and _takes_weights(op, devices):
        warn(
            f"{op.name}: an operand is on {device}, so the op and what follows from it run there, and the other "
            f"operand is copied from {default_device()} each time. Move the first with to_device, or choose the CPU "
            "with at.device.",
            LikelyMistakeWarning,
        )
    return device, itertools.repeat(device)


def _takes_weights(op: Op, devices: list[Device]) -> bool:
    """Whether this looks like a layer whose weights are on the default device."""
    return default_device() in (devices[:1] if op is gather else devices if is_product(op) else ())


def rehomed(signature: Signature, device: Device) -> Signature:
    """The same op, once its operands have been brought to `device`."""
    if signature.device is device and all(
        [each.device is device for each in (*signature.operands, *signature.results)]
    ):
        return signature
    operands = [each.on(device) for each in signature.operands]
    if signature.op is transfer:
        return signature_in(device, values.identity, (), *operands)
    # Not inferred afresh: an operand that was a Python scalar would now take part in promotion.
    results = [each.on(device) for each in signature.results]
    return signature_table(device, STANDARD).intern(
        signature,
        lambda: Signature(
            signature.op, signature.attrs, operands, signature.casts, results, device, signature.numerics
        ),
    )
