"""The working grid's cap is lowered, so that small scans count as large."""

import threading
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Cancelled, register, set_threads
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, resample
from napari_mmreg.registration.full_resolution import closeup, stage

FLAT, SOLID = (400, 440), (80, 84, 88)


@cache
def scans(shape, bend=3.0, blur=0.0, noise=0.02, pose=1.0):
    """Texture at every scale, in two contrasts of which only the first decides the second."""
    rng, grid, n = np.random.default_rng(0), Grid.aligned(shape), len(shape)
    layers = [ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma) for sigma in (1, 2.5, 6)]
    tissue = Image(sum(layer / layer.std() for layer in layers) / 2, grid.affine)
    lattice = Grid.covering(grid.corners(shape[0]), shape[0] / 3)
    spline = BSplineTransform(Image(rng.uniform(-bend, bend, (*lattice.shape, n)), lattice.affine))
    truth = spline.then(LinearTransform.rigid(np.full(2 * n - 3, 0.02 * pose), 1.3 * pose, grid.centre))
    arrays = np.tanh(resample(tissue, grid, truth, fill=np.nan).array), np.sin(1.3 * tissue.array + 2)
    fixed, moving = (
        Image(ndimage.gaussian_filter(array, blur) + noise * rng.standard_normal(shape), grid.affine)
        for array in arrays
    )
    points = grid.to_world(rng.uniform(0.2, 0.8, (500, n)) * shape)

    def error(transform, kept=slice(None)):
        return np.linalg.norm(transform.map_points(points) - truth.map_points(points), axis=1)[kept].mean()

    return SimpleNamespace(fixed=fixed, moving=moving, truth=truth, points=points, error=error)


