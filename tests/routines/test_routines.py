import itertools
import warnings

import numpy as np
import pytest

import autotape as at
from autotape._src.base import nests
from tests.support import assert_close, assert_derivative, f64
from tests.tape_ops import op_checks
from tests.tape_ops.cases.record import Case, Floating, free, positive, within

RNG = np.random.default_rng(0)
CUBE, PLACES = RNG.normal(size=(3, 4, 5)), np.cumsum(RNG.uniform(0.5, 1, 5))
ROW, WAVE = CUBE[0, 0], CUBE[0, 1] + 1j * CUBE[0, 2]
GAPS = np.array([[1, np.nan, 3], [np.nan] * 3, [np.inf, 2, np.nan], [np.nan, 4, np.nan]])
KNOTS, ODD_POINTS = np.array([0.0, 0, 1, 1, 2, 2]), np.array([-np.inf, -1, 0, 0.5, 1, 1.7, 2, 3, np.inf, np.nan])

CALLS = {
    "interp": lambda xp: [
        xp.interp(ODD_POINTS, KNOTS, np.arange(6.0) ** 2),
        xp.interp(ODD_POINTS, KNOTS[::2], np.array([1, np.inf, 2]), -5, 7),
        xp.interp(ROW, [0.1], [0.3]),
        xp.interp(2.1, PLACES, WAVE),
        xp.interp(9 * CUBE, ROW, PLACES, period=-2.5),
        xp.interp([1, 2], [0, 3], ROW[:2]),
    ],
    "quantile": lambda xp: [
        *[
            xp.quantile(CUBE, [[0, 0.125, 0.3], [0.375, 0.5, 1]], axis, method=method, keepdims=axis != 2)
            for axis, method in itertools.product(
                [None, 2, (2, 0)], ["linear", "lower", "higher", "midpoint", "nearest"]
            )
        ],
        xp.percentile(CUBE, 70, -2),
        xp.quantile(ROW[:1], 0.4),
        xp.quantile(CUBE[:0], 0.4, 1),
        xp.quantile(GAPS[:, :2], 0, 1)[:2],
        xp.median(CUBE, (0, 1), keepdims=True),
    ],
    "average": lambda xp: [xp.average(CUBE, (2, 0), CUBE[:, 0].T ** 2), xp.average(ROW, weights=[1, 2, 3, 4, 5])],
    "trapezoid": lambda xp: [
        xp.trapezoid(CUBE, dx=0.1, axis=0),
        xp.trapezoid(CUBE, PLACES[:4], axis=1),
        xp.trapezoid(CUBE, CUBE[0] ** 2),
        xp.trapezoid(WAVE, WAVE),
        xp.trapezoid(ROW[:1]),
        xp.trapezoid(ROW[:0], ROW[:0]),
    ],
    "gradient": lambda xp: [
        *xp.gradient(CUBE, 0.1, PLACES[:4], PLACES, edge_order=2),
        *xp.gradient(CUBE, 0.3, axis=(-1, 0)),
        xp.gradient(WAVE[:2], PLACES[:2]),
        xp.gradient(GAPS[0]),
    ],
    "convolve": lambda xp: [
        function(ROW[:first], WAVE[:second], mode)
        for function in (xp.convolve, xp.correlate)
        for first, second in [(5, 2), (4, 4), (2, 5), (3, 4), (1, 3)]
        for mode in ("full", "same", "valid")
    ],
    "polyval": lambda xp: [
        xp.polyval([0.1, 2, 3], CUBE),
        xp.polyval(CUBE, ROW),
        xp.polyval([], ROW),
        xp.polyval([2], ROW),
        xp.polyval([1, 2, 3], np.arange(3)),
    ],
    "cov": lambda xp: [
        xp.cov(ROW),
        xp.cov(CUBE[0], WAVE, bias=True),
        xp.cov(CUBE[0], CUBE[1], rowvar=False, ddof=2, fweights=[1, 2, 0, 3], aweights=PLACES[:4]),
        xp.cov(CUBE[0, :, :1]),
        xp.corrcoef(CUBE[0], WAVE),
    ],
    "missing values": lambda xp: [
        *[getattr(xp, f"nan{name}")(GAPS, 1, keepdims=True) for name in ("sum", "mean", "var", "std", "max", "min")],
        xp.nanvar(GAPS, 1, ddof=1),
        xp.nanstd(WAVE),
        xp.nansum(np.arange(3)),
        xp.nan_to_num(GAPS),
    ],
}


@pytest.mark.parametrize("name", CALLS)
def test_values_are_numpys(name):
    with warnings.catch_warnings(action="ignore"):
        expected = CALLS[name](np)
    for result, wanted in zip(nests.leaves(CALLS[name](at)), expected, strict=True):
        assert result.dtype == wanted.dtype
        assert_close(result, wanted, 1e-12, 1e-14)


