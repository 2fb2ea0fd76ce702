import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from skimage.metrics import normalized_mutual_information

import napari_mmreg as mmreg
from napari_mmreg import FieldTransform, Grid, Image, InputError, LinearTransform
from napari_mmreg.evaluation import TITLES, deformation, measure_deformation


@pytest.mark.parametrize("name", ["phantom_2d", "phantom_3d"])
def test_the_true_transform_scores_better_than_none(name, request):
    case = request.getfixturevalue(name)
    points = case.organ_points()[::50]
    given = {
        "fixed_labels": case.fixed_labels,
        "moving_labels": case.moving_labels,
        "fixed_points": points,
        "moving_points": case.transform.map_points(points),
        "images": (case.fixed, case.moving),
    }
    before = mmreg.evaluate(LinearTransform.identity(case.fixed.ndim), case.fixed.grid, **given).summary()
    after = mmreg.evaluate(case.transform, case.fixed.grid, **given).summary()
    assert list(after) == list(TITLES)
    assert before["dice"] < 0.75 < 0.85 < after["dice"]
    assert after["surface_mm"] < before["surface_mm"] and after["nmi"] > before["nmi"]
    assert after["landmark_max_mm"] == 0 and before["landmark_mm"] > 5
    assert (before["jacobian_min"], before["jacobian_max"], before["harmonic_energy"]) == (1, 1, 0)


def test_label_figures_match_simpleitk_and_a_distance_transform(phantom_3d):
    fixed, moving, grid = phantom_3d.fixed_labels, phantom_3d.moving_labels, phantom_3d.fixed.grid
    figures = mmreg.evaluate(LinearTransform.identity(3), grid, fixed_labels=fixed, moving_labels=moving)
    reference = sitk.LabelOverlapMeasuresImageFilter()
    reference.Execute(grid.to_sitk(fixed.array), grid.to_sitk(moving.array))
    for label in range(1, 6):
        a, b = (mask & ~ndimage.binary_erosion(mask) for mask in (fixed.array == label, moving.array == label))
        ways = [ndimage.distance_transform_edt(~to, grid.spacing_mm)[start] for start, to in ((a, b), (b, a))]
        assert figures.dice[label] == pytest.approx(reference.GetDiceCoefficient(label))
        assert figures.surface_mm[label] == pytest.approx(max(np.percentile(way, 95) for way in ways))


def test_nmi_matches_scikit_image():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 32, (60, 60)).astype(np.float32)
    second = (first + rng.integers(0, 4, first.shape)) % 32
    grid = Grid.aligned(first.shape)
    figures = mmreg.evaluate(
        LinearTransform.identity(2), grid, images=(Image(first, grid.affine), Image(second, grid.affine))
    )
    assert figures.nmi == pytest.approx(normalized_mutual_information(first, second, bins=32))


def test_a_label_warped_out_of_view_scores_zero(phantom_2d):
    away = LinearTransform.rigid(0.0, 1000.0)
    labels = {"fixed_labels": phantom_2d.fixed_labels, "moving_labels": phantom_2d.moving_labels}
    summary = mmreg.evaluate(
        away, phantom_2d.fixed.grid, images=(phantom_2d.fixed, phantom_2d.moving), **labels
    ).summary()
    assert summary["dice"] == summary["overlap"] == 0
    assert "surface_mm" not in summary


def test_jacobians_match_simpleitk_across_slabs(phantom_3d, monkeypatch):
    monkeypatch.setattr(deformation, "_VOXELS_PER_CHUNK", 1)
    grid = phantom_3d.fixed.grid
    field = grid.to_sitk(phantom_3d.transform.displacements(grid))
    expected = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(field))
    inner = (slice(1, -1),) * 3
    found = mmreg.jacobian_determinants(phantom_3d.transform, grid).array
    assert np.allclose(found[inner], expected[inner], atol=1e-4)
    assert measure_deformation(phantom_3d.transform, grid).jacobian_min == pytest.approx(found.min())


@pytest.mark.parametrize("ndim", [2, 3])
def test_energy_of_a_stretch_and_a_turn_on_an_oblique_grid(ndim):
    turn = LinearTransform.rigid([0.4] if ndim == 2 else [0.1, 0.2, 0.3])
    grid = Grid((6, 7, 8)[:ndim], turn.matrix @ Grid.aligned([1] * ndim, np.array([3.0, 1, 2])[:ndim]).affine)
    linear = LinearTransform.affine(np.diag([1.2, 0.9, 1][:ndim])).then(turn)
    for transform in (linear, FieldTransform(Image(linear.displacements(grid), grid.affine))):
        measured = measure_deformation(transform, grid)
        assert measured.harmonic_energy == pytest.approx(np.sum((linear.matrix - np.eye(ndim + 1)) ** 2), abs=1e-4)
        assert measured.nonrigid_energy == pytest.approx(0.2**2 + 0.1**2, abs=1e-4)
        assert measured.jacobian_max == pytest.approx(1.08, abs=1e-4)


def test_folds_are_counted_within_the_mask():
    grid, vectors = Grid.aligned((10, 10)), np.zeros((10, 10, 2))
    vectors[2, 3, 0] = 5
    transform = FieldTransform(Image(vectors, grid.affine))
    assert mmreg.evaluate(transform, grid).deformation.folded_voxels == 1
    below = grid.points()[..., 1] > 5
    for mask in (below, np.dstack([below] * 3), np.where(below, 1, np.nan)):
        assert mmreg.evaluate(transform, grid, mask=Image(mask, grid.affine)).deformation.folded_voxels == 0


def test_input_that_cannot_be_scored_is_refused(phantom_2d):
    labels = phantom_2d.fixed_labels
    for given, cause in [
        ({"fixed_labels": labels}, "only one of the images"),
        ({"fixed_points": np.zeros((3, 2)), "moving_points": np.zeros((2, 2))}, "3 fixed points and 2"),
        ({"fixed_labels": labels, "moving_labels": labels.with_array(labels.array * 10)}, "share no label"),
        ({"mask": labels.with_array(labels.array * 0)}, "covers none"),
    ]:
        with pytest.raises(InputError, match=cause):
            mmreg.evaluate(phantom_2d.transform, labels.grid, **given)
