import ctypes
import gc
import struct
import types
import weakref

import numpy as np
import pytest
import scipy.linalg

import autotape as at
from tests.support import assert_close, assert_derivative, f64

RuleError = at.errors.RuleError


@at.custom_gradient
def negated_square(x, unused=None):
    return x * x, lambda g: -2 * x * g


@at.custom_jvp
def negated_square_forward(x, unused=None):
    return x * x, lambda t: -2 * x * t


def with_rule(rule, decorator=at.custom_gradient):
    @decorator
    def doubled(x):
        return 2 * x, rule

    return doubled


@pytest.mark.parametrize("f", [negated_square, negated_square_forward])
@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f(x=x),
        lambda f, x: f(x, "label"),
        lambda f, x: at.vmap(f)(x[None])[0],
        lambda f, x: at.recompute_grad(f)(x),
    ],
)
def test_one_rule_serves_both_modes_and_all_orders(mode, f, call):
    assert_derivative(lambda x: call(f, x), f64(3.0), -6.0)
    assert_derivative(lambda x: call(f, x), f64(3.0), -2.0, order=2)


def test_intermediates_and_outputs_that_a_rule_closes_over(mode):
    @at.custom_gradient
    def softplus(x):
        e = at.exp(x)
        return at.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    @at.custom_gradient
    def exp(x):
        y = at.stop_gradient(at.exp(x))
        return y, lambda g: g * y

    assert_derivative(softplus, f64(0.0), 0.25, order=2)
    assert_derivative(exp, f64(1.0), np.e, order=3)


def test_nests_several_outputs_and_none():
    @at.custom_gradient
    def f(pair, label, ids):
        return (pair["a"] * pair["b"], ids + 1, pair["a"]), lambda g, _, h: ({"b": None, "a": 10 * g + h}, None)

    pair = {"a": at.Variable(2.0), "b": at.Variable(3.0)}
    with at.GradientTape() as tape:
        product, ids, _ = f(pair, "label", at.asarray(1))
    gradients = tape.gradient(product, pair)
    assert (float(gradients["a"]), gradients["b"], int(ids)) == (10, None, 2)
    assert "returns None" in tape.explain(product, pair["b"])


def test_the_variables_protocol(mode):
    w = at.Variable(2.0)

    @at.custom_gradient
    def f(x):
        def backward(g, variables):
            assert variables[0] is w
            return g * w, [100 * g * x]

        return w * x * (w > 0), backward

    x = at.asarray(3.0)
    with at.ForwardAccumulator(w, 1.0) as accumulator, at.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    assert [*map(float, tape.gradient(y, [x, w])), float(accumulator.jvp(y))] == [2, 300, 300]


@pytest.mark.parametrize("decorator", [at.custom_gradient, at.custom_jvp])
@pytest.mark.parametrize("wrapper", [lambda f: f, at.vmap])
def test_what_is_closed_over_is_never_dropped(decorator, wrapper):
    def f(x, c):
        return at.sum(wrapper(decorator(lambda x: (x * c, lambda g: g * c)))(x))

    x, c = np.ones(2), f64(3.0)
    assert at.grad(f)(x, c).tolist() == [3, 3]
    for derivative in (at.grad(f, 1), lambda x, c: at.jvp(lambda c: f(x, c), (c,), (1.0,))):
        with pytest.raises(RuleError, match="closes over"):
            derivative(x, c)
    v = at.Variable(c)
    with at.GradientTape() as tape:
        y = f(at.asarray(x), v)
    with pytest.raises(RuleError, match="variables="):
        tape.gradient(y, v)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g: at.clip(g, -1e9, 1e9),
        lambda g: g + 1,
        lambda g: at.where(g > 0, g, 0),
        lambda g: g * g,
        lambda g: at.stop_gradient(g),
        lambda g: at.ones_like(g),
    ],
)
def test_a_rule_that_is_not_linear_serves_only_its_own_mode(rule):
    assert_close(at.grad(with_rule(rule))(1.0), rule(at.asarray(1.0)))
    with pytest.raises(RuleError, match=r"doubled .* is not linear in its cotangent"):
        at.jvp(with_rule(rule), (1.0,), (1.0,))
    with pytest.raises(RuleError, match="is not linear in its tangent"):
        at.grad(with_rule(rule, at.custom_jvp))(1.0)


def test_linear_rules_may_use_zeros():
    def rule(g):
        shifted = at.zeros_like(g)
        shifted[0] = g[1] / 2
        return shifted + at.concat([np.zeros(1), at.where(True, g[:1], 0)])

    assert at.jacobian(with_rule(rule), mode="forward")(np.ones(2)).tolist() == [[0, 1], [0.5, 0]]


