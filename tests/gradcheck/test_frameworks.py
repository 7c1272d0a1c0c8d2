"""Functions that are not written in autotape."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from gradcheck import UsageError, assert_gradients, check, compute_gradient
from tests.support import assert_close

X = np.array([0.3, -1.2, 2.5], np.float32)
Z = (X + 1j * X[::-1]).astype(np.complex64)


def test_hand_written_gradients():
    def loss(p, scale):
        return scale * np.sum(p["w"] ** 2) + np.sin(p["b"])

    args = {"w": X, "b": np.float32(1)}, 3
    report = assert_gradients(loss, args, gradient=lambda p, scale: {"b": np.cos(p["b"]), "w": 2 * scale * p["w"]})
    assert (report.precision, list(report.skipped)) == ("float64", ["forward"])
    finding = check(loss, args, gradient=lambda p, scale: (scale * p["w"], np.cos(p["b"]))).findings[0]
    assert (finding.input, finding.pattern) == ("p['w']", "constant factor 0.5")
    assert_gradients(np.dot, (X, 2 * X), wrt=1, gradient=lambda x, y: (None, x))
    assert_gradients(lambda z: np.sum(abs(z) ** 2), (Z,), gradient=lambda z: 2 * z)
    assert_gradients(np.cumsum, (X,), gradient=lambda x: np.tri(3))
    assert check(np.cumsum, (X,), gradient=lambda x: np.tri(3).T).findings[0].pattern == "transposed"


def test_a_numpy_function_may_write_to_its_argument_or_raise_outside_its_domain():
    def f(x):
        x -= 1
        return np.sum(np.log(np.linalg.cholesky(np.diag(x)).diagonal()))

    x = np.array([1 + 1e-6, 3])
    assert_gradients(f, (x,), gradient=lambda x: 0.5 / (x - 1))
    assert x[1] == 3


def test_a_hidden_cast_is_found_by_its_noise():
    def f(x):
        return np.sin(x.astype(np.float32)).astype(float)

    x = X.astype(float) / 3
    assert "float32" in str(assert_gradients(f, (x,), gradient=np.cos))
    assert check(f, (x,), gradient=lambda x: 1.01 * np.cos(x)).verdict == "fail"


def test_jax():
    @jax.custom_vjp
    def sine(x):
        return jnp.sin(x)

    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (-g * jnp.cos(x),))
    x = jnp.asarray(X)
    assert len(assert_gradients(jnp.sin, (x,), order=2).checked) == 6
    assert assert_gradients(jnp.square, (jnp.asarray(Z),)).precision == "float64"
    assert assert_gradients(lambda x: jnp.sin(x.astype("float32")).astype(x.dtype), (x,)).precision == "float32"
    report = check(sine, (x,))
    assert (report.findings[0].pattern, list(report.skipped)) == ("wrong sign", ["forward"])
    assert not jax.config.jax_enable_x64


def test_torch():
    torch = pytest.importorskip("torch")

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x, factor):
            context.slope = factor * x.cos()
            return x.sin()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, g):
            return g * context.slope, None

    x = torch.tensor(X)
    report = assert_gradients(lambda x: x.sin().mul_(x), (x,), order=2)
    assert list(report.skipped) == ["forward over forward"]
    assert_gradients(lambda z: z.conj() * z.exp(), (torch.tensor(Z),))
    assert assert_gradients(lambda x: x.float().tanh().double(), (x.double(),)).precision == "float32"
    assert list(assert_gradients(Sine.apply, (x, 1)).skipped) == ["forward"]
    assert check(Sine.apply, (x, 2)).findings[0].pattern == "constant factor 2"
    assert check(Sine.apply, (x, 1), order=2).verdict == "inconclusive"
    with pytest.raises(UsageError, match="mix"):
        check(lambda a, b: a, (x, jnp.ones(1)))

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.Tanh())
    batch = torch.randn(5, 3)
    state, stream = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    assert assert_gradients(model, (batch,)).notes == []
    assert check(lambda x: model[0](x) * model[0].bias.detach(), (batch,)).verdict == "fail"
    torch.testing.assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
    assert torch.equal(stream, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore")
def test_tensorflow():
    tf = pytest.importorskip("tensorflow")
    x, w = tf.constant(X), tf.Variable(X, name="w")
    assert len(assert_gradients(tf.square, (x[:1],), order=2).checked) == 6
    assert_gradients(lambda z: tf.math.conj(z) * tf.exp(z), (tf.constant(Z),), modes=["reverse"])
    tf.random.set_seed(0)  # one stream in 20 begins with three equal masks, and the checker then misses the randomness
    assert assert_gradients(lambda x: tf.nn.dropout(tf.gather(w, [0, 0, 2]) * x, 0.3), (x,)).precision == "float32"
    assert check(lambda x: x * w * tf.stop_gradient(w), (x,)).findings[0].input == "w:0"
    assert w.numpy().tolist() == X.tolist()

    args = tf.constant(Z), tf.constant(Z[:1])
    for ours, theirs in zip(compute_gradient(tf.multiply, args), tf.test.compute_gradient(tf.multiply, args)):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, atol=1e-3)


def test_a_sparse_jacobian():
    def f(x):
        return np.diff(x) ** 2

    def jacobian(x, factor=2):
        slopes = factor * np.diff(x)
        return scipy.sparse.diags_array([-slopes, slopes], offsets=[0, 1], shape=(len(x) - 1, len(x)))

    for x in (X, np.sin(np.arange(30_000.0))):
        assert_gradients(f, (x,), gradient=jacobian)
        assert check(f, (x,), gradient=lambda x: scipy.sparse.csr_matrix(jacobian(x, 1))).verdict == "fail"
    assert_gradients(f, (X,), gradient=lambda x: jacobian(x).todok())


def test_a_mode_that_raises_is_skipped_and_the_rest_survives():
    torch = pytest.importorskip("torch")

    def square(broken):
        def slope(mode, context, vector):
            if mode == broken:
                raise RuntimeError("no kernel")
            return 2 * context.x * vector

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.x = x
                return x * x

            jvp = staticmethod(lambda *arguments: slope("forward", *arguments))
            backward = staticmethod(lambda *arguments: slope("reverse", *arguments))

        return Square.apply

    report = assert_gradients(square("forward"), (torch.tensor(X),), order=2)
    assert report.checked == ["reverse", "reverse over reverse"]
    assert report.skipped["forward"] == "It raised RuntimeError: no kernel"
    report = check(square("reverse"), (torch.tensor(X),))
    assert (report.verdict, report.checked, list(report.skipped)) == ("inconclusive", ["forward"], ["reverse"])


def test_symmetric_directions():
    def f(a):
        return np.log(np.linalg.cholesky(a).diagonal()).sum()

    def gradient(a):
        return np.linalg.inv(a) / 2

    a = np.array([[2.0, 0.5], [0.5, 1.0]])
    assert check(f, (a,), gradient=gradient).verdict == "fail"
    assert_gradients(f, (a,), gradient=gradient, domain="positive definite")
    assert check(f, (a,), gradient=np.linalg.inv, domain="symmetric").verdict == "fail"
    with pytest.raises(UsageError, match="a is not symmetric"):
        check(f, (np.tril(a),), gradient=gradient, domain="symmetric")
