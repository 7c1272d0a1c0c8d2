"""A shortcut gives what its op's kernel gives, for special values too."""

import numpy as np
import pytest

import autotape as at
from tape_ops.kit.op import registry
from tests.support import assert_close, signatures_applied

SHAPES = [(), (1,), (3,), (0, 2), (1, 1), (3, 1), (1, 3), (3, 3), (2, 3, 2)]
SPECIAL = [0.0, -0.0, 1.0, -2.5, 1e4, np.inf, -np.inf, np.nan]


def use_all_shortcuts(x):
    at.broadcast_to(x, (2, *x.shape)), at.full_like(x, 1), at.reshape(x, (1, x.size)), x.T, at.stack([x, x])
    for axis in (None, *range(x.ndim)):
        at.sum(x, axis), at.sum(x, axis, keepdims=True)
        if x.dtype.kind == "f" and x.ndim:
            at.grad(lambda x, axis=axis: at.sum(at.nn.log_softmax(x, axis)))(x)
            at.nn.softmax(x, axis), at.special.logsumexp(x, axis), at.special.logsumexp(x, axis, keepdims=True)
    if x.size and x.ndim:
        x[0] = x[-1]
        if x.dtype.kind == "f":
            at.grad(lambda x: at.sum(x[[0, 0]]))(x)
            at.nn.softmax_cross_entropy(x, at.zeros(x.shape[:-1], at.int64))
        x @ at.ones((x.shape[-1], 2), x.dtype), at.ones(x.shape[-2:][0], x.dtype) @ x
    if x.dtype.kind != "b":
        x**2, x**3


def use_large_shortcuts(x):
    at.where(x != 0, x, x[0]), at.where(x != 0, x, 0), x @ x[0].T, x @ x[0, 0]
    if x.dtype.kind != "c":
        at.nn.relu(x), at.clip(x, 0, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32"])
def test_shortcuts_agree_with_kernels(dtype, rng):
    with at.execution("stepwise"), signatures_applied() as applied:
        for shape in SHAPES:
            use_all_shortcuts(at.asarray(np.ones(shape, dtype)))
        use_large_shortcuts(at.asarray(np.ones((700, 2, 3), dtype)))
    tried = set()
    for signature in sorted(applied, key=repr):
        op, shapes = signature.op, [each.shape for each in signature.operands]
        shortcut = op.shortcut and op.shortcut(signature.casts[0], *shapes, **signature.attrs)
        for _ in range(20 if shortcut else 0):
            tried.add(op.name)
            operands = [
                np.asarray(
                    rng.choice(SPECIAL if cast.kind in "fc" else [0, 1] if cast.kind == "b" else [0], shape), cast
                )
                for shape, cast in zip(shapes, signature.casts)
            ]
            with np.errstate(all="ignore"):
                assert_close(shortcut(*operands), op.kernel(np, *operands, **signature.attrs))
    assert tried >= ({name for name, op in registry.items() if op.shortcut} if dtype == "float32" else {"sum"})