def test_numpy_rules_serve_their_own_mode_at_first_order(mode):
    def numpy_sine(x):
        slope = np.cos(x.numpy())
        return np.sin(x.numpy()), lambda vector: vector.numpy() * slope

    backward, forward, x = at.custom_gradient(numpy_sine), at.custom_jvp(numpy_sine), np.array([0.5, 1.0])
    for f in (backward, forward):
        assert_close(at.jacobian(f)(x), np.diag(np.cos(x)))
    with pytest.raises(RuleError, match="only reverse mode"):
        at.jvp(backward, (x,), (x,))
    with pytest.raises(RuleError, match="only forward mode"):
        at.grad(forward)(x[0])
    with pytest.raises(RuleError, match="first order only"):
        at.grad(at.grad(backward))(x[0])
    with pytest.raises(RuleError, match="first order only"):
        at.jvp(lambda x: at.jvp(forward, (x,), (1.0,))[1], (x[0],), (1.0,))


def test_a_numpy_body_with_a_rule_in_ops_has_higher_derivatives():
    unit = np.float64(1)

    @at.custom_gradient
    def sine(x, rate=2.0):
        return np.sin(rate * x.numpy()), lambda g: g * rate * at.cos(unit * rate * x)

    @at.custom_jvp
    def exp(x):
        y = at.asarray(np.exp(x.numpy()))
        return y, lambda tangent: tangent * y

    @at.custom_gradient
    def cosine(x):
        value, slope = np.cos(x.numpy()), -at.sin(x)
        return value, lambda g: g * slope

    assert_derivative(sine, f64(1.0), -8 * np.cos(2), order=3)
    assert_derivative(exp, f64(1.0), np.e, order=2)
    assert_derivative(cosine, f64(1.0), -np.cos(1), order=2)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda slope, x: slope,
        lambda slope, x: float(slope),
        lambda slope, x: at.asarray(slope),
        lambda slope, x: 0 * x + float(slope),
        lambda slope, x: at.Variable(slope, trainable=False),
    ],
)
def test_a_rule_that_uses_results_from_numpy_raises_at_second_order(disguise):
    shared, latest, owner = {}, None, types.SimpleNamespace()

    def by_closure(x):
        slope = disguise(np.cos(x.numpy()), x)
        return np.sin(x.numpy()), lambda g: g * slope

    def by_default(x):
        return np.sin(x.numpy()), lambda g, slope=disguise(np.cos(x.numpy()), x): g * slope  # noqa: B008

    def by_dict(x):
        shared["slope"] = disguise(np.cos(x.numpy()), x)
        return np.sin(x.numpy()), lambda g: g * shared["slope"]

    def by_attribute(x):
        owner.slope = disguise(np.cos(x.numpy()), x)
        return np.sin(x.numpy()), lambda g: g * owner.slope

    def by_outer_name(x):
        nonlocal latest
        latest = disguise(np.cos(x.numpy()), x)
        return np.sin(x.numpy()), lambda g: g * latest

    for sine in map(at.custom_gradient, (by_closure, by_default, by_dict, by_attribute, by_outer_name)):
        assert_derivative(sine, f64(1.0), np.cos(1))
        with pytest.raises(RuleError, match="first order only"):
            at.grad(at.grad(sine))(f64(1.0))


@pytest.mark.parametrize(
    "write",
    [
        lambda array, x: np.cos(x, out=array),
        lambda array, x: np.copyto(array, np.cos(x)),
        lambda array, x: array.fill(np.cos(x)),
        lambda array, x: np.cos(x, array),
        lambda array, x: np.cos(*(x, array)),
        lambda array, x: (np.cos if x > 0 else np.sin)(x, array),
        lambda array, x: np.sum(np.cos(x)[None], 0, None, array),
        lambda array, x: np.cos(x)[None].sum(0, None, array),
        lambda array, x: np.add.at(array, (), np.cos(x) - array),
        lambda array, x: struct.pack_into("d", array, 0, np.cos(x)),
        lambda array, x: ctypes.memmove(array.ctypes.data, np.cos(x).tobytes(), 8),
        None,
    ],
)
def test_an_outer_array_counts_as_a_result_only_if_the_function_may_write_to_it(write):
    array = np.array(np.cos(1))

    @at.custom_gradient
    def f(x):
        write and write(array, x.numpy())
        return array * x.numpy(), lambda g: g * array

    if write is None:
        assert_derivative(lambda x: f(x) * x, f64(1.0), 2 * np.cos(1), order=2)
    else:
        with pytest.raises(RuleError, match="first order only"):
            at.grad(at.grad(f))(f64(1.0))


