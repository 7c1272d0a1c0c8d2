"""Tapes, accumulators, custom rules, and the transforms built on them."""

from autotape._src.autodiff.arguments import as_vector_for
from autotape._src.autodiff.custom.rules import Rule, Site, applied
from autotape._src.autodiff.forward.tangents import Tangents, push
from autotape._src.autodiff.linearize import (
    Function,
    on_values,
    or_zeros,
    pull_back,
    pull_masked,
    push_forward,
    zeros_of,
)
from autotape._src.autodiff.recording import Recording, recorded, recorded_call
from autotape._src.autodiff.reverse.jacobians import mapped
from autotape._src.autodiff.rules import Vector, as_vector, dense_or_none
from autotape._src.autodiff.transforms import Primals, TensorNest, grad, positions_of, with_others

__all__ = [
    "Function",
    "Primals",
    "Recording",
    "Rule",
    "Site",
    "Tangents",
    "TensorNest",
    "Vector",
    "applied",
    "as_vector",
    "as_vector_for",
    "dense_or_none",
    "grad",
    "mapped",
    "on_values",
    "or_zeros",
    "positions_of",
    "pull_back",
    "pull_masked",
    "push",
    "push_forward",
    "recorded",
    "recorded_call",
    "with_others",
    "zeros_of",
]
