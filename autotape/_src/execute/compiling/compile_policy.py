"""When a program is worth compiling. Judged from counts and sizes, never a clock, so that runs are reproducible."""

import math
from collections import Counter

from autotape._src.base import WeightedCache
from autotape._src.execute.compiling import costs
from autotape._src.execute.evaluator import Listing
from autotape._src.ir import Program, Step, inline_calls, is_host
from tape_ops.arrays.values import assign

# In microseconds, as in `costs`.
_CALLING_XLA = 30.0
_PASSING_AN_ARRAY = 1.5
_RUNNING_A_STAGE = 50.0
_PARTING_A_STEP = 15.0
_ROLLING_A_STEP = 25.0
_COPYING_A_BYTE = 2e-4
# Until its loops have been rolled, a long program is assumed to shrink to this.
_COMPILE_IF_ROLLED = 300_000.0
# Pieces cost a call each, which a program of small steps would notice. So that stays whole for longer.
_LONGEST_WHOLE_COMPILE = 1_000_000.0
_LONGEST_WHOLE_COMPILE_IF_SMALL = 2_500_000.0
# An accelerator is bound by its memory, and what passes between pieces added a sixth to a third to its traffic.
_LONGEST_WHOLE_COMPILE_OFF_THE_HOST = 20_000_000.0
_SMALL_STEP_BYTES = 32 * 2**10
# What one flush may spend on compiling its pieces.
_ALLOWANCE = 900_000.0
_MANY_WEIGHTS_BYTES = 16 * 2**20
_THREADED_PRODUCT = 2**19  # multiplications
# Pieces that go over together may cost so many times what they would have saved by then.
_MOST_ADVANCE = 4

# A training step is to be compiled by its 200th repeat. It runs a few times before it has a plan; see `RepeatFilter`.
_DEADLINE = 184
_LONGEST_COMPILE_AT_DEADLINE = 1_000_000.0
FEWEST_RUNS = 2
_LARGE_PROGRAM_BYTES = 32 * 2**20
_HUGE_PROGRAM_BYTES = 2**31

_MOST_SIGHTINGS = 4
_sighted = WeightedCache(capacity=100_000)


def runs_before_compiling(listing: Listing, rolled: Program | None, has_deadline: bool) -> float:
    """How often to interpret a program first: until compiling would have saved as much as it costs.

    `rolled` is what XLA would be given. Without it the answer is a lower bound.
    """
    saving, cost = _saving_of(listing), cost_of(listing.program if rolled is None else rolled)
    cost = min(cost, _COMPILE_IF_ROLLED) if rolled is None else cost
    # The first compiled run copies an array that the interpreter writes a few rows of, and later runs gain nothing.
    written = {step.signature.result for step in listing.writes}
    if written and _COPYING_A_BYTE * sum([each.nbytes for each in written]) > 10 * saving:
        return math.inf if saving <= 0 else max(_DEADLINE, 10 * cost / saving)
    rolling = _ROLLING_A_STEP * sum([costs.length_of(step.signature) for step in listing.steps if step is not None])
    runs = (cost + rolling) // saving if saving > 0 else math.inf
    return min(runs, _DEADLINE) if has_deadline and cost <= _LONGEST_COMPILE_AT_DEADLINE else runs


def runs_before_cutting(uses: Counter[Program]) -> float:
    """How often to interpret a long program whole, given how often each of its pieces occurs in it.

    It is cut when enough of its pieces are due to repay running it in stages.
    """
    savings = {piece: _saving_of(Listing(piece)) * count for piece, count in uses.items()}
    threaded = [piece for piece in uses if wakes_blas(piece)]
    soonest = sum(map(cost_of, threaded)) / _MOST_ADVANCE / max(1, sum([savings[piece] for piece in threaded]))
    unpaid = 2 * _RUNNING_A_STAGE * uses.total()
    for runs, saving in sorted([(cost_of(piece) / saving, saving) for piece, saving in savings.items() if saving > 0]):
        unpaid -= saving
        if unpaid <= 0:
            return max(runs, soonest) // 1
    return math.inf


def wakes_blas(piece: Program) -> bool:
    """BLAS's threads spin for milliseconds after a large product, and XLA's would wait for their cores.

    A step that goes to and fro is slower than either executor alone, so all pieces with such products go over together.
    """
    return any([costs.multiplications(step.signature) >= _THREADED_PRODUCT for step in piece.steps])


def goes_along(piece: Listing) -> bool:
    """Whether a piece is compiled as soon as its program is cut. XLA would copy the weights that NumPy updates."""
    assigned = [step.signature.result.nbytes for step in piece.program.steps if step.signature.op is assign]
    return wakes_blas(piece.program) or (sum(assigned) >= _MANY_WEIGHTS_BYTES and not piece.writes)


def _saving_of(listing: Listing) -> float:
    arrays = len(listing.program.outputs) + sum([bool(each and each.shape) for each in listing.input_types])
    saved = sum([costs.saving_of(step.signature) for step in listing.steps if step is not None])
    return saved - _CALLING_XLA - _PASSING_AN_ARRAY * arrays


def spares_kernels(listing: Listing) -> bool:
    """Whether to compile at first sight on an accelerator, where the kernel of each new signature is a compile too.

    A signature counts a few times, for the first steps of a training run differ. Programs that keep changing, but are
    made of the same steps, come to be interpreted.
    """
    flat = inline_calls(listing.program)
    new = {step.signature.serial for step in flat.steps if step.signature.kernel is None}
    new = {serial for serial in new if (_sighted.get(serial) or 0) < _MOST_SIGHTINGS}
    for serial in new:
        _sighted.put(serial, (_sighted.get(serial) or 0) + 1, 1)
    return len(new) > 1 and costs.COMPILING_A_PROGRAM * len(new) >= min(cost_of(flat), _COMPILE_IF_ROLLED)


def soonest_due(listing: Listing) -> float:
    """A program is not compiled for running once or twice, unless one run repeats its pieces often enough."""
    return 0 if listing.nbytes >= _HUGE_PROGRAM_BYTES else FEWEST_RUNS


def pays_to_part(changing: list[Step], repeating: list[Step]) -> bool:
    saving = sum([costs.saving_of(step.signature) for step in repeating])
    return saving > _PARTING_A_STEP * (len(changing) + len(repeating))


def is_large(listing: Listing) -> bool:
    return listing.nbytes >= _LARGE_PROGRAM_BYTES


def cost_of(program: Program) -> float:
    return costs.COMPILING_A_PROGRAM + sum([costs.compiling(step.signature) for step in program.steps])


def is_too_long(rolled: Program) -> bool:
    """Whether it would stall the program that compiles it whole."""
    if rolled.steps and not is_host(rolled.steps[0].signature.device):
        return cost_of(rolled) > _LONGEST_WHOLE_COMPILE_OFF_THE_HOST
    is_small = sum([step.signature.nbytes for step in rolled.steps]) < _SMALL_STEP_BYTES * len(rolled.steps)
    return cost_of(rolled) > (_LONGEST_WHOLE_COMPILE_IF_SMALL if is_small else _LONGEST_WHOLE_COMPILE)


class Allowance:
    """Spreads the compiles of a program's pieces over several of its runs."""

    def __init__(self) -> None:
        self._spent = 0.0

    def grants(self, program: Program) -> bool:
        cost = cost_of(program)
        if self._spent and self._spent + cost > _ALLOWANCE:
            return False
        self._spent += cost
        return True
