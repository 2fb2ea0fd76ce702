"""A saved run knows its inputs by what they hold, replaces only its own files, and is whole or known to be broken."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import InputError
from napari_mmreg.io.identity import digest, file_digest
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.record import read_record


def run_of(case, transform):
    result = mmreg.Result(transform, case.fixed.grid, mmreg.RegistrationSettings(), 1.0, score=0.5)
    return replace(mmreg.Run.of(case, result), verdict="accepted")


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def save(request, phantom_2d):
    """Saves a run of the true transform on some files, as today or without what format 1 lacked."""

    def save(folder, **files):
        mmreg.save_run(run := run_of(CaseFiles(**files).load(), phantom_2d.transform), folder)
        if request.param == 1:
            stored = json.loads((folder / "run.json").read_text())
            del stored["inputs"], stored["outputs"]
            (folder / "run.json").write_text(json.dumps(stored | {"version": 1}))
        return run

    return save


def test_a_digest_is_of_the_values_alone_and_never_changes():
    values = np.arange(12).reshape(3, 4)
    assert digest(values) == digest(np.asfortranarray(values, ">f8")) == "e9b1f44a0d04b68f10e173e765148afe"
    assert digest(values) not in (digest(values.reshape(4, 3)), digest(values[::-1]))


def test_a_series_is_found_again_when_its_number_changes(save, write_series, phantom_files, tmp_path):
    write_series(tmp_path / "scans", 5), write_series(tmp_path / "scans", 6, flipped=True)
    run = save(tmp_path / "run", fixed=phantom_files["fixed"], moving=tmp_path / "scans", moving_series=2)
    write_series(tmp_path / "scans", 1)
    found = mmreg.load_run(tmp_path / "run").case
    assert found.files.moving_series == 3 and np.array_equal(found.moving.array, run.case.moving.array)
    assert "1.2.3.6" not in (tmp_path / "run/run.json").read_text()


@pytest.mark.parametrize("role", ["fixed", "moving", "moving_labels", "fixed_points"])
def test_an_input_that_was_overwritten_is_refused(command, save, phantom_files, tmp_path, role):
    case, other = save(tmp_path / "run", **phantom_files).case, mmreg.phantom((96, 120), seed=5)
    if role == "fixed_points":
        mmreg.write_points(mmreg.Points(case.fixed_points + 3), phantom_files[role])
    else:
        mmreg.write_image(getattr(other, role), phantom_files[role])
    for words in (["report"], ["evaluate"])[: 1 if "_" in role else 2]:
        ended = command(*words, tmp_path / "run")
        assert ended.code == 1 and "changed since" in ended.err
    assert not (tmp_path / "run/report.html").exists()


def test_a_folder_with_the_inputs_and_the_run_can_be_renamed(command, save, phantom_files, tmp_path):
    (tmp_path / "a/scans").mkdir(parents=True)
    files = {role: path.rename(tmp_path / "a/scans" / path.name) for role, path in phantom_files.items()}
    run = save(tmp_path / "a/runs/1", **files)
    folder = (tmp_path / "a").rename(tmp_path / "b") / "runs/1"
    assert np.array_equal(mmreg.load_run(folder).case.moving_points, run.case.moving_points)
    assert command("export", folder, "--inverse", "-o", tmp_path / "back.nii").code == 0
    assert "is an input" in command("export", folder, "-o", tmp_path / "b/scans/fixed.nii.gz").err


def test_a_second_run_removes_its_own_files_and_none_of_the_users(command, save, phantom_files, tmp_path):
    folder, scans = tmp_path / "run", {side: phantom_files[side] for side in ("fixed", "moving")}
    save(folder, **phantom_files)
    command("report", folder)
    save(folder, **scans)
    assert {file.name for file in folder.iterdir()} == {"run.json", "transform.h5", "warped.nii.gz"}
    command("apply", folder, phantom_files["moving_labels"], "-o", folder / "warped_labels.nii.gz")
    for name in ("report.html", "preview.jpg"):
        (folder / name).write_text("mine")
    theirs = {name: (folder / name).read_bytes() for name in ("report.html", "preview.jpg", "warped_labels.nii.gz")}
    save(folder, **scans)
    with pytest.raises(InputError, match=r"warped_labels\.nii\.gz is not mmreg's own"):
        save(folder, **phantom_files)
    assert "report.html is not mmreg's own" in command("report", folder).err
    assert theirs == {name: (folder / name).read_bytes() for name in theirs}


@pytest.fixture
def two_runs(phantom_files, phantom_2d):
    case = CaseFiles(**phantom_files).load()
    return [run_of(case, transform) for transform in (phantom_2d.transform, mmreg.LinearTransform.identity(2))]


def test_saves_at_the_same_time_leave_one_whole_run(two_runs, tmp_path, monkeypatch):
    rename, both = Path.replace, threading.Barrier(2)

    def in_step(path, target):
        """If nothing keeps the two saves apart, each file is renamed by both before the next is by either."""
        if not both.broken:
            try:
                both.wait(0.5)
                entered.append(target.name)
            except threading.BrokenBarrierError:
                pass
        return rename(path, target)

    entered = []
    monkeypatch.setattr(
        Path, "replace", lambda path, target: (in_step if target.parent.name == "run" else rename)(path, target)
    )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(mmreg.save_run, two_runs, [tmp_path / "run"] * 2))
    outputs = read_record(tmp_path / "run").outputs
    assert not entered and outputs == {name: file_digest(tmp_path / "run" / name) for name in outputs}


@pytest.mark.parametrize("name", ["run.json", "transform.h5", "warped.nii.gz"])
def test_a_save_that_is_cut_short_is_recognised_and_can_be_redone(two_runs, tmp_path, monkeypatch, name):
    folder, rename = tmp_path / "run", Path.replace
    mmreg.save_run(two_runs[0], folder)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda path, target: 1 / 0 if target == folder / name else rename(path, target))
        mmreg.save_run(two_runs[1], folder)
    with pytest.raises(InputError, match="is broken"):
        mmreg.load_run(folder)
    mmreg.save_run(two_runs[1], folder)
    assert mmreg.load_run(folder).after == two_runs[1].after


def test_a_verdict_never_lands_on_another_transform(two_runs, tmp_path):
    for run, name in zip(two_runs, "ab", strict=True):
        mmreg.save_run(run, tmp_path / name)
    with pytest.raises(InputError, match="now holds another result"):
        mmreg.record_review(tmp_path / "a", "rejected", "", of=two_runs[1].result.transform)
    shutil.copy(tmp_path / "b/transform.h5", tmp_path / "a")
    with pytest.raises(InputError, match="not the one that"):
        mmreg.load_run(tmp_path / "a")


@pytest.mark.parametrize("review", [("accept", ""), ("accepted", None)])
def test_a_mistyped_review_does_not_damage_the_run(two_runs, tmp_path, review):
    mmreg.save_run(two_runs[0], tmp_path / "a")
    with pytest.raises(InputError, match="'accepted', 'rejected' or None"):
        mmreg.record_review(tmp_path / "a", *review)
    assert read_record(tmp_path / "a").verdict == "accepted"


def test_a_sagittal_slice_is_written_where_it_lay(command, phantom_2d, tmp_path):
    affine = np.array([[0, 0, 4.0, 30], [2, 0, 0, -90], [0, 2, 0, -70], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(phantom_2d.fixed.array.T[..., None], affine), path := tmp_path / "slice.nii")
    mmreg.save_run(run_of(CaseFiles(fixed=path, moving=path).load(), mmreg.LinearTransform.identity(2)), tmp_path / "a")
    command("apply", tmp_path / "a", path, "-o", tmp_path / "again.nii")
    for written in (tmp_path / "a/warped.nii.gz", tmp_path / "again.nii"):
        assert np.allclose(nibabel.load(written).affine, affine, atol=1e-4)
