import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import normalized_mutual_information

from napari_mmreg import Image
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.registration.objective import Matching
from napari_mmreg.similarity import named
from napari_mmreg.similarity.classic import Correlation, CorrelationRatio, Difference, MutualInformation
from napari_mmreg.similarity.interface import bin_centres
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.similarity.terms import Candidates, TableTerm

NAMES = ["ssd", "sad", "ncc", "lncc", "mi", "nmi", "cr", "mind"]


@pytest.mark.parametrize("shape", [(1, 9, 8), (7, 9, 8)])
def test_lookups_interpolate_as_scipy_does(shape):
    rng = np.random.default_rng(0)
    channels, points = rng.integers(-127, 128, (*shape, 32), np.int8), np.float32(rng.uniform(-2, 10, (300, 3)))
    matrix = np.float32(np.eye(3, 4) + rng.normal(0, 0.1, (3, 4)))
    index = matrix[:, :3] @ points.T + matrix[:, 3:]
    expected = np.transpose(
        [ndimage.map_coordinates(c.astype(float), index, order=1, mode="nearest") for c in np.moveaxis(channels, -1, 0)]
    )
    assert Lookup(channels, matrix).at(points) == pytest.approx(expected, abs=0.51)
    assert Lookup(np.float32(channels[..., 0]), matrix).at(points) == pytest.approx(expected[:, 0], abs=1e-2)


def test_table_values_are_the_textbook_measures():
    rng = np.random.default_rng(0)
    f = np.float32(rng.random(50_000))
    m = np.float32(np.clip(0.8 * f**2 + rng.normal(0.1, 0.12, len(f)), 0, 1))

    def value(measure):
        return TableTerm(measure, 1.0, None, None, None).reestimate(f, m, np.ones_like(f))

    assert value(Difference(2, (0, 1))) == pytest.approx(np.mean((f - m) ** 2), rel=0.04)
    assert value(Difference(1, (0, 1))) == pytest.approx(np.mean(np.abs(f - m)), rel=0.04)
    assert value(Correlation()) == pytest.approx(-np.corrcoef(f, m)[0, 1], abs=0.01)
    means = ndimage.mean(m, (f * 50).astype(int), np.arange(50))[(f * 50).astype(int)]
    assert value(CorrelationRatio()) == pytest.approx(-means.var() / m.var(), abs=0.01)
    assert value(MutualInformation(normalised=True)) == pytest.approx(
        -normalized_mutual_information(f, m, bins=29), abs=0.01
    )


def matching_of(phantom, name):
    matching = Matching(Pair(phantom.fixed, phantom.moving, named(name)), 0, 3000, np.random.default_rng(0))
    matching.reestimate(matching.points)
    return matching


@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(phantom_3d, name):
    matching = matching_of(phantom_3d, name)
    positions = np.floor(matching.points) + np.float32(0.4)
    gradients = matching.gradients(0, 3000, positions)[1]
    step = np.float32(0.003) * np.sign(gradients)
    rise = matching.gradients(0, 3000, positions + step)[0] - matching.gradients(0, 3000, positions - step)[0]
    assert np.vdot(gradients, step) == pytest.approx(rise / 2, rel=0.02)


@pytest.mark.parametrize("name", ["ncc", "mind"])
def test_the_search_and_the_refinement_see_the_same_costs(phantom_3d, name):
    matching = matching_of(phantom_3d, name)
    (term,), (fixed,), (weights,) = matching.terms, matching.fixed, matching.term_weights
    shifts = np.float32([[0, 0, 0], [2, 0, 0], [0, -3, 1]])
    moving = term.moving.at(np.concatenate([matching.points + shift for shift in shifts]))
    costs = np.zeros((2, 3), "f4")
    term.add_candidates(
        Candidates(fixed, weights, moving, np.arange(3000), np.array([0, 1000, 3000]), np.arange(3) * 3000), costs
    )
    expected = [
        [matching.gradients(a, b, matching.points[a:b] + shift)[0] for shift in shifts]
        for a, b in ((0, 1000), (1000, 3000))
    ]
    assert np.diff(costs) == pytest.approx(np.diff(expected), abs=0.03 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["ssd", "mi", "mind"])
def test_a_reversed_matching_pulls_the_other_way(phantom_2d, name):
    image = phantom_2d.fixed
    shifted = Image(np.roll(image.array, 1, axis=1), image.affine)
    pair, pulls = Pair(image, shifted, named(name)), []
    for backward in (False, True):
        matching = Matching(pair, 0, 5000, np.random.default_rng(0))
        if backward:
            matching.reverse(np.copy)
        matching.reestimate(matching.points)
        pulls.append(matching.gradients(0, len(matching.points), matching.points)[1].sum(0))
    assert np.abs(pulls[0]).argmax() == 2
    assert pulls[1][2] == pytest.approx(-pulls[0][2], rel=0.3)


def test_a_reversed_table_that_tells_the_sides_apart_gives_the_same_costs():
    class Lopsided(Difference):
        def table(self, joint):
            costs = np.outer(bin_centres(), bin_centres() ** 2)
            return costs, float(np.sum(joint * costs))

    f, m = np.float32(np.random.default_rng(0).random((2, 500)) ** [[1], [3]])
    term = TableTerm(Lopsided(2, (0, 1)), 1.0, None, None, None)
    forward = term.reestimate(f, m, np.ones_like(f))
    term.reverse()
    assert term.reestimate(m, f, np.ones_like(f)) == pytest.approx(forward, rel=0.02)
