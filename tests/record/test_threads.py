import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotape as at
from tests.support import assert_close


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_four_threads_train_independently():
    def train(target):
        w = at.Variable(np.zeros(3))
        for _ in range(300):
            with at.GradientTape() as tape:
                loss = at.sum((w - target) ** 2)
            w.assign_sub(0.005 * tape.gradient(loss, w))
        return w

    with ThreadPoolExecutor(4) as pool:
        for target, w in enumerate(pool.map(train, range(4))):
            assert_close(w, np.full(3, target * (1 - 0.99**300)), rtol=1e-10)


def test_no_update_of_a_shared_variable_is_lost():
    counter = at.Variable(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [counter.assign_add(1) for _ in range(300)], range(4)))
    assert int(counter) == 1200


def test_another_thread_may_flush_at_any_moment():
    done = threading.Event()

    def keep_syncing():
        while not done.is_set():
            at.sync()

    thread = threading.Thread(target=keep_syncing)
    thread.start()
    try:
        x = at.asarray(0)
        for _ in range(3000):
            x = -(-x - 1)
    finally:
        done.set()
        thread.join()
    assert int(x) == 3000


def test_pending_work_outlives_its_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(at.ones(2) + 1))
    thread.start()
    thread.join()
    assert (results[0] * 2).tolist() == [4, 4]


def test_a_new_thread_never_inherits_the_state_of_one_that_ended():
    """The system gives it the same ident."""
    found = []

    def leave_a_setting_open():
        found.append(at.ones(1).dtype)
        found.append(block := at.default_dtype(at.float64))
        block.__enter__()

    for _ in range(5):
        thread = threading.Thread(target=leave_a_setting_open)
        thread.start()
        thread.join()
    assert found[::2] == [at.float32] * 5
