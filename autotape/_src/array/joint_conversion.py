"""Converting several arguments together, so that numbers and lists take their width from the tensors they meet."""

import itertools
from collections.abc import Sequence
from typing import Any

from autotape._src.record import Handle, Value, as_operands, asarray, leaves_of, local, wrap
from tape_ops.kit import dtypes
from tape_ops.kit.errors import DTypeError


def as_handles(given: Sequence[Any], op: str) -> list[Handle]:
    """One at a time, 0.1 would be rounded to float32 on its way to meeting a float64 tensor."""
    if all(map(isinstance, given, itertools.repeat(Handle))):
        return list(given)
    operands = as_operands(local.state, op, tuple(asarray(each) if _holds_tensors(each) else each for each in given))
    try:
        dtype = dtypes.promote(*[each.type.promotes_as if type(each) is Value else type(each) for each in operands])
    except DTypeError as error:
        raise DTypeError(f"{op}: {error}") from None
    return [wrap(each) if type(each) is Value else asarray(each, dtype) for each in operands]


def _holds_tensors(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(isinstance(leaf, Handle) for leaf in leaves_of(given))
