import numpy as np
import pytest

from napari_mmreg import set_threads
from napari_mmreg.features.maps import forward
from napari_mmreg.learning.embedding import CONTRASTIVE, Batch, contrastive_loss, fit_embedding, loss_and_gradients
from napari_mmreg.learning.statistics import equal_error_rate


def folded(rng, groups=16):
    """The second modality shows only the magnitudes of the first, so no linear map relates them."""
    x = rng.standard_normal((groups, 8, 3), np.float32)
    return Batch(x, np.abs(x), x[..., :1] ** 2 / 4, np.zeros((groups, 8, 8), bool))


def test_the_loss_is_cross_entropy_over_the_allowed_partners():
    rng = np.random.default_rng(0)
    a, b = (v / np.linalg.norm(v, axis=-1, keepdims=True) for v in rng.normal(size=(2, 1, 4, 5)))
    too_close = np.zeros((1, 4, 4), bool)
    too_close[0, [0, 1], [1, 0]] = True
    odds = np.exp(3 * a[0] @ b[0].T) * ~too_close[0]
    expected = -np.mean([np.log(np.diag(odds) / odds.sum(axis)) for axis in (0, 1)])
    assert contrastive_loss(a, b, too_close, 3.0)[0] == pytest.approx(expected, rel=1e-5)


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(1)
    batch = folded(rng)
    networks = [[rng.standard_normal(s, np.float32) for s in ((4, 6), (7, CONTRASTIVE + extra))] for extra in (0, 1)]
    gradients = loss_and_gradients(networks, batch)[1]
    for side, index in np.ndindex(2, 2):
        step, losses = 1e-3 * gradients[side][index] / np.linalg.norm(gradients[side][index]), []
        for sign in (1, -1):
            changed = [list(layers) for layers in networks]
            changed[side][index] = changed[side][index] + sign * step
            losses.append(loss_and_gradients(changed, batch)[0])
        assert (losses[0] - losses[1]) / 2 == pytest.approx(np.sum(step * gradients[side][index]), rel=0.05)


def test_it_learns_a_nonlinear_relation_alike_on_any_number_of_threads():
    results = []
    for threads in (1, 2, None):
        set_threads(threads)
        results += [list(fit_embedding(folded, 1, steps=200, reports=2))[-1]] if threads else []
    np.testing.assert_array_equal(results[0][1][0], results[1][1][0])
    fresh = folded(np.random.default_rng(2), 200)
    teacher, student = (forward(layers, x, unit=CONTRASTIVE) for layers, x in zip(results[0], fresh, strict=False))
    distances = [np.sum((teacher - other[..., :CONTRASTIVE]) ** 2, -1) for other in (student, student[::-1])]
    assert equal_error_rate(*distances) < 0.15
    assert np.abs(student[..., CONTRASTIVE:] - fresh.descriptors).mean() < 0.05
