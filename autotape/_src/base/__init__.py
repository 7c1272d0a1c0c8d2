"""What every part needs and that knows nothing of tensors: dtypes, caches, nests, signals and forks."""

from autotape._src.base import flags, forks, location, nests
from autotape._src.base.bytecode import names_in
from autotape._src.base.caches import Cache, Interner, RepeatFilter, WeakMap, WeightedCache, clear_all
from autotape._src.base.collector import uncollected, untrack, untracked_reference
from autotape._src.base.dtypes import as_dtype, bfloat16, uint64
from autotape._src.base.forks import at_fork, free_if_abandoned, new_lock
from autotape._src.base.location import user_frame, user_location, warn
from autotape._src.base.nests import Tree
from autotape._src.base.numpy_warnings import without_warnings
from autotape._src.base.pytorch import is_torch_tensor, torch_as_numpy
from autotape._src.base.signals import ignoring, is_handler_running, reraise_from_handler, restoring

__all__ = [
    "Cache",
    "Interner",
    "RepeatFilter",
    "Tree",
    "WeakMap",
    "WeightedCache",
    "as_dtype",
    "at_fork",
    "bfloat16",
    "clear_all",
    "flags",
    "forks",
    "free_if_abandoned",
    "ignoring",
    "is_handler_running",
    "is_torch_tensor",
    "location",
    "names_in",
    "nests",
    "new_lock",
    "reraise_from_handler",
    "restoring",
    "torch_as_numpy",
    "uint64",
    "uncollected",
    "untrack",
    "untracked_reference",
    "user_frame",
    "user_location",
    "warn",
    "without_warnings",
]
