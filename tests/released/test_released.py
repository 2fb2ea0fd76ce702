"""What users stored with each release opens whole. That of 0.1.0 lies beside the tests of its readers.

Each folder holds what that version wrote from the phantom. Never rewrite these files.

0.2.0: models of format 2, and two runs with a workspace of each, both of format 1. `volumes` has a NIfTI without form
codes, and `pictures` a JPEG at 72 dots per inch, both of which it placed otherwise than today's readers do.

0.3.0: models of format 3, and a run and a workspace of format 2. The run has overlapping labels, named points and an
assessment. The workspace adds a model, and a PET with strokes that is aligned by a chain.
"""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from napari.components import ViewerModel

import napari_mmreg as mmreg
from napari_mmreg.viewer.state.chains import alignment_of
from napari_mmreg.viewer.state.classes import Classes
from napari_mmreg.viewer.state.snapshot import from_run_folder, prepare
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.storage.study_export import recorded
from napari_mmreg.viewer.storage.workspace_file import read_snapshot

STORED = Path(__file__).parent
RUNS = ["0.2.0/volumes", "0.2.0/pictures", "0.3.0/volumes"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "moved", ignore=shutil.ignore_patterns("*.mmreg", "*.py*"))


def opened(path):
    """A windowless viewer with a stored workspace, and the layers that this added."""
    viewer = ViewerModel()
    return viewer, prepare(read_snapshot(path, pytest.fail))(workspace_of(viewer))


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
    if name.endswith("volumes"):
        assert run.case.fixed_mask.array.any() and run.case.initial and len(run.case.moving_landmarks) == 4


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_saved_again_keeps_its_alignment(stored, name):
    mmreg.save_run(mmreg.load_run(stored / name), stored / "again")
    run = mmreg.load_run(stored / "again")
    assert_warps_as_it_did(run.result, run.case.moving_labels, stored / name)
    dice = run.case.evaluate(run.result.transform).summary()["dice"]
    assert dice == pytest.approx(run.after.summary()["dice"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "fixed", "moving"), [("0.2.0/volumes", "nii.gz", "seg.nrrd"), ("0.2.0/pictures", "tif", "png")]
)
@pytest.mark.parametrize("saved_again", ["", "in Python", "in the viewer"])
def test_further_files_are_placed_as_the_run_expects(stored, command, name, fixed, moving, saved_again):
    folder, run = stored / name, mmreg.load_run(stored / name)
    labels = {"fixed_labels": folder / f"ct_organs.{fixed}", "moving_labels": folder / f"mr_organs.{moving}"}
    if saved_again == "in the viewer":
        viewer = ViewerModel()
        prepare(from_run_folder(folder, print))(workspace := workspace_of(viewer))
        run = recorded(workspace, workspace.shown)()
    if saved_again:
        mmreg.save_run(run, folder := stored / "again")
    command("apply", folder, labels["fixed_labels"], "--inverse", "--labels", "-o", stored / "back.nii")
    same = mmreg.read_labels(stored / "back.nii").array == run.case.moving_labels.array
    assert same[run.case.moving_labels.array > 0].mean() > 0.7
    command("evaluate", folder, "-o", stored / "figures.json", **labels)
    dice = json.loads((stored / "figures.json").read_bytes())["after"]["dice"]
    assert dice == pytest.approx(run.after.summary()["dice"], abs=1e-3)


@pytest.mark.parametrize(("name", "layers", "points"), list(zip(RUNS, (5, 4, 8), (10, 6, 10), strict=True)))
def test_a_workspace_has_its_layers_and_shows_the_same_alignment(stored, name, layers, points):
    viewer, added = opened(stored / f"{name}.mmws")
    run = (workspace := workspace_of(viewer)).shown
    assert (len(added), len(workspace.points), run.verdict, run.note) == (layers, points, "accepted", "très bien")
    assert workspace.roles["moving_labels"].name.startswith("mr_organs")
    then = np.asarray(nibabel.load(stored / name / "warped.nii.gz").dataobj).T
    now = mmreg.resample(run.moving.image, run.fixed.image.grid, run.transform).array
    assert np.allclose(now, then, atol=0.1)


def test_what_format_2_added_to_runs_and_workspaces_is_kept(stored):
    run, (viewer, _) = mmreg.load_run(stored / "0.3.0/volumes"), opened(stored / "0.3.0/volumes.mmws")
    workspace, pet = workspace_of(viewer), viewer.layers["pet"]
    for one in (run, recorded(workspace, workspace.shown)()):
        entries, labels = one.assessment, one.case.moving_labels
        assert (entries.reviewer, str(entries.date), entries.level, entries.names[1]) == ("QA", "2020-01-02", 1, "MR")
        assert (entries.tolerances.distance_mm, entries.pictures[0].caption) == (2, "At the liver")
        assert (one.result.situation, one.edits[0].most_mm, one.case.point_names[0]) == ("same-person", 2, "u")
        assert labels.names[9] == "body" and labels.mask(9)[labels.mask(1)].all()
        assert one.result.plan.stages[-1] == "deformable" and one.result.score > 0 and one.result.guides
    assert alignment_of(workspace, pet) is workspace.runs[2] and workspace.runs[2].links == (1, 2)
    classes = workspace.part(Classes)
    assert classes.labels_of(pet).data.sum() == 2 and classes.names[1] == "lesion"
    assert workspace.models["ct-mr"].info.method == "bmm"


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.mmreg")), ids=lambda path: f"{path.parent.name} {path.stem}")
def test_a_model_still_aligns_the_phantom(phantom_2d, path):
    """Each was trained on other people's 2D phantoms, and brought 12.7 mm down to 2.3: BMM to 3, LMCA to 4.8."""
    model, points = mmreg.load_model(path), phantom_2d.organ_points()
    result = mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity=model.insisting(), situation="same-person")
    errors = np.linalg.norm(result.transform.map_points(points) - phantom_2d.transform.map_points(points), axis=1)
    assert model.info.method == path.stem and errors.mean() < {"lmca": 6, "bmm": 4}.get(path.stem, 3)


@pytest.mark.parametrize(
    ("version", "then"),
    [
        ("0.2.0", [[9949, 973, 158, 137, 155, 148], [9889, 902, 142, 190, 208, 189]]),
        ("0.3.0", [[9940, 974, 160, 204, 157, 85], [9903, 935, 93, 197, 204, 188]]),
    ],
)
def test_a_segmenter_finds_what_it_found_then(phantom_2d, version, then):
    model = mmreg.load_model(STORED / version / "segmentation.mmreg")
    sizes = [np.bincount(model.segment(image).array.ravel()) for image in (phantom_2d.fixed, phantom_2d.moving)]
    np.testing.assert_allclose(sizes, then, atol=5)
