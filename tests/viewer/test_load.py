import json
import zipfile
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from napari.components import ViewerModel
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent

from napari_mmreg import InputError, RegistrationSettings, Result, io
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.storage import autosave, workspace_file
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets.load.recovery import RecoveryOffer
from napari_mmreg.viewer.widgets.load.widget import Load
from napari_mmreg.workflows import open_data
from napari_mmreg.workflows.adaptive import AdaptiveResult
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.run import (
    Run,
    save_run,
)


@pytest.fixture
def files(tmp_path, phantom_2d):
    paths = [tmp_path / "scans" / name for name in ("ct.nii.gz", "mr.nrrd")]
    for image, path in zip((phantom_2d.fixed, phantom_2d.moving), paths, strict=True):
        io.write_image(image, path)
    return paths


@pytest.fixture
def load(qapp, model):
    return Load(model)


@pytest.fixture
def painted(load, files, finish):
    """The Load widget of a viewer with two files open, and a stroke on a labels layer."""
    load.open(files)
    finish(load)
    load.viewer.add_labels(np.zeros((96, 120), np.uint8), name="outline").paint((40, 50), 2)
    return load


def test_dropped_files_open_with_their_roles_and_a_bad_one_does_not_stop_them(load, files, finish, tmp_path):
    (tmp_path / "cut.nii.gz").write_bytes(files[0].read_bytes()[:900])
    dropped = QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(path)) for path in (tmp_path / "cut.nii.gz", *files)])
    load.dropEvent(
        QDropEvent(
            QPointF(), Qt.DropAction.CopyAction, dropped, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        )
    )
    assert "cut.nii.gz is truncated" in finish(load)
    assert [load.workspace.roles[side].name for side in ("fixed", "moving")] == ["ct.nii.gz", "mr.nrrd"]
    assert load.scans.about.text() == "120×96 of 2.67×2.67 mm"
    load.scans.presets.textActivated.emit("CT lung")
    finish(load)
    assert list(load.workspace.roles["fixed"].contrast_limits) == [-1350, 150]


def test_the_user_picks_the_volume_of_a_4d_file(load, finish, answer, tmp_path):
    volumes = np.random.default_rng(0).random((6, 7, 8, 3), np.float32)
    sagittal = np.array([[0, 0, 3, 0], [1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(volumes, sagittal), tmp_path / "series.nii")
    answer(tmp_path / "series.nii")
    load.files_button.click()
    assert "3 series or volumes" in finish(load) and not load.viewer.layers
    load.series.setCurrentRow(1)
    load.choose_button.click()
    finish(load)
    assert np.array_equal(load.workspace.snapshot("fixed")().image.array, volumes[..., 1].T)
    assert load.scans.about.text() == "6×7×8 of 1×2×3 mm, sagittal (ASR)"


def test_a_deleted_image_is_reported_until_another_takes_its_place(painted, phantom_2d):
    painted.viewer.layers.remove("mr.nrrd")
    assert painted.runner.message.text() == "mr.nrrd was deleted; choose another layer as moving."
    add_image(painted.viewer, phantom_2d.aligned)
    assert painted.runner.message.text() == "" and painted.workspace.roles["moving"].name == phantom_2d.aligned.name


def test_the_first_version_of_the_workspace_file_still_opens():
    stored = workspace_file.read_snapshot(Path(__file__).with_name("phantom_v1.mmws"), print)
    ((run, _),) = stored.runs
    assert run.similarity is stored.models["ct-mr"] and run.verdict == "accepted"
    scans = [stored.study.scans[index] for index in (stored.study.fixed, stored.study.moving)]
    assert len(scans[1].matches[stored.study.reference]) == 1
    fixed, moving = (stored.layers[scan.labels].scan.image for scan in scans)
    assert (run.result.warp(moving, labels=True).array == fixed.array).mean() > 0.95 and fixed.names[1] == "liver"


def test_a_folder_without_images_gets_a_message(load, finish, tmp_path):
    load.open([tmp_path])
    assert "holds no DICOM images; choose" in finish(load)


def test_the_sample_opens_as_fixed_and_moving(load, files, finish, monkeypatch):
    monkeypatch.setattr(open_data, "fetch_sample", lambda person, contrast: files[contrast == "T2"])
    load.brains_button.click()
    finish(load)
    assert load.workspace.roles["moving"].name == "mr.nrrd"


def test_a_run_folder_opens_in_review(viewer, dock, files, finish, phantom_2d, tmp_path):
    case = replace(CaseFiles(fixed=files[0], moving=files[1]).load(), fixed_mask=phantom_2d.fixed_labels)
    result = Result(phantom_2d.transform, case.fixed.grid, RegistrationSettings(smoothness=3), 1.0)
    save_run(replace(Run.of(case, result), verdict="accepted"), tmp_path / "run")
    load = dock("Load")
    load.open([tmp_path / "run"])
    finish(load)
    run = load.workspace.shown
    assert (run.verdict, run.settings.smoothness, list(run.masks)) == ("accepted", 3, ["fixed_mask"])
    assert load.workspace.is_current(run) and "Colour fusion" in viewer.layers
    assert dock("Review").runs.topLevelItem(0).text(2) == "accepted"


def test_nothing_but_cancel_interrupts_saving(painted, files, finish, answer, tmp_path):
    answer(tmp_path / "work.mmws")
    painted.workspaces.save_button.click()
    assert not painted.scans.presets.isEnabled()
    with pytest.raises(InputError, match="at work"):
        painted.open(files)
    assert finish(painted).startswith("Saved")


def test_a_workspace_comes_back_whole(painted, viewer, dock, finish, answer, phantom_2d, tmp_path):
    old = painted.workspace
    old.roles["moving"].translate += 5
    old.assign("fixed_mask", old.viewer.layers["outline"])
    old.points = (PointPair(np.zeros(2), np.ones(2), "check"),)
    run = replace(old.unregistered()(), transform=phantom_2d.transform, verdict="rejected", note="é")
    old.add_run(replace(run, masks={"fixed_mask": old.snapshot("fixed_mask")().image}))
    answer(tmp_path / "work")
    painted.workspaces.save_button.click()
    finish(painted)
    assert sum(name.endswith(".npy") for name in zipfile.ZipFile(tmp_path / "work.mmws").namelist()) == 1
    load = dock("Load")
    load.open([tmp_path / "work.mmws"])
    finish(load)
    new = load.workspace
    for role in ("fixed", "moving", "fixed_mask"):
        before, after = old.snapshot(role)().image, new.snapshot(role)().image
        assert np.array_equal(before.array, after.array) and np.allclose(before.affine, after.affine)
    assert new.is_current(new.shown) and (new.shown.verdict, new.shown.note) == ("rejected", "é")
    assert np.allclose(new.shown.file_result.transform.map_points([1, 2]), run.file_result.transform.map_points([1, 2]))
    assert (
        np.array_equal(new.points_for("check"), old.points_for("check")) and new.shown.masks["fixed_mask"].array.any()
    )


def test_a_workspace_whose_files_moved_offers_ways_on(painted, files, finish, answer, phantom_2d, tmp_path):
    answer(tmp_path / "work.mmws", tmp_path / "elsewhere")
    painted.workspaces.save_button.click()
    finish(painted)
    (tmp_path / "elsewhere").mkdir()
    files[1].rename(tmp_path / "elsewhere" / files[1].name)
    io.write_image(phantom_2d.aligned, files[1])  # another scan has taken its name
    for way_on, names in (
        ("locate_button", ["ct.nii.gz", "mr.nrrd", "outline"]),
        ("without_button", ["ct.nii.gz", "outline"]),
    ):
        load = Load(ViewerModel())
        load.open([tmp_path / "work.mmws"])
        assert finish(load).startswith(f"Moved or changed: {files[1]}") and not load.viewer.layers
        getattr(load.workspaces, way_on).click()
        finish(load)
        assert [layer.name for layer in load.viewer.layers] == names


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99}, "upgrade"),
        ({"layers": [{"image": 3}]}, "damaged"),
        ({"points": [[[0], [0], "guess"]]}, "damaged"),
        ({"padding": " " * (17 << 20)}, "limits"),
    ],
)
def test_a_damaged_or_newer_workspace_is_refused(tmp_path, change, cause):
    with zipfile.ZipFile(tmp_path / "bad.mmws", "w") as archive:
        archive.writestr("workspace.json", json.dumps({"format": "napari-mmreg workspace", "version": 1} | change))
    with pytest.raises(InputError, match=f"bad.mmws.*{cause}"):
        workspace_file.read_snapshot(tmp_path / "bad.mmws", print)


