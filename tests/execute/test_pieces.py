"""Long programs are compiled in pieces. These tests count; they never time."""

import logging

import numpy as np
import pytest
from scipy import special

import autotape as at
from autotape._src.execute.compiling import costs
from tape_ops.kit.op import registry
from tests.support import assert_close, counting

pytestmark = pytest.mark.usefixtures("cold", "quick_compiles")


def train(layers, steps, rows=512, seed=0):
    """Gives the losses, and how many steps of programs were compiled in each training step."""
    rng, optimizer = np.random.default_rng(seed), at.optimizers.Adam(1e-3)
    weights = [at.Variable(rng.normal(size=(256, 256)).astype(np.float32) / 16) for _ in range(layers)]
    x, losses, compiled = at.asarray(rng.normal(size=(rows, 256)).astype(np.float32)), [], []
    handler, log = logging.Handler(), logging.getLogger("autotape")
    handler.emit = lambda record: compiled[-1].append(record.args[0]) if record.args[0] > 1 else None
    level = log.level
    try:
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        for _ in range(steps):
            compiled.append([])
            with at.GradientTape() as tape:
                y = x
                for w in weights:
                    y = y + at.nn.silu(at.nn.rms_norm(y) @ w) / 4
                loss = at.mean(y * y)
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            losses.append(float(loss))
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return losses, compiled


def test_equal_layers_share_executables():
    with at.execution("interpreted"):
        expected, _ = train(128, 1, rows=8)
    with at.execution("compiled"):
        losses, (sizes,) = train(128, 1, rows=8)
    assert_close(losses, expected, rtol=1e-4)
    assert max(sizes) < 200 and sum(sizes) < 128 * 24 / 3


def test_pieces_are_promoted_a_few_at_a_time_and_alike_on_every_run(monkeypatch):
    monkeypatch.setattr(costs, "_SAVED_ON_A_BYTE", 1e-2)
    losses, compiled = train(16, 6, rows=128)
    assert sum(map(bool, compiled)) >= 3 and max(map(sum, compiled)) < 250
    at.clear_caches()
    assert train(16, 6, rows=128) == (losses, compiled)
    with at.execution("interpreted"):
        assert_close(losses, train(16, 6, rows=128)[0], rtol=1e-4)


def test_products_alone_are_not_worth_compiling():
    w = at.asarray(np.eye(384, dtype=np.float32))
    with counting() as growth:
        for _ in range(40):
            (w @ w @ w).numpy()
    assert growth.compilations == 0


def test_the_update_is_compiled_while_the_rest_of_the_step_changes(monkeypatch):
    monkeypatch.setattr(costs, "_SAVED_ON_A_BYTE", 2e-3)
    weights, optimizer = [at.Variable(np.zeros((512, 512), np.float32)) for _ in range(6)], at.optimizers.Adam(0.5)
    with counting() as growth:
        for length in range(1, 13):
            with at.GradientTape() as tape:
                loss = sum(at.sum(at.ones((length, 512)) @ w) for w in weights) / length
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            float(loss)
    assert growth.compilations == 1 and growth.compiled_runs >= 5
    assert_close(weights[5][0, 0], -6, rtol=1e-5)


def test_many_small_variables_cause_no_stall():
    variables, optimizer = [at.Variable(np.ones(4, np.float32)) for _ in range(100)], at.optimizers.Adam()
    with counting() as growth:
        for _ in range(205):
            with at.GradientTape() as tape:
                loss = sum(at.sum(v * v) for v in variables)
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
            float(loss)
    assert growth.compilations == 0


@pytest.mark.parametrize("dtype", [at.float32, at.bfloat16])
def test_one_chunk_kernel_serves_every_shape(dtype, monkeypatch, rng):
    monkeypatch.setattr(costs, "COMPILING_A_PROGRAM", 0)
    before = at.stats()
    for index, shape in enumerate([(300, 200), (2**17,), (3, 1001, 301)]):
        x = at.asarray(rng.normal(size=shape), dtype).T
        with at.execution("interpreted"):
            result = at.nn.gelu(x).numpy().astype(np.float64)
        exact = x.numpy().astype(np.float64)
        assert_close(result, exact * special.ndtr(exact), rtol=float(at.finfo(dtype).eps) * 8, atol=1e-7)
        assert (at.stats().compile_seconds > before.compile_seconds) == (index == 0)
        before = at.stats()


@pytest.mark.parametrize("dtype", [at.float16, at.bfloat16])
@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
def test_a_vector_times_half_weights_in_any_layout(dtype, mode, monkeypatch, rng):
    monkeypatch.setattr(costs, "COMPILING_A_PROGRAM", 0)
    weights = at.asarray(rng.normal(size=(700, 512)).astype(dtype))
    products = [
        lambda w, x: x[None, None] @ w.T,
        lambda w, x: w @ x,
        lambda w, x: w @ x[:, None],
        lambda w, x: w[:, 0] @ w,
        lambda w, x: w[:3] @ w.T,
    ]
    before, x = at.stats(), at.asarray(rng.normal(size=512).astype(dtype))
    exact = [each.numpy().astype(np.float64) for each in (weights, x)]
    for product in products * 2:  # meanwhile the weights move to aligned memory
        with at.execution(mode):
            result = product(weights, x).numpy()
        assert result.dtype == dtype
        assert_close(result.astype(np.float64), product(*exact), rtol=float(at.finfo(dtype).eps), atol=1e-3)
    assert at.stats().compile_seconds > before.compile_seconds


def test_the_cost_tables_name_only_ops_that_exist():
    """A renamed op would get the default cost in silence."""
    tables = [each for name, each in vars(costs).items() if name.isupper() and isinstance(each, dict | frozenset)]
    names = {key for table in tables for key in table if isinstance(key, str)}
    assert len(names) > 50
    assert names <= registry.keys()
