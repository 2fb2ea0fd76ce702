import gc
import threading

import numpy as np
import pytest
import SimpleITK as sitk

from napari_mmreg import Cancelled, Grid, Image, InputError, LinearTransform, correct, register, resample, set_threads
from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.registration.settings import STAGES
from napari_mmreg.workflows.phantom import phantom


def test_the_default_run_recovers_a_known_deformation_to_under_a_voxel(case, error):
    phantom, result, voxel = case
    assert error(result.transform, phantom) < 0.75 * voxel
    assert not result.warnings


def test_forward_then_inverse_returns_everywhere_even_outside_the_scan(case):
    phantom, result, voxel = case
    points = np.random.default_rng(0).uniform(-300, 300, (3000, phantom.fixed.ndim))
    assert np.abs(result.warp_points(result.transform.map_points(points)) - points).max() < 0.01 * voxel


def test_labels_are_warped_as_labels_without_being_told(case):
    phantom, result, _ = case
    labels = phantom.moving_labels.with_array(phantom.moving_labels.array.astype("i2") * 7)
    warped = result.warp(labels).array
    assert warped.dtype == "i2" and set(np.unique(warped)) <= set(np.unique(labels.array))
    assert np.mean(warped == 7 * phantom.fixed_labels.array) > 0.95


def test_simpleitk_warps_to_the_same_image(case):
    phantom, result, _ = case
    fixed, moving = (image.grid.to_sitk(image.array.astype("f4")) for image in (phantom.fixed, phantom.moving))
    theirs = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, result.transform.to_sitk()))
    assert np.mean(np.abs(theirs - result.warp(phantom.moving).array) > 1e-3 * theirs.max()) < 1e-3


@pytest.mark.parametrize("stage", ["rigid", "affine", "deformable"])
@pytest.mark.parametrize("similarity", ["ssd", "sad", "ncc", "lncc", "mi", "nmi", "cr", "mind", "auto"])
def test_every_similarity_works_in_every_stage(phantom_2d, error, similarity, stage):
    scan = phantom_2d.aligned
    truth = LinearTransform.affine(np.diag([1.04, 0.97]) if stage == "affine" else np.eye(2), np.array([4.0, -3.0]))
    moving = resample(scan, scan.grid, truth.inverse())
    result = register(scan, moving, stages=stage, similarity=similarity)
    assert error(result.transform, phantom_2d, truth) < 0.7


@pytest.mark.parametrize("solver", ["trws", "fastpd"])
def test_the_discrete_search_reaches_what_gradients_cannot(phantom_2d, error, solver, monkeypatch):
    scan, truth = phantom_2d.aligned, LinearTransform.affine(np.eye(2), np.array([32.0, 0.0]))
    arguments = {"moving": resample(scan, scan.grid, truth.inverse()), "similarity": "mind", "solver": solver}
    searched = error(register(scan, stages="deformable", **arguments).transform, phantom_2d, truth)
    monkeypatch.setattr("napari_mmreg.registration.bspline.both_ways.BothWays.search", lambda *_, first: None)
    assert searched < 3 < 10 < error(register(scan, stages="deformable", **arguments).transform, phantom_2d, truth)


@pytest.mark.parametrize("deformation", ["bspline", "cosine"])
@pytest.mark.parametrize("smoothness", [0.01, 0.1, 100])
@pytest.mark.parametrize("shape", [(64, 80), (24, 24, 30)])
def test_no_smoothness_folds_even_between_different_people(shape, smoothness, deformation):
    fixed, moving = phantom(shape, seed=1).fixed, phantom(shape, seed=2).moving
    result = register(fixed, moving, stages="deformable", smoothness=smoothness, deformation=deformation)
    dense = Grid.covering(fixed.grid.corners(), fixed.grid.spacing_mm[0] / 2)
    assert jacobian_determinants(result.transform, dense).array.min() > 0


def test_higher_smoothness_bends_less(phantom_2d):
    results = [register(phantom_2d.fixed, phantom_2d.moving, stages="deformable", smoothness=s) for s in (0.2, 1, 5)]
    spreads = [jacobian_determinants(result.transform, phantom_2d.fixed.grid).array.std() for result in results]
    assert spreads == sorted(spreads, reverse=True)


def test_the_result_depends_on_neither_threads_nor_progress(phantom_3d, result_3d):
    points = phantom_3d.organ_points()
    try:
        for threads in (1, 5):
            set_threads(threads)
            again = register(phantom_3d.fixed, phantom_3d.moving, progress=lambda report: None)
            assert np.array_equal(again.transform.map_points(points), result_3d.transform.map_points(points))
    finally:
        set_threads(None)


def test_a_run_frees_its_channels_without_the_garbage_collector(phantom_2d):
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Lookup for each in gc.get_objects())
        register(phantom_2d.fixed, phantom_2d.moving)
        assert sum(type(each) is Lookup for each in gc.get_objects()) == before
    finally:
        gc.enable()


def test_progress_rises_to_one_and_carries_the_transform_so_far(phantom_2d, error):
    reports = []
    register(phantom_2d.fixed, phantom_2d.moving, stages=STAGES, progress=reports.append)
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert list(dict.fromkeys(report.stage for report in reports)) == ["start", "search", "affine", "deformable"]
    assert reports[-1].cost < reports[0].cost
    assert error(reports[-1].transform, phantom_2d) < error(reports[0].transform, phantom_2d)


