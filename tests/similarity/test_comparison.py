import numpy as np
import pytest

from napari_mmreg import LinearTransform
from napari_mmreg.similarity import named
from napari_mmreg.similarity.comparison import Comparison, Mahalanobis


@pytest.mark.parametrize("similarity", [Mahalanobis("gabor"), Mahalanobis("wide-patches"), named("mind")])
def test_within_one_scan_a_point_matches_itself_best(similarity, phantom_2d):
    comparison = Comparison(phantom_2d.aligned, phantom_2d.aligned, similarity)
    for point in comparison.fixed.grid.to_world(np.array([[40, 30], [55, 70]])):
        np.testing.assert_allclose(comparison.nearest(point), point, atol=1e-6)


def test_the_search_finds_the_minimum_of_the_whole_map(embedding, phantom_2d):
    comparison = Comparison(phantom_2d.fixed, phantom_2d.aligned, embedding)
    for point in phantom_2d.organ_points()[:5]:
        everywhere = comparison.costs(point, comparison.moving.grid.points())
        assert comparison.costs(point, comparison.nearest(point)) == pytest.approx(np.nanmin(everywhere), abs=1e-4)


@pytest.mark.parametrize("name", ["auto", "nmi", "model"])
def test_the_mismatch_falls_under_the_true_alignment(name, embedding, phantom_2d):
    similarity, points = embedding if name == "model" else named(name), phantom_2d.organ_points()
    before = Comparison(phantom_2d.fixed, phantom_2d.moving, similarity)
    kept, after = before.costs(points, points), before.following(phantom_2d.transform)
    matched = after.costs(points, phantom_2d.transform.map_points(points))
    assert np.nanmean(matched) < np.nanmean(after.costs(points, points))
    np.testing.assert_array_equal(before.costs(points, points), kept)
    assert after.costs(points[3], phantom_2d.transform.map_points(points))[3] == pytest.approx(matched[3], abs=1e-5)


def test_points_outside_either_scan_have_no_cost(phantom_2d):
    comparison = Comparison(phantom_2d.fixed, phantom_2d.moving, named("auto"), LinearTransform.identity(2))
    inside, outside = np.zeros(2), np.full(2, 900.0)
    assert np.isnan(
        comparison.costs(np.array([inside, outside, inside]), np.array([outside, inside, inside]))
    ).tolist() == [True, True, False]
    assert comparison.nearest(outside) is None
