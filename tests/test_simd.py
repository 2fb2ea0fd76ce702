import numba
import numpy as np

from napari_mmreg.simd import least, load, maximum, minimum, repeat_vector, splat, sqrt, store, sum_vectors, total


@numba.njit
def exercise(floats, integers, out, rounded):
    a, b = load(floats, 3), load(integers, 1)
    store(out, 0, (2 * a - b) / (abs(b) + 1.5))
    store(out, 16, sqrt(maximum(a, 0)) + minimum(a, b))
    summed = splat(1)
    summed += a
    summed *= repeat_vector(floats[0], floats[1], floats[2])
    store(out, 32, summed)
    store(rounded, 2, a * 20)
    return total(a), least(b), sum_vectors(a)


def test_lanes_compute_what_numpy_does():
    rng = np.random.default_rng(0)
    floats, integers = rng.normal(size=19).astype(np.float32), rng.integers(-128, 128, 17).astype(np.int8)
    out, rounded = np.zeros((3, 16), np.float32), np.zeros(19, np.int8)
    summed, smallest, vector = exercise(floats, integers, out, rounded)
    a, b = floats[3:], integers[1:].astype(np.float32)
    expected = [
        (2 * a - b) / (abs(b) + 1.5),
        np.sqrt(np.maximum(a, 0)) + np.minimum(a, b),
        (1 + a) * np.tile([*floats[:3], 0], 4),
    ]
    assert np.allclose(out, expected, atol=1e-5)
    assert rounded.tolist() == [0, 0, *np.rint(a * 20), 0]
    assert np.allclose([summed, smallest, *vector], [a.sum(), b.min(), *a.reshape(4, 4).sum(0)[:3]], atol=1e-5)