@pytest.mark.parametrize(
    "product",
    [
        lambda matrix, x: np.dot(matrix, x),
        lambda matrix, x: matrix.dot(x if len(x) else -x),
        lambda matrix, x: np.sum(matrix * x, axis=1, keepdims=False),
        lambda matrix, x: np.stack([np.multiply(row, x).sum() for row in matrix]),
        lambda matrix, x: scipy.linalg.solve(np.linalg.inv(matrix), x),
    ],
)
def test_a_matrix_that_numpy_only_reads_is_a_constant_of_the_rule(product):
    matrix = np.array([[1.0, 2.0], [3.0, 5.0]])

    @at.custom_gradient
    def f(x):
        def rule(g):
            return at.matmul(g, matrix)

        return product(matrix, x.numpy()), rule

    hessian = at.hessian(lambda x: at.sum(f(x) ** 2))(f64([1.0, 2.0]))
    np.testing.assert_allclose(hessian, 2 * matrix.T @ matrix)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g: (g, g, g), "returned 3 gradients where 1"),
        (lambda g: at.stack([g, g]), r"returned shape \(2,\)"),
        (lambda g: g.astype(at.float64), "dtype float64"),
        (lambda g: "text", "returned a str"),
        (lambda: None, "must take one cotangent"),
    ],
)
def test_a_malformed_rule_is_named(rule, message):
    with pytest.raises(RuleError, match=rf"rule of doubled \(.*test_custom_rules.py:\d+\) .*{message}"):
        at.grad(with_rule(rule))(1.0)


def test_no_cache_serves_a_stale_rule(mode):
    factor = [1.0]
    f = with_rule(lambda g: factor[0] * g)
    for factor[0] in (1.0, 2.0, 3.0):
        assert_derivative(f, f64(1.0), factor[0])
        assert_derivative(lambda x: at.vmap(f)(x[None])[0], f64(1.0), factor[0])


def test_rules_are_freed_with_their_tape():
    def rule(g):
        return g

    x, alive = at.Variable(1.0), weakref.ref(rule)
    gc.disable()
    try:
        with at.GradientTape() as tape:
            y = with_rule(rule)(x)
        del rule
        assert alive() is not None
        gradient = tape.gradient(y, x)
        assert alive() is None
    finally:
        gc.enable()
    assert float(gradient) == 1


def test_grad_pass_through(mode):
    assert_derivative(lambda x: at.grad_pass_through(at.round)(x) ** 2, f64(2.7), 6.0)
    v, x = at.Variable(1.0), at.Variable(3.0)
    with at.GradientTape() as tape:
        y = at.grad_pass_through(v.assign)(x * x)
    assert (float(y), float(v), float(tape.gradient(y, x))) == (9, 9, 6)
    with pytest.raises(ValueError, match="must be equal"):
        at.grad_pass_through(at.sum)(at.ones(2))


@pytest.mark.parametrize("decorator", [at.custom_gradient, at.custom_jvp])
def test_a_rule_sees_a_variable_argument_as_it_was(decorator, mode):
    square, v = decorator(lambda x: (x * x, lambda g: 2 * x * g)), at.Variable(3.0)
    with at.GradientTape() as outer:
        with at.GradientTape() as tape:
            y = square(v)
            v.assign_add(1.0)
            y = y + square(v)
        v.assign(100.0)
        slope = tape.gradient(y, v)
    assert (float(slope), float(outer.gradient(slope, v)), float(v)) == (14, 4, 100)


def test_a_rule_sees_closed_over_variables_and_array_arguments_as_they_were(mode):
    v, calls, x, c = at.Variable(2.0), at.Variable(0), at.asarray(5.0), np.array(3, np.float32)

    @at.custom_gradient
    def product(x, c):
        def backward(g, variables):
            calls.assign_add(1)
            return g * v * c, [g * x * c]

        calls.assign_add(10)
        return x * v * c, backward

    with at.GradientTape() as tape:
        tape.watch(x)
        y = product(x, c)
    v.assign(100.0)
    c[...] = 0
    assert [*map(float, tape.gradient(y, [x, v])), int(calls)] == [6, 15, 11]


@pytest.mark.parametrize("decorator", [at.custom_gradient, at.custom_jvp])
def test_a_float_argument_is_no_tensor_to_a_traced_rule(decorator):
    scaled = decorator(lambda x, scale: (x, lambda g: g * scale))

    def slope(x, scale):
        return at.grad(lambda x: 3 * scaled(x, scale))(x)

    assert float(slope(f64(1.0), 0.1)) == float(at.function(slope)(f64(1.0), 0.1)) == 3 * 0.1


@pytest.mark.parametrize("f", [at.nn.softmax, at.nn.log_softmax])
def test_a_rule_made_of_a_softmax_pullback_is_linear(f):
    wrapped = at.custom_gradient(lambda x: (f(x), lambda g: at.vjp(f, x)[1](g)[0]))
    point = (f64([5.0, 1.0, -1.0]),), (f64([1.0, 2.0, 4.0]),)
    assert_close(at.jvp(wrapped, *point)[1], at.jvp(f, *point)[1].numpy())