def test_unsaved_painting_is_offered_back_and_saved_painting_is_not(painted, finish, answer, tmp_path):
    strokes = painted.viewer.layers["outline"].data.copy()
    painted.workspace.part(Autosave).flush().result()
    assert not Load(ViewerModel()).workspace.part(Autosave).abandoned  # its viewer is still open
    (left,) = autosave.folder().iterdir()
    left.rename(left.with_name(f"99999999_{left.name}"))  # as if by a process that has died
    load = Load(ViewerModel())
    load.findChild(RecoveryOffer).restore_button.click()
    finish(load)
    assert (
        np.array_equal(load.viewer.layers["outline"].data, strokes) and load.workspace.roles["moving"].name == "mr.nrrd"
    )
    answer(tmp_path / "work.mmws")
    load.workspaces.save_button.click()
    finish(load)
    load.workspace.part(Autosave).flush().result()
    assert not list(autosave.folder().iterdir())


def test_closing_the_viewer_keeps_the_last_stroke(painted):
    painted.viewer.layers.clear()
    painted.workspace.part(Autosave).flush().result()
    (left,) = Load(ViewerModel()).workspace.part(Autosave).abandoned
    assert workspace_file.read_snapshot(left, print).layers[-1].scan.image.array[40, 50] == 2


def test_four_clicks_lead_from_two_files_to_a_checkerboard(viewer, dock, files, finish, answer):
    load = dock("Load")
    answer(*files)
    load.files_button.click()
    finish(load)
    load.next_button.click()
    register = viewer.window.dock_widgets["Register (napari-mmreg)"]
    register.register_button.click()
    finish(register)
    register.views.buttons["Checkerboard"].click()
    assert load.workspace.shown.number == 1 and np.ptp(viewer.layers["Checkerboard"].data[:]) > 200


def test_an_adaptive_runs_folder_brings_its_model(files, phantom_2d, embedding, tmp_path):
    case, settings = CaseFiles(fixed=files[0], moving=files[1]).load(), RegistrationSettings(similarity="adaptive")
    result = AdaptiveResult(phantom_2d.transform, case.fixed.grid, settings, 1.0, model=embedding)
    save_run(Run.of(case, result), tmp_path / "p01")
    opened = snapshot.from_run_folder(tmp_path / "p01", pytest.fail)
    assert opened.models["learned in p01"] is opened.runs[0][0].similarity
    assert opened.models["learned in p01"].info == embedding.info