ASCENDING = Floating((3,), -0.2, 0.2, lambda x: x + np.array([-1, 0, 1]))
# These are made of ops that have cases of their own, so they are spared the compiler.
DIFFERENTIATED = {
    "interp": (at.interp, free(2, 3), ASCENDING, free(3)),
    "quantile": (at.quantile, free(2, 4), within(0.1, 0.9, 2), 1),
    "trapezoid": (at.trapezoid, free(2, 3), ASCENDING),
    "gradient": (lambda y, x: at.gradient(y, x, axis=1, edge_order=2), free(2, 3), ASCENDING),
    "convolve": (at.convolve, free(3), free(2)),
    "polyval": (at.polyval, free(3), free(2)),
    "cov": (lambda x, weights: at.cov(x, aweights=weights), free(2, 4), positive(4)),
    "nanstd": (lambda x: at.nanstd(x + GAPS[0]), free(2, 3)),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_both_modes_at_second_order_and_in_batches(name):
    function, *arguments = DIFFERENTIATED[name]
    sample = op_checks.Sample(Case(name, function, None, (arguments,)), 0)
    first = op_checks.first_order(sample, range(len(sample.point)))
    for expected, compute in (*first, *op_checks.second_order(sample), *op_checks.batched(sample)):
        for result, wanted in zip(compute(), expected, strict=True):
            assert_close(result, wanted, 1e-7, 1e-8)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: at.interp(x, KNOTS, KNOTS**2), ODD_POINTS[:-1], [0, 0, 1, 1, 3, 3, 0, 0, 0]),
        (lambda x: at.interp(x, [0, 1, 2], [0, 1, 4]), [0, 1, 2], [1, 3, 3]),
        (lambda values: at.interp([0, 2], [0, 1, 2], values), [1, np.inf, 2], [1, 0, 1]),
        (lambda q: at.quantile([4.0, 0, 1], q), [0, 0.5, 1], [2, 6, 6]),
        (lambda x: at.quantile(x, [0.25, 0.5]), [1, np.inf, 2], [0.5, 0, 1.5]),
        (lambda x: at.quantile(at.sqrt(x), 1), [0, 4], [0, 0.25]),
        (lambda x: at.nansum(at.log(x)), [-1, 2], [0, 0.5]),
        (lambda x: at.nansum(at.nanmean(x * x, 1)), [[np.nan, 3, 1], [np.nan] * 3], [[0, 3, 1], [0, 0, 0]]),
        (at.nanstd, [0.1, 0.1, 0.1, np.nan], [0, 0, 0, 0]),
        (lambda x: at.nan_to_num(at.log(x), neginf=0), [-1, 0, 2], [0, 0, 0.5]),
        (at.cbrt, [-8, 0, np.inf], [1 / 12, np.inf, 0]),
        (at.rsqrt, [0, np.inf], [-np.inf, 0]),
    ],
)
def test_slopes_at_singular_points(f, x, expected):
    point = f64(x)
    assert_close(at.grad(lambda x: f(x).sum())(point), expected)
    assert_close(at.jvp(f, (point,), (at.ones_like(point),))[1].sum(), np.sum(expected))


@pytest.mark.parametrize(("order", "expected"), list(enumerate([4, 3, 4, 6, 0])))
def test_a_polynomial_has_every_derivative_at_zero(order, expected):
    assert_derivative(lambda x: at.polyval([1, 2, 3, 4], x), f64(0.0), expected, order)


def test_a_tensor_that_is_no_share_gives_nan():
    assert_close(at.quantile([1.0, 2], at.asarray([-0.1, 0.5, 1.1, np.nan])), [np.nan, 1.5, np.nan, np.nan])


def test_a_traced_share_keeps_its_precision():
    assert_close(at.function(at.quantile)(ROW, 0.3), np.quantile(ROW, 0.3), 1e-14)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_integers_slide_exactly(name, mode):
    large, small, flags = np.array([2**55 + 1, -3, 7, 0, 2]), np.array([3, -1], np.int8), np.array([True, False, True])
    for a, v in [(large, small), (small, large), (large, large[1:]), (small, small), (flags, flags[:2])]:
        actual, expected = getattr(at, name)(a, v, mode), getattr(np, name)(a, v, mode)
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


def test_numpy_keeps_the_integers_that_autotape_would_round():
    large = at.asarray([2**40 + 1, 3])
    assert np.convolve(large, [1]).tolist() == large.tolist()
    assert np.quantile(large, 1, method="higher") == 2**40 + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: at.interp(ROW, PLACES, CUBE[0]), "two vectors of one length"),
        (lambda: at.interp(WAVE, PLACES, ROW), "only fp may be complex"),
        (lambda: at.interp(ROW, PLACES, ROW, period=0), "period is 0"),
        (lambda: at.quantile(ROW, 50), "q is 50. Give numbers from 0 to 1"),
        (lambda: at.quantile(ROW, 0.5, method="hazen"), "no method 'hazen'"),
        (lambda: at.median(ROW[:0]), "median: shape .* has no entries"),
        (lambda: at.average(CUBE, weights=ROW), "name the axes"),
        (lambda: at.trapezoid(CUBE, ROW, axis=0), "a place for each sample"),
        (lambda: at.gradient(at.sin), "use at.grad"),
        (lambda: at.gradient(ROW[:2], edge_order=2), "at least 3 samples"),
        (lambda: at.gradient(CUBE, 1, 2), "2 spacings for 3 axes"),
        (lambda: at.convolve(CUBE, ROW), "two vectors"),
        (lambda: at.cov(CUBE), "Give vectors, or matrices"),
        (lambda: at.cov(ROW, aweights=-PLACES), "at least 0"),
        (lambda: at.diag(CUBE), "a vector or a matrix"),
    ],
)
def test_bad_arguments_raise(call, message):
    with pytest.raises(at.errors.AutotapeError, match=message):
        call()
