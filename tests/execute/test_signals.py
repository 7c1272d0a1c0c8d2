"""A signal can arrive anywhere. Its handler may read and save variables, and what it raises reaches the caller."""

import contextlib
import gc
import itertools
import signal
import sys

import jax
import numpy as np
import pytest

import autotape as at
from autotape._src.record import local
from tests.support import DONATED

pytestmark = [
    pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


class Preempted(Exception):
    pass


@contextlib.contextmanager
def handling(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class SignalAtCall:
    """Raises the signal at the n-th Python call of its block."""

    def __init__(self, countdown):
        self.countdown = countdown

    def __call__(self, frame, event, argument):
        self.countdown -= event == "call" and frame.f_code is not SignalAtCall.__exit__.__code__
        if self.countdown == 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGALRM)

    def __enter__(self):
        sys.setprofile(self)

    def __exit__(self, *exception):
        sys.setprofile(None)


def each_point():
    """A trigger for each Python call of a block in turn, until the block ends before its trigger."""
    for count in itertools.count(1):
        trigger = SignalAtCall(count)
        yield trigger
        if trigger.countdown > 0:
            assert count > 3
            return


def counting_step(w):
    """Adds 1 to each entry."""
    with at.GradientTape() as tape:
        loss = at.sum(w + 1)
    w.assign_add(tape.gradient(loss, w))
    return float(loss)


def only_entry(array):
    assert array.min() == array.max()
    return float(array[0])


def test_a_handler_may_save_a_variable_at_any_point(deferred):
    w, saved = at.Variable(np.zeros(DONATED)), []

    def handler(number, frame):
        at.save("memory://preempted", [w])
        saved.append(only_entry(at.load("memory://preempted")[0].numpy()))

    with handling(handler):
        for _ in range(3):
            counting_step(w)
        for before, trigger in enumerate(each_point(), 3):
            with trigger:
                counting_step(w)
            assert only_entry(w.numpy()) == before + 1
            assert trigger.countdown > 0 or saved.pop() in (before, before + 1)


@pytest.mark.parametrize("error", [Preempted, TimeoutError, MemoryError, IndexError])
def test_what_a_handler_raises_reaches_the_caller_as_itself(deferred, error, request):
    # Python drops whatever is raised in a callback of its collector, and jax has one.
    gc.disable()
    request.addfinalizer(gc.enable)

    def handler(number, frame):
        raise error("from the handler")

    def recorded():
        y = at.asarray(np.ones(2))
        for _ in range(5):
            y = at.sum(at.sort(y), keepdims=True)
        return y

    recorded().numpy()
    with handling(handler):
        for trigger in each_point():
            y, caught = recorded(), None
            try:
                with trigger:
                    y.numpy()
            except Exception as raised:
                caught = type(raised), str(raised)
            assert caught == (None if trigger.countdown > 0 else (error, "from the handler"))
            assert not jax.config.jax_enable_x64
            assert y.tolist() == [2]


@pytest.mark.parametrize("execution", ["auto", "compiled", "stepwise"])
def test_a_real_timer_that_reads_and_raises_destroys_nothing(execution, rng):
    w, seen, errors = at.Variable(np.zeros(DONATED)), [], []

    def handler(number, frame):
        seen.append(only_entry(w.numpy()))
        if len(seen) % 2:
            raise Preempted

    with at.execution(execution), handling(handler):
        for _ in range(300):
            before, count = only_entry(w.numpy()), len(seen)
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                while len(seen) == count:
                    counting_step(w)
                    before += 1
            except Exception as error:
                errors.append(type(error))
            assert only_entry(w.numpy()) in (before, before + 1)
    assert seen == sorted(seen)
    assert set(errors) == {Preempted}


def test_a_handler_that_reads_a_variable_changes_no_rule_that_is_being_staged():
    w, x = at.Variable(5.0), at.asarray([2.0, 3.0])
    with handling(lambda number, frame: w.numpy()):
        for trigger in each_point():
            at.clear_caches()
            with at.GradientTape() as tape:
                tape.watch(x)
                y = x * x
            with trigger:
                gradient = tape.gradient(y, x)
            assert gradient.tolist() == [4, 6]


def test_no_collection_starts_inside_a_call_of_jax():
    """A handler could run in it, and reading a tensor there corrupts the interpreter; see `uncollected`.

    jax makes an object for each frame as it notes a traceback, so a deep stack would set off dozens of collections.
    """
    x, collections = at.asarray(np.ones(4)), []

    def at_depth(depth, action):
        return at_depth(depth - 1, action) if depth else action()

    def count_collections(depth):
        y = x * 2
        gc.collect(0)
        before = len(collections)
        for action in (local.state.flush, y.numpy):
            at_depth(depth, action)
        return len(collections) - before

    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda phase, details: collections.append(phase))
    try:
        with at.execution("compiled"):
            count_collections(0)
            gc.set_threshold(10)
            counts = [count_collections(depth) for depth in (0, 300)]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert counts[1] <= counts[0] + 10


def test_ctrl_c_leaves_an_optimizer_step_whole_or_undone(deferred):
    variables, optimizer = [at.Variable(np.zeros(1)) for _ in range(2)], at.optimizers.Adam(1.0)
    pairs = [(at.asarray(np.ones(1)), variable) for variable in variables]
    optimizer.apply_gradients(pairs)
    state = [*variables, optimizer.state["step"], *[v for slots in optimizer.state["slots"] for v in slots.values()]]
    outcomes = set()
    with handling(signal.default_int_handler):
        for trigger in each_point():
            before = [each.item() for each in state]
            with contextlib.suppress(KeyboardInterrupt), trigger:
                optimizer.apply_gradients(pairs)
            outcomes.add(frozenset(each.item() == old for each, old in zip(state, before)))
    assert outcomes == {frozenset([True]), frozenset([False])}
