"""What users stored with version 0.2.0 opens whole. Those of 0.1.0 lie beside the tests of their readers.

`0.2.0/` holds what that version wrote from the phantom: models of format 2, and two runs with a workspace of each.
`volumes` has a NIfTI without form codes, and `pictures` a JPEG at 72 dots per inch, both of which it placed otherwise
than today's readers do. Never rewrite these files.
"""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg.viewer.storage.workspace_file import read_snapshot

STORED = Path(__file__).with_name("0.2.0")
RUNS = ["volumes", "pictures"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "moved")


def assert_warps_as_it_did(result, moving_labels, folder):
    then = np.asarray(nibabel.load(folder / "warped_labels.nii.gz").dataobj).T
    assert np.mean(result.warp(moving_labels, labels=True).array == then) > 0.999


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_its_review_and_shows_the_same_alignment(stored, name):
    run, record = mmreg.load_run(stored / name), json.loads((stored / name / "run.json").read_bytes())
    assert (run.verdict, run.note, run.result.warnings) == ("accepted", "très bien", ("a doubt",))
    assert run.result.settings.smoothness == record["settings"]["smoothness"]
    assert np.allclose(run.case.fixed.affine, record["fixed_affine"])
    assert_warps_as_it_did(run.result, run.case.moving_labels, stored / name)
    now, then = run.case.evaluate(run.result.transform).summary(), run.after.summary()
    assert [now["dice"], now["landmark_mm"]] == pytest.approx([then["dice"], then["landmark_mm"]], abs=1e-3)
    if name == "volumes":
        assert run.case.fixed_mask.array.any() and run.case.initial and len(run.case.moving_landmarks) == 4


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_saved_again_keeps_its_alignment(stored, name):
    mmreg.save_run(mmreg.load_run(stored / name), stored / "again")
    run = mmreg.load_run(stored / "again")
    assert_warps_as_it_did(run.result, run.case.moving_labels, stored / name)
    dice = run.case.evaluate(run.result.transform).summary()["dice"]
    assert dice == pytest.approx(run.after.summary()["dice"], abs=1e-3)


@pytest.mark.parametrize(("name", "fixed", "moving"), [("volumes", "nii.gz", "seg.nrrd"), ("pictures", "tif", "png")])
@pytest.mark.parametrize("saved_again", [False, True])
def test_further_files_are_placed_as_the_run_expects(stored, command, name, fixed, moving, saved_again):
    folder, run = stored / name, mmreg.load_run(stored / name)
    labels = {"fixed_labels": folder / f"ct_organs.{fixed}", "moving_labels": folder / f"mr_organs.{moving}"}
    if saved_again:
        mmreg.save_run(run, folder := stored / "again")
    command("apply", folder, labels["fixed_labels"], "--inverse", "--labels", "-o", stored / "back.nii")
    same = mmreg.read_labels(stored / "back.nii").array == run.case.moving_labels.array
    assert same[run.case.moving_labels.array > 0].mean() > 0.7
    command("evaluate", folder, "-o", stored / "figures.json", **labels)
    dice = json.loads((stored / "figures.json").read_bytes())["after"]["dice"]
    assert dice == pytest.approx(run.after.summary()["dice"], abs=1e-3)


@pytest.mark.parametrize(("name", "layers", "points"), [("volumes", 5, 10), ("pictures", 4, 6)])
def test_a_workspace_has_its_layers_and_shows_the_same_alignment(stored, name, layers, points):
    from napari.components import ViewerModel

    from napari_mmreg.viewer.state.snapshot import prepare
    from napari_mmreg.viewer.state.workspace import workspace_of

    viewer = ViewerModel()
    workspace = workspace_of(viewer)
    added = prepare(read_snapshot(stored / f"{name}.mmws", pytest.fail))(workspace)
    (run,) = workspace.runs
    assert (len(added), len(workspace.points), run.verdict, run.note) == (layers, points, "accepted", "très bien")
    assert workspace.roles["moving_labels"].name.startswith("mr_organs")
    then = np.asarray(nibabel.load(stored / name / "warped.nii.gz").dataobj).T
    now = mmreg.resample(run.moving.image, run.fixed.image.grid, run.transform).array
    assert np.allclose(now, then, atol=0.1)


@pytest.mark.parametrize("method", ["embedding", "hashing", "histogram", "lmca", "regression", "segmentation"])
def test_a_model_of_format_2_still_aligns_the_phantom(phantom_2d, method):
    """Each was trained on other people's 2D phantoms, and brought 12.7 mm down to 2.3 or less, or LMCA to 4.8."""
    model, points = mmreg.load_model(STORED / f"{method}.mmreg"), phantom_2d.organ_points()
    result = mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity=model.insisting(), situation="same-person")
    errors = np.linalg.norm(result.transform.map_points(points) - phantom_2d.transform.map_points(points), axis=1)
    assert model.info.method == method and errors.mean() < (6 if method == "lmca" else 3)


def test_a_segmenter_of_format_2_finds_what_it_found_then(phantom_2d):
    model = mmreg.load_model(STORED / "segmentation.mmreg")
    sizes = [np.bincount(model.segment(image).array.ravel()) for image in (phantom_2d.fixed, phantom_2d.moving)]
    np.testing.assert_allclose(sizes, [[9949, 973, 158, 137, 155, 148], [9889, 902, 142, 190, 208, 189]], atol=5)
