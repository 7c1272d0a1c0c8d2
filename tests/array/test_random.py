import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import autotape as at
from tests.support import MODES, assert_close, assert_derivative, counting, f64, run_script
from tests.tape_ops.cases.random import fractions, integers

COUNT = 20_000


def test_a_seed_gives_the_same_stream_in_every_mode():
    streams = []
    for mode in MODES:
        with at.execution(mode):
            at.random.seed(7)
            exact = [at.random.uniform(5), at.random.integers(-3, 9, 5, at.int8), at.random.permutation(9)]
            exact.append(at.random.categorical(np.zeros((4, 3))))
            rounded = at.random.normal(5)
        streams.append(([each.tolist() for each in exact], rounded))
    for exact, rounded in streams:
        assert exact == streams[0][0]
        assert exact[0] == fractions(7, 0, 5, digits=24).tolist()
        assert_close(rounded, streams[0][1], 1e-5, 1e-6)


@pytest.mark.parametrize("start", [0, 2**64 - 1500])
def test_small_draws_are_parts_of_one_large_draw(start):
    """The interpreter works out small ones a page at a time. The counter wraps around."""
    whole, in_parts = at.random.Generator(0), at.random.Generator(0)
    for generator in (whole, in_parts):
        generator.state.assign(np.array([2**63 + 5, start], np.uint64))
    sizes = [1, 0, 512, 511, 512, 513, 7, 512, 500, 3]
    with at.execution("interpreted"):
        parts = [in_parts.uniform((size,)) for size in sizes]
        assert at.concat(parts).tolist() == whole.uniform((sum(sizes),)).tolist()


def test_generators_are_independent_and_can_be_copied():
    first, second = at.random.Generator(1), at.random.Generator(2)
    twin = copy.deepcopy(first)
    draws = [each.normal(COUNT).numpy() for each in (first, first, second)]
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.03
    assert_close(twin.normal(COUNT), draws[0], 0)
    assert at.random.Generator().state.tolist() != at.random.Generator().state.tolist()


@pytest.mark.parametrize("dtype", [at.float16, at.float32, at.float64])
def test_continuous_distributions(dtype):
    generator = at.random.Generator(0)
    normal, uniform = generator.normal(COUNT, 1, 2, dtype), generator.uniform(COUNT, -1, 3, dtype)
    assert normal.dtype == uniform.dtype == dtype
    assert scipy.stats.kstest(f64(normal).numpy(), scipy.stats.norm(1, 2).cdf).pvalue > 0.01
    assert scipy.stats.kstest(f64(uniform).numpy(), scipy.stats.uniform(-1, 4).cdf).pvalue > 0.01


def test_complex_normals_have_unit_variance_and_independent_parts():
    z = at.random.Generator(0).normal(COUNT, dtype=at.complex64).numpy()
    assert_close(np.cov(z.real, z.imag), np.eye(2) / 2, 0, 0.02)


def test_rounding_never_reaches_the_open_end():
    generator = at.random.Generator(0)
    assert generator.uniform(COUNT, dtype=at.bfloat16).max() < 1
    assert generator.uniform(COUNT, 2.0**23, 2.0**23 + 2).max() < 2.0**23 + 2


def test_discrete_distributions():
    generator = at.random.Generator(0)
    orders = [tuple(generator.permutation(3).tolist()) for _ in range(600)]
    for draws, probabilities in [
        (generator.bernoulli(0.2, COUNT), [0.8, 0.2]),
        (generator.integers(-2, 1, COUNT) + 2, [1 / 3] * 3),
        (generator.integers(0, 3 * 2**62, COUNT, at.uint64) // 2**62, [1 / 3] * 3),
        (generator.categorical(np.log([0.1, 0.6, 0.3]), COUNT), [0.1, 0.6, 0.3]),
        (generator.categorical(at.asarray([1e9, 1e9, -np.inf]), COUNT), [0.5, 0.5]),
        (np.unique(orders, axis=0, return_inverse=True)[1].ravel(), [1 / 6] * 6),
    ]:
        counts = np.bincount(np.asarray(draws).astype(int))
        assert scipy.stats.chisquare(counts, counts.sum() * np.array(probabilities)).pvalue > 0.001


@pytest.mark.parametrize("span", [1, 7, 10**18 + 1, 2**64 - 1, 2**64])
def test_integers_are_exact_over_any_span(span):
    expected = integers(np.array([3, 0], np.uint64), span - 1)[0].tolist()
    assert at.random.Generator(3).integers(-(2**63), span - 2**63, 3).tolist() == [n - 2**63 for n in expected]


def test_derivatives_flow_to_parameters_and_through_a_shuffle():
    noise, order = at.random.Generator(0).normal(3, dtype=at.float64), at.random.Generator(0).permutation(3)
    assert_derivative(lambda s: at.sum(at.random.Generator(0).normal(3, s, s)), f64(2.0), 3 + at.sum(noise))
    assert_derivative(lambda s: at.sum(at.random.Generator(0).uniform(3, s, s + 1)), f64(2.0), 3.0)
    assert_derivative(lambda x: at.random.Generator(0).permutation(x)[0], f64([1, 2, 3]), np.eye(3)[int(order[0])])


def test_threads_never_share_a_draw():
    generator = at.random.Generator(0)
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda _: [generator.uniform(dtype=at.float64) for _ in range(50)], range(4)))
    assert sorted(float(each) for batch in batches for each in batch) == sorted(fractions(0, 0, 200))


