import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import InputError
from napari_mmreg.workflows.demo import phantom_case
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.record import read_record


@pytest.fixture
def run(phantom_2d):
    result = mmreg.Result(
        phantom_2d.transform, phantom_2d.fixed.grid, mmreg.RegistrationSettings(seed=4), 1.5, ("doubt",)
    )
    case = replace(phantom_case(phantom_2d), fixed_mask=phantom_2d.fixed.with_array(phantom_2d.fixed.array > 0))
    return replace(mmreg.Run.of(case, result), verdict="accepted", note="très bien")


def test_a_run_of_images_without_files_reopens_after_its_folder_moves(run, tmp_path):
    mmreg.save_run(run, tmp_path / "a")
    found = mmreg.load_run((tmp_path / "a").rename(tmp_path / "b"))
    assert (found.before, found.after, found.verdict, found.note) == (run.before, run.after, "accepted", "très bien")
    assert (found.result.settings, found.result.warnings) == (run.result.settings, ("doubt",))
    assert np.array_equal(found.case.fixed_mask.array, run.case.fixed_mask.array)
    assert np.allclose(found.result.warp(found.case.moving).array, run.result.warp(run.case.moving).array, atol=0.1)
    assert found.case.evaluate(found.result.transform).summary() == pytest.approx(run.after.summary(), abs=1e-3)


def test_a_copy_never_takes_the_place_of_another_input(run, tmp_path):
    mmreg.save_run(run, tmp_path)
    swapped = mmreg.Case(run.case.moving, run.case.fixed, files=CaseFiles(fixed=tmp_path / "input_moving.nii.gz"))
    with pytest.raises(InputError, match=r"input_moving\.nii\.gz is an input"):
        mmreg.save_run(replace(run, case=swapped), tmp_path)
    assert np.array_equal(mmreg.load_run(tmp_path).case.moving.array, run.case.moving.array)


def test_a_run_saved_in_format_1_still_opens():
    run = mmreg.load_run(Path(__file__).with_name("run_format_1"))
    assert (run.verdict, run.case.fixed.name, run.after.names[1]) == ("accepted", "phantom CT", "liver")
    assert run.case.evaluate(run.result.transform).summary()["dice"] == pytest.approx(
        run.after.summary()["dice"], abs=0.01
    )


def test_a_run_whose_images_do_not_overlap_has_a_report(run, tmp_path):
    away = replace(run.result, transform=mmreg.LinearTransform.rigid(0.0, 5000.0))
    mmreg.write_report(mmreg.Run.of(run.case, away), tmp_path / "a.html")
    assert "Checkerboard, after" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_colour_picture_stays_one(run, tmp_path):
    colour = run.case.moving.with_array(np.dstack([run.case.moving.array / 9] * 3).astype(np.uint8))
    mmreg.save_run(replace(run, case=replace(run.case, moving=colour)), tmp_path)
    warped = mmreg.read_image(tmp_path / "warped.nii.gz").array
    assert (warped.shape, warped.dtype) == (colour.array.shape, np.uint8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "upgrade"),
        ({"format": "other"}, "another program"),
        ({"seconds": "soon"}, "damaged.*seconds"),
        ({"fixed_shape": [4, 4, 4]}, "disagree"),
        ({"fixed_affine": [[1, 0, 0], [0, 0, 1]]}, "3×3 affine"),
    ],
)
def test_a_record_that_cannot_be_read_says_why(run, tmp_path, change, cause):
    mmreg.save_run(run, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(json.loads((tmp_path / "run.json").read_text()) | change))
    with pytest.raises(InputError, match=cause):
        read_record(tmp_path)
