import csv
import threading

import numpy as np
import PIL.Image
import pytest

import napari_mmreg as mmreg
from napari_mmreg import Case, Grid, InputError
from napari_mmreg.workflows.cohorts.curves import curves
from napari_mmreg.workflows.cohorts.sweep import SweepPoint, sweep_pair
from napari_mmreg.workflows.runs.truth import thin_plate_warp


def test_the_command_plots_dice_against_energy_which_smoothness_lowers(command, phantom_files, tmp_path):
    (tmp_path / "a.csv").write_text(
        ",".join(phantom_files) + "\n" + ",".join(path.name for path in phantom_files.values())
    )
    assert command("sweep", tmp_path / "a.csv", "-o", tmp_path, similarity="auto,nmi", smoothness="1,100").code == 0
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [row["similarity"] for row in rows] == ["auto", "auto", "nmi", "nmi"]
    assert float(rows[0]["dice_gain"]) > 0.1 and float(rows[0]["energy"]) > float(rows[1]["energy"])
    assert PIL.Image.open(tmp_path / "sweep.png").width == 2 * 780 + 195  # two panels and the legend


def test_an_aligned_pair_is_scored_under_a_known_deformation(phantom_2d):
    aligned = Case(phantom_2d.fixed, phantom_2d.aligned)
    for point in mmreg.sweep([aligned], ["auto", "unimodal"], [1.0]):
        assert point.synthetic
        assert all(point.measures[key] < point.before[key] / 2 for key in ("landmark_mm", "difference"))


def test_one_pair_with_no_truth_is_swept_as_it_is(phantom_2d):
    ((point, result),) = sweep_pair(Case(phantom_2d.fixed, phantom_2d.moving), smoothness=[2])
    assert list(point.measures) == ["nmi_gain"] and point.measures["nmi_gain"] > 0
    assert result.settings.smoothness == 2


@pytest.mark.parametrize("shape", [(12, 200), (200, 200), (4, 30, 30), (30, 30, 30)])
def test_the_known_deformation_never_folds(shape):
    grid = Grid.aligned(shape, np.array([6.0, 1, 1])[: len(shape)])
    for seed in range(5):
        assert mmreg.jacobian_determinants(thin_plate_warp(grid, np.random.default_rng(seed)), grid).array.min() > 0.1


def test_curves_have_the_mean_and_range_over_the_pairs():
    points = [SweepPoint(pair, "a", k, pair / k, {"dice_gain": pair * k}, 1) for pair in (1, 2, 6) for k in (2, 1)]
    curve = curves(points, "dice_gain")["a"]
    assert np.array_equal([curve.energy, curve.mean, curve.low, curve.high], [[3, 1.5], [3, 6], [1, 2], [6, 12]])


def test_a_sweep_can_be_cancelled_and_refuses_what_it_cannot_do(phantom_2d, tmp_path):
    case, cancel = Case(phantom_2d.fixed, phantom_2d.moving), threading.Event()
    with pytest.raises(mmreg.Cancelled):
        mmreg.sweep([case], cancel=cancel, progress=lambda report: cancel.set())
    with pytest.raises(InputError, match="deformable stage"):
        mmreg.sweep([case], stages="rigid")
    with pytest.raises(InputError, match="reference"):
        next(sweep_pair(case, "unimodal"))
    (tmp_path / "a.csv").write_text("fixed,moving\na.nii,b.nii")
    with pytest.raises(InputError, match=r"line 2 names .*a\.nii"):
        mmreg.sweep(tmp_path / "a.csv")
    mmreg.write_image(phantom_2d.fixed, tmp_path / "a.nii")
    (tmp_path / "b.nii").write_text("no image")
    (tmp_path / "a.csv").write_text("fixed,moving\na.nii,a.nii\na.nii,b.nii")
    with pytest.raises(InputError, match=r"b\.nii is truncated"):
        mmreg.sweep(tmp_path / "a.csv", progress=pytest.fail)


def test_a_sweep_of_adaptive_learns(phantom_2d, brief_learning):
    reports = []
    case = Case(phantom_2d.fixed, phantom_2d.moving)
    ((point, result),) = sweep_pair(case, "adaptive", [1], progress=reports.append)
    assert point.similarity == "adaptive" and result.model and "learning" in {report.stage for report in reports}


def test_one_similarity_and_an_array_of_smoothness_will_do(phantom_2d):
    points = mmreg.sweep([Case(phantom_2d.fixed, phantom_2d.aligned)], "nmi", np.geomspace(1, 10, 2))
    assert [(point.similarity, point.smoothness) for point in points] == [("nmi", 1), ("nmi", 10)]