def test_a_draw_under_vmap_can_be_shared_by_the_batch():
    noisy = at.vmap(lambda x: x + at.random.normal(), randomness="same")
    first, second = noisy(at.zeros(3)).tolist(), noisy(at.zeros(3)).tolist()
    assert len(set(first)) == 1 and first != second


def test_traced_functions_and_scans_continue_the_stream():
    generator = at.random.Generator(0)
    traced = at.function(lambda: generator.uniform(2, dtype=at.float64))
    draws = [traced(), traced(), at.scan(lambda carry, _: (carry, traced()), 0.0, None, length=2)[1].flatten()]
    assert at.concat([*draws, traced()]).tolist() == fractions(0, 0, 10).tolist()


def test_importing_starts_no_backend():
    run_script("import autotape", env={**os.environ, "JAX_PLATFORMS": "missing"})


def test_dropout_scales_what_it_keeps():
    at.random.seed(0)
    y = at.nn.dropout(at.ones(COUNT), 0.75).numpy()
    assert set(y) == {0, 4} and abs(y.mean() - 1) < 0.05
    x = at.asarray([1.0, np.inf], at.bfloat16)
    assert at.nn.dropout(x, 0).dtype == at.bfloat16
    assert at.nn.dropout(x, 0).tolist() == at.nn.dropout(x, 0.9, training=False).tolist() == x.tolist()
    assert at.nn.dropout(x, 1).tolist() == at.nn.dropout(x, at.asarray(1.0)).tolist() == [0, 0]
    rows = at.nn.dropout(at.ones((50, 4)), 0.5, noise_shape=(50, 1))
    assert set(rows.sum(1).tolist()) == {0, 8}


@pytest.mark.parametrize("order", [1, 2])
def test_recomputing_replays_the_dropout_mask(order):
    weights = np.arange(1.0, 17.0)
    generator = at.random.Generator(0)
    scale = float(at.sum(at.nn.dropout(weights, 0.5, generator=generator)))
    block = at.recompute_grad(lambda x: at.nn.dropout(weights * x**3, 0.5, generator=generator))

    def f(x):
        generator.seed(0)
        return at.sum(block(x))

    assert_derivative(f, f64(1.5), scale * [3 * 1.5**2, 6 * 1.5][order - 1], order)
    assert generator.state.tolist() == [0, 16]


def test_dropout_compiles_once_whatever_the_rate_or_seed(cold):
    w, masks = at.Variable(at.ones(64)), set()
    at.random.seed(0)
    with at.execution("compiled"), counting() as grown:
        for step in range(4):
            at.random.seed(step)
            with at.GradientTape() as tape:
                y = at.nn.dropout(at.recompute_grad(at.nn.dropout)(w, 0.25), 0.1 * step)
            gradient = tape.gradient(y, w)
            assert_close(gradient, y)
            masks.add(tuple(y.numpy() > 0))
    assert grown.compilations == 1 and len(masks) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: at.random.seed(-1), "seed: the seed is -1"),
        (lambda: at.random.Generator(0.5), "must be an integer"),
        (lambda: at.random.normal(3, dtype=at.int32), "normal: .* do not fit int32"),
        (lambda: at.random.normal(3, stddev=-1), "stddev is -1"),
        (lambda: at.random.normal((), at.zeros(3)), "does not broadcast"),
        (lambda: at.random.uniform(3, 2, 1), "the lesser first"),
        (lambda: at.random.bernoulli(1.5), "p is 1.5"),
        (lambda: at.random.integers(3, 3), "low < high"),
        (lambda: at.random.integers(300, dtype=at.uint8), "within that dtype"),
        (lambda: at.random.categorical(at.zeros((2, 3)), 5), "does not broadcast"),
        (lambda: at.random.permutation(-1), "negative size"),
        (lambda: at.nn.dropout(at.ones(3), 1.5), "the rate is 1.5"),
        (lambda: at.nn.dropout(at.ones(3), 0.5, noise_shape=2), "dropout: .* does not broadcast"),
    ],
)
def test_bad_arguments_raise_and_draw_nothing(call, message):
    before = at.random.default_generator().state.tolist()
    with pytest.raises(at.errors.AutotapeError, match=message):
        call()
    assert at.random.default_generator().state.tolist() == before
