"""All that is known of a value before it is computed."""

import itertools
import math

from autotape._src.base import Interner
from autotape._src.ir.devices import Device
from tape_ops.kit.dtypes import DType, OperandDType, is_inexact
from tape_ops.kit.terms import Shape

_serials = itertools.count(1)


class ArrayType:
    """A shape, a dtype and a device. Get one from `array_type`: equal types are the same object."""

    __slots__ = ("__weakref__", "device", "dtype", "is_inexact", "nbytes", "promotes_as", "serial", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType, device: Device) -> None:
        self.serial = next(_serials)  # what it adds to a digest
        self.shape = shape
        self.dtype = dtype
        self.promotes_as: OperandDType = dtype
        self.device = device
        self.is_inexact = is_inexact(dtype)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def on(self, device: Device) -> "ArrayType":
        return array_type(self.shape, self.dtype, device)

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


_types = Interner(capacity=10_000)


def array_type(shape: Shape, dtype: DType, device: Device) -> ArrayType:
    key = (shape, dtype, device)
    return _types.recent.get(key) or _types.intern(key, lambda: ArrayType(shape, dtype, device))


def scalar_type(exact: ArrayType) -> ArrayType:
    """The type of a 0-d value that stands for a Python float or complex number."""

    def make() -> ArrayType:
        twin = ArrayType(exact.shape, exact.dtype, exact.device)
        twin.promotes_as = complex if exact.dtype.kind == "c" else float
        return twin

    return _types.intern((exact, float), make)


def batch_of(single: ArrayType, size: int) -> ArrayType:
    return array_type((size, *single.shape), single.dtype, single.device)


def entry_of(batch: ArrayType) -> ArrayType:
    return array_type(batch.shape[1:], batch.dtype, batch.device)