@pytest.fixture
def run(monkeypatch):
    """Registers on a working grid of a sixteenth of the voxels, and with `finish=False` only there."""

    for module in (closeup, stage):
        monkeypatch.setattr(module, "FEW_WINDOWS", 3000)

    def capped(case, finish=True, **options):
        with monkeypatch.context() as patch:
            patch.setattr("napari_mmreg.preparation.grids.MAX_WORKING_VOXELS", case.fixed.grid.size // 16)
            if not finish:
                patch.setattr("napari_mmreg.registration.pipeline.finer_voxels_mm", lambda run: [])
            return register(options.pop("fixed", case.fixed), options.pop("moving", case.moving), **options)

    return capped


@pytest.mark.parametrize(("shape", "sizes"), [(FLAT, (2, 1)), (SOLID, (1,))])
def test_the_scans_own_voxels_halve_the_error_of_a_deformation(run, shape, sizes):
    case = scans(shape)
    coarse, result = run(case, False, situation="same-person"), run(case, situation="same-person")
    assert case.error(result.transform) < case.error(coarse.transform) / 2
    assert result.plan.finished_mm == sizes and result.reliable
    assert [type(part) for part in result.transform.parts] == [BSplineTransform, LinearTransform]
    assert np.linalg.det(result.transform.jacobians(case.fixed.grid[::4, ::4].points())).min() > 0


@pytest.mark.parametrize("shape", [FLAT, SOLID])
def test_a_rigid_result_gains_too_and_stays_rigid(run, shape):
    case = scans(shape, bend=0.0)
    coarse, result = run(case, False), run(case)
    assert case.error(result.transform) < case.error(coarse.transform) / 2
    turn = result.transform.matrix[:-1, :-1]
    assert result.stages == ("rigid",) and np.allclose(turn.T @ turn, np.eye(len(shape)), atol=1e-5)


def test_a_bend_that_only_fine_detail_shows_is_followed_unless_nothing_may_bend(run, monkeypatch):
    monkeypatch.setattr("napari_mmreg.registration.course.bends", lambda *arguments, **options: False)
    case = scans(FLAT, bend=2.4)
    coarse, result = run(case, False), run(case)
    assert coarse.situation == "rigid" and result.situation == "same-person" and "deformable" in result.stages
    assert case.error(result.transform) < case.error(coarse.transform) / 3
    assert isinstance(run(case, situation="rigid").transform, LinearTransform)


def test_scans_that_match_as_they_lie_stay_there(run):
    assert np.array_equal(run(scans(FLAT, bend=0.0, pose=0.03)).transform.matrix, np.eye(3))


@pytest.mark.parametrize("flaws", [{"blur": 4.0, "noise": 0.1}, {"noise": 1.2}], ids=["blurred", "noisy"])
def test_voxels_that_hold_no_finer_detail_are_not_fitted(run, monkeypatch, flaws):
    case, fitted = scans(SOLID, **flaws), []
    monkeypatch.setattr(stage._Alignment, "improve", lambda *arguments: fitted.append(arguments))
    coarse, result = run(case, False, situation="same-person"), run(case, situation="same-person")
    assert not fitted and not result.plan.finished_mm
    assert np.array_equal(result.transform.map_points(case.points), coarse.transform.map_points(case.points))


def test_a_fit_that_does_not_help_is_dropped(run, monkeypatch):
    monkeypatch.setattr(stage, "_PROMISING", -1)
    case = scans(SOLID, blur=4.0, noise=0.1)
    coarse, result = run(case, False, situation="same-person"), run(case, situation="same-person")
    assert np.array_equal(result.transform.map_points(case.points), coarse.transform.map_points(case.points))


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_what_a_mask_leaves_out_does_not_pull(run, side):
    case = scans(FLAT, bend=0.0)
    image, right = getattr(case, side), np.indices(FLAT)[1] > 180
    displaced = image.with_array(np.where(right, np.roll(image.array, 1, 0), image.array))
    result = run(case, situation="rigid", **{side: displaced, f"{side}_mask": image.with_array(~right)})
    assert result.plan.finished_mm and case.error(result.transform) < 0.05


def test_a_landmark_stays_met_though_the_detail_says_otherwise(run):
    case = scans(FLAT)
    points = case.points[:1]
    partners, free = case.truth.map_points(points) + 1, {"situation": "same-person", "smoothness": 0.05}
    result = run(case, landmarks=(points, partners), **free)
    assert result.plan.finished_mm
    assert np.linalg.norm(result.transform.map_points(points) - partners) < 0.5  # the detail alone leaves 1.4


def test_control_points_are_spread_as_far_as_the_scans_allow_unless_their_spacing_is_given(run):
    case = scans(FLAT, noise=0.1)
    chosen, given = (run(case, situation="same-person", grid_spacing_mm=spacing) for spacing in (None, 14))
    spacings = [result.transform.parts[0].coefficients_mm.grid.spacing_mm[0] for result in (chosen, given)]
    assert given.plan.finished_mm and spacings[0] > 30 and spacings[1] == pytest.approx(14)
    assert case.error(chosen.transform) < case.error(given.transform)


def test_it_finishes_after_an_initial_deformation_and_with_other_voxels_and_axes(run):
    case = scans(FLAT, bend=6.0)
    start = scans(FLAT).truth
    finer = resample(case.moving, Grid.covering(case.moving.grid.corners(), 0.5))
    turned = Image(finer.array.T, finer.affine[:, [1, 0, 2]])
    coarse, result = (run(case, finish, moving=turned, initial=start) for finish in (False, True))
    assert result.plan.finished_mm[-1] == 1 and case.error(result.transform) < case.error(coarse.transform) / 2


def test_neither_threads_nor_progress_change_the_result(run):
    case, reports = scans(FLAT), []
    try:
        set_threads(1)
        alone = run(case)
        set_threads(3)
        shared = run(case, progress=reports.append)
    finally:
        set_threads(None)
    assert np.array_equal(alone.transform.map_points(case.points), shared.transform.map_points(case.points))
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert len({report.fraction for report in reports if report.stage == "full resolution"}) > 5


def test_it_can_be_cancelled(run):
    cancel, late = threading.Event(), []

    def progress(report):
        late.extend([report] * cancel.is_set())
        if report.stage == "full resolution" and report.fraction > 0.5:
            cancel.set()

    with pytest.raises(Cancelled):
        run(scans(FLAT), progress=progress, cancel=cancel)
    assert not late
