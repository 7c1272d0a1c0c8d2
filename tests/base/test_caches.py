import autotape as at
from autotape._src.record import state
from tests.support import assert_close, f64


def test_ops_that_take_turns_keep_their_signatures(monkeypatch):
    """Types that are made one after another have digests that are close."""
    tensors = [at.ones(size) for size in range(900, 940)]

    def run():
        return [(0.5 * x, x - x) for x in tensors]

    run(), run()
    looked_up, look_up = [], state.signature_in
    monkeypatch.setattr(state, "signature_in", lambda *given, **named: looked_up.append(1) or look_up(*given, **named))
    run()
    assert len(looked_up) <= 3  # as many might share a pair of places by chance
    at.clear_caches()
    run()
    assert len(looked_up) >= 2 * len(tensors)


def test_ops_whose_digests_are_equal_are_told_apart():
    """An int and a bool add the same to a digest, and so do the hashes of -1 and -2."""
    x = f64([2.0])
    assert_close([(x**-1)[0], (x**-2)[0], (x**-1)[0]], [0.5, 0.25, 0.5])
    flags = at.asarray([True])
    assert [(flags * each).dtype for each in (True, 1, True)] == [at.bool, at.int64, at.bool]