@pytest.mark.parametrize("stage", ["search", "affine", "deformable"])
def test_cancelling_stops_any_stage(phantom_2d, stage):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        register(
            phantom_2d.fixed, phantom_2d.moving, cancel=cancel, progress=lambda r: r.stage == stage and cancel.set()
        )


@pytest.mark.parametrize("bent", [False, True])
def test_the_result_includes_the_initial_transform(phantom_2d, error, bent):
    away = LinearTransform.rigid(2.0, 700.0)
    moving = Image(phantom_2d.moving.array, away.matrix @ phantom_2d.moving.affine)
    truth = phantom_2d.transform.then(away)
    result = register(phantom_2d.fixed, moving, stages="affine,deformable", initial=truth if bent else away)
    assert error(result.transform, phantom_2d, truth) < 2


@pytest.mark.parametrize("side", ["fixed_mask", "moving_mask"])
@pytest.mark.parametrize("half", [0, 1])
def test_a_mask_chooses_which_of_two_motions_is_followed(phantom_2d, side, half):
    scan = phantom_2d.aligned
    halves = np.hstack([np.roll(scan.array[:, :60], 3, 0), np.roll(scan.array[:, 60:], -3, 0)])
    mask = scan.with_array(np.broadcast_to((np.arange(120) >= 60) == half, halves.shape))
    result = register(scan, scan.with_array(halves), stages="rigid", **{side: mask})
    shift = result.transform.map_points(np.zeros(2)) / scan.grid.spacing_mm[0]
    assert shift == pytest.approx([0, (3, -3)[half]], abs=0.3)


def test_landmarks_are_met_even_against_the_images(case):
    phantom, _, voxel = case
    points = phantom.organ_points()
    points = points[len(points) // 10 :: len(points) // 5]
    partners = phantom.transform.map_points(points)
    partners[0] += 10
    result = register(phantom.fixed, phantom.moving, landmarks=(points, partners))
    assert np.linalg.norm(result.transform.map_points(points) - partners, axis=1).max() < 0.3 * voxel
    assert jacobian_determinants(result.transform, phantom.fixed.grid).array.min() > 0


def test_a_correction_meets_its_point_keeps_the_earlier_one_and_leaves_far_places_alone(case):
    phantom, result, voxel = case
    points = np.array([[-50.0, 20, 0], [-70, -10, 0]])[:, : phantom.fixed.ndim]
    partners = result.transform.map_points(points) + np.array([[0], [6]])
    corrected = correct(phantom.fixed, phantom.moving, result.transform, (points, partners))
    assert np.linalg.norm(corrected.map_points(points) - partners, axis=1).max() < 0.3 * voxel
    assert jacobian_determinants(corrected, phantom.fixed.grid).array.min() > 0
    far = phantom.organ_points()[phantom.organ_points()[:, 0] > 50]
    assert np.abs(corrected.map_points(far) - result.transform.map_points(far)).max() < 0.1 * voxel


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"moving": Image(np.ones((9, 9)), np.eye(3), "flat.png")}, "flat.png is constant"),
        ({"moving": Image(np.full((9, 9), np.nan), np.eye(3), "void")}, "void has no finite value"),
        ({"moving": Image(np.ones((9, 9, 9)), np.eye(4), "stack")}, "is 2D but stack is 3D"),
        ({"fixed_mask": Image(np.zeros((9, 9)), np.eye(3), "roi")}, "mask roi is empty"),
        ({"moving_mask": Image(np.ones((9, 9)), LinearTransform.rigid(0, 900).matrix, "roi")}, "roi lies outside"),
        ({"initial": LinearTransform.rigid(0, 900), "stages": "deformable"}, "do not overlap"),
        ({"landmarks": (np.zeros((2, 2)), np.zeros((3, 2)))}, "2 fixed landmarks but 3 moving"),
        ({"landmarks": ([[900, 0]], [[0, 0]])}, "landmark 1 lies outside"),
        ({"similarity": "mutual"}, "no similarity called 'mutual'"),
        ({"stages": ("affine", "rigid")}, "in that order"),
        ({"smoothness": -1}, "smoothness=-1"),
        ({"stages": "rigid", "solver": "fastpd"}, "solver='fastpd' needs the deformable stage"),
        ({"grid_spacing_mm": 0.01}, "too many control points"),
        ({"moving": "scan.nii"}, "moving is a str; give the Image that read_image returns"),
        ({"situation": "rigid", "smoothness": 2}, "smoothness=2.0 needs a situation that bends"),
        ({"situation": "rigid", "stages": "deformable"}, "cannot have the deformable stage"),
        ({"moving": Image(np.eye(30), np.diag([0.1, 500, 1]), "odd")}, "odd has voxels of .* different units"),
        ({"moving": Image(np.eye(30), np.diag([0.002, 0.002, 1]), "tiny")}, "tiny 0.06 mm; .* wrong unit"),
        ({"smothness": 2}, "smothness"),
    ],
)
def test_bad_input_is_refused_with_its_cause(phantom_2d, change, message):
    with pytest.raises(InputError, match=message):
        register(**{"fixed": phantom_2d.fixed, "moving": phantom_2d.moving, **change})
