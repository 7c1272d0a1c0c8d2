"""Taylor series and Laplacians against jitted jax, and a sparse Jacobian against its own function.

Run as `python -m benchmarks.scientific [jet | laplacian | sparse]`. autotape gets plain code, and every result is read.
"""

import argparse
import functools
import statistics
import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.jet import jet

import autotape as at
from benchmarks.measure import WARM_UP_STEPS

ROUNDS, SECONDS_PER_ROUND = 7, 0.05


def seconds_of(job, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        job()
    return (time.perf_counter() - start) / calls


def report(label, own, peer):
    """Warm milliseconds of two jobs, which take turns."""
    for job in (own, peer):
        seconds_of(job, WARM_UP_STEPS)
    calls = [max(2, round(SECONDS_PER_ROUND / seconds_of(job, 10))) for job in (own, peer)]
    rounds = [list(map(seconds_of, (own, peer), calls)) for _ in range(ROUNDS)]
    first, second = (1e3 * statistics.median(each) for each in zip(*rounds))
    print(f"{label:<58}{first:8.3f} / {second:.3f} = {first / second:.2f}", flush=True)


def layers_of(widths, rng):
    shapes = pairwise(widths)
    return [(rng.standard_normal((m, n), np.float32) / m**0.5, rng.standard_normal(n, np.float32)) for m, n in shapes]


def mlp(xp, layers, x):
    for weight, bias in layers[:-1]:
        x = xp.tanh(x @ weight + bias)
    return (x @ layers[-1][0] + layers[-1][1])[..., 0]


def compare(label, own, peer, *arguments):
    tensors, arrays = jax.tree.map(at.asarray, arguments), jax.tree.map(jnp.asarray, arguments)
    jitted = jax.jit(peer)
    jobs = lambda: own(*tensors).numpy(), lambda: np.asarray(jitted(*arrays))
    expected = jobs[1]()
    np.testing.assert_allclose(jobs[0](), expected, atol=1e-3 * np.abs(expected).max())
    report(label, *jobs)


def taylor_series(rng):
    def tenth(xp, series_of, layers, x, series):
        return series_of(functools.partial(mlp, xp, layers), (x,), (series,))[1]

    def own(*arguments):
        return tenth(at, at.jet, *arguments)[-1]

    def peer(*arguments):
        return tenth(jnp, jet, *arguments)[-1]

    for widths, batch in [((4, 32, 32, 1), ()), ((2, 64, 64, 64, 1), (32,))]:
        x, *series = rng.standard_normal((11, *batch, widths[0]), np.float32)
        compare(f"jet, order 10, widths {widths}, batch {batch}", own, peer, layers_of(widths, rng), x, series)


def laplacians(rng):
    def own(layers, x):
        laplacian = at.laplacian(functools.partial(mlp, at, layers))
        return laplacian(x) if x.ndim == 1 else at.vmap(laplacian)(x)

    def peer(layers, x):
        def laplacian(x):
            return jnp.trace(jax.hessian(functools.partial(mlp, jnp, layers))(x))

        return laplacian(x) if x.ndim == 1 else jax.vmap(laplacian)(x)

    for widths, batch in [((50, 64, 64, 1), (64,)), ((50, 256, 256, 256, 1), ()), ((50, 64, 64, 1), ())]:
        x = rng.standard_normal((*batch, widths[0]), np.float32)
        compare(f"laplacian, widths {widths}, batch {batch}", own, peer, layers_of(widths, rng), x)


def line(u):
    padded = at.pad(u, 1)
    return padded[:-2] - 2 * u + padded[2:] + 1e-3 * at.exp(u)


def plane(u):
    padded = at.pad(u, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * u + 1e-3 * at.exp(u)


def sparse_jacobians(rng):
    for f, shape in [(line, (200_000,)), (plane, (400, 500))]:
        u, direction = at.asarray(rng.normal(size=shape)), rng.normal(size=shape)
        jacobian = functools.partial(sparse := at.sparse_jacobian(f), u)
        print(f"sparse_jacobian, {shape}: first call {seconds_of(jacobian):.2f} s, {sparse.colouring(u).count} colours")
        expected = at.jvp(f, (u,), (direction,))[1].numpy().ravel()
        np.testing.assert_allclose(jacobian() @ direction.ravel(), expected, atol=1e-12)
        report("  against the function", jacobian, lambda f=f, u=u: f(u).numpy())


PARTS = {"jet": taylor_series, "laplacian": laplacians, "sparse": sparse_jacobians}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: all")
    chosen = parser.parse_args().part
    print("Warm ms, autotape / the other")
    for part in PARTS.values() if chosen is None else [PARTS[chosen]]:
        part(np.random.default_rng(0))


if __name__ == "__main__":
    main()
