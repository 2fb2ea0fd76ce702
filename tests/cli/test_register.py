import json
import os
import signal

import numpy as np
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg
from napari_mmreg.workflows.runs import run as runs
from napari_mmreg.workflows.runs.record import read_record, save_review


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_run_aligns_the_phantom_and_simpleitk_repeats_its_image(command, phantom_files, tmp_path):
    fixed, moving = phantom_files.pop("fixed"), phantom_files.pop("moving")
    ended = command("register", fixed, moving, "-o", tmp_path / "run", smoothness=2, seed=3, **phantom_files)
    assert ended.code == 0 and "Mean Dice" in ended.out
    assert set(contents(tmp_path / "run")) == {"run.json", "transform.h5", "warped.nii.gz", "warped_labels.nii.gz"}
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert (record["version"], record["settings"]["smoothness"], record["settings"]["seed"]) == (2, 2, 3)
    assert np.mean(record["after"]["landmark_mm"]) < np.mean(record["before"]["landmark_mm"]) / 2
    again = sitk.Resample(
        sitk.ReadImage(moving), sitk.ReadImage(fixed), sitk.ReadTransform(tmp_path / "run/transform.h5")
    )
    assert np.abs(sitk.GetArrayFromImage(again) - mmreg.read_image(tmp_path / "run/warped.nii.gz").array).mean() < 0.05


def test_every_input_reaches_the_engine_and_its_warnings_reach_the_user(command, phantom_files, true_run, monkeypatch):
    seen = {}

    def register(fixed, moving, **options):
        seen.update(options)
        return mmreg.Result(options["initial"], fixed.grid, mmreg.RegistrationSettings(), 1, ("Look [b]closely.",))

    monkeypatch.setattr("napari_mmreg.workflows.runs.cases.register", register)
    given = {
        "fixed_mask": phantom_files["fixed_labels"],
        "moving_mask": phantom_files["moving_labels"],
        "fixed_landmarks": phantom_files["fixed_points"],
        "moving_landmarks": phantom_files["moving_points"],
        "initial": true_run,
    }
    ended = command(
        "register", phantom_files["fixed"], phantom_files["moving"], "-o", true_run, similarity="NMI", **given
    )
    assert "warning: Look [b]closely." in ended.err
    assert (seen["similarity"], seen["fixed_mask"].name, seen["moving_mask"].name) == (
        "nmi",
        "fixed_labels.nii.gz",
        "moving_labels.nii.gz",
    )
    assert np.allclose(seen["initial"].map_points(seen["landmarks"][0].positions), seen["landmarks"][1], atol=1e-3)
    run = mmreg.load_run(true_run)
    assert run.result.warnings == ("Look [b]closely.",)
    assert run.case.files.initial.name == "input_initial.h5"  # as the transform it started from was replaced
    assert not (true_run / "warped_labels.nii.gz").exists()


@pytest.mark.parametrize(
    ("moving", "options", "cause"),
    [
        ("absent.nii", {}, "absent.nii does not exist"),
        ("cut.mha", {}, "cut.mha is truncated"),
        ("volume.nii", {}, "volume.nii is 3D"),
        ("flat.nii", {}, "flat.nii"),
        ("run/warped.nii.gz", {}, "is an input"),
        ("moving.nii.gz", {"fixed_mask": "flat.nii"}, "flat.nii"),
        ("moving.nii.gz", {"initial": "cut.h5"}, "cut.h5 is truncated"),
        ("moving.nii.gz", {"fixed_landmarks": "fixed_points.csv"}, "200 fixed and 0 moving landmarks"),
        ("moving.nii.gz", {"fixed_points": "far.csv", "moving_points": "far.csv"}, "outside fixed.nii.gz"),
        ("moving.nii.gz", {"stages": "affine,rigid"}, "in that order"),
        ("moving.nii.gz", {"similarity": "best"}, "no similarity called 'best'"),
        ("moving.nii.gz", {"similarity": "absent.mmreg"}, "absent.mmreg"),
        ("moving.nii.gz", {"threads": 0}, "at least 1"),
    ],
)
def test_bad_input_gets_one_line_and_keeps_the_previous_run(
    command, true_run, phantom_2d, monkeypatch, moving, options, cause
):
    monkeypatch.chdir(true_run.parent)
    mmreg.write_image(phantom_2d.moving, "cut.mha")
    phantom_2d.transform.save("cut.h5")
    for name in ("cut.mha", "cut.h5"):
        os.truncate(name, 2000)
    mmreg.write_image(mmreg.Image(np.ones((4, 4, 4)), np.eye(4)), "volume.nii")
    mmreg.write_image(phantom_2d.fixed.with_array(phantom_2d.fixed.array * 0), "flat.nii")
    mmreg.write_points(mmreg.Points(np.full((3, 2), 999.0)), "far.csv")
    earlier = contents(true_run)
    ended = command("register", "fixed.nii.gz", moving, "-o", "run", **options)
    assert ended.code == 1 and cause in ended.err and len(ended.err.splitlines()) == 1
    assert contents(true_run) == earlier


@pytest.mark.parametrize("name", ["warped.nii.gz", "transform.h5", "run.json"])
def test_another_programs_files_are_not_replaced(command, phantom_files, tmp_path, name):
    (tmp_path / name).write_text("theirs")
    earlier = contents(tmp_path)
    ended = command("register", phantom_files["fixed"], phantom_files["moving"], "-o", tmp_path, stages="rigid")
    assert ended.code == 1 and f"{name} is not mmreg's own" in ended.err and contents(tmp_path) == earlier


def test_a_review_outlives_its_run_but_is_no_verdict_on_another_result(command, phantom_files, tmp_path):
    def review_after(stages):
        command("register", phantom_files["fixed"], phantom_files["moving"], "-o", tmp_path, stages=stages)
        return (record := read_record(tmp_path)).verdict, record.note

    assert review_after("rigid") == (None, "")
    save_review(tmp_path, "rejected", "Liver is off.")
    assert review_after("rigid") == ("rejected", "Liver is off.")
    for stages in ("affine", "rigid"):
        assert review_after(stages) == (None, "An earlier result was rejected. Liver is off.")


def test_the_review_of_one_patient_does_not_pass_to_the_next(command, phantom_files, true_run):
    save_review(true_run, "accepted", "Mr Doe's liver fits.", mmreg.Assessment(names=("Doe CT", "Doe MR")))
    mmreg.write_image(mmreg.phantom((96, 120), seed=1).moving, phantom_files["moving"])
    assert (
        command("register", phantom_files["fixed"], phantom_files["moving"], "-o", true_run, stages="rigid").code == 0
    )
    assert "Doe" not in (true_run / "run.json").read_text()


def test_a_model_file_is_a_similarity_and_its_sides_can_be_forced(command, phantom_files, phantom_2d, tmp_path):
    mmreg.train("histogram", [(phantom_2d.fixed, phantom_2d.aligned)], insist=True).save(tmp_path / "ct-mr.mmreg")
    words = ["register", phantom_files.pop("fixed"), phantom_files.pop("moving"), "-o", tmp_path / "run"]
    dice = []
    for flags in ([], ["--swap-sides"]):
        assert command(*words, *flags, similarity=tmp_path / "ct-mr.mmreg", **phantom_files).code == 0
        dice.append(mmreg.load_run(tmp_path / "run").after.summary()["dice"])
    assert dice[0] > 0.8 and dice[0] > dice[1]
    assert "no trained model" in command(*words, "--swap-sides").err


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (None, 1)])
def test_an_interruption_or_a_full_disk_while_saving_keeps_the_previous_run(
    command, phantom_files, true_run, monkeypatch, request, stop, code
):
    def write_image(image, path):
        if stop:
            signal.raise_signal(stop)
        raise OSError(28, "No space left on device")

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    earlier = contents(true_run)
    monkeypatch.setattr(runs, "write_image", write_image)
    ended = command("register", phantom_files["fixed"], phantom_files["moving"], "-o", true_run, stages="rigid")
    assert ended.code == code and contents(true_run) == earlier


def test_an_adaptive_run_keeps_its_model_for_later_runs(command, phantom_files, tmp_path, brief_learning):
    words = ["register", phantom_files.pop("fixed"), phantom_files.pop("moving"), "-o", tmp_path / "run"]
    for similarity in ("adaptive", tmp_path / "run/learned.mmreg"):
        assert command(*words, similarity=similarity, **phantom_files).code == 0
        assert mmreg.load_run(tmp_path / "run").after.summary()["dice"] > 0.8
        assert mmreg.load_model(tmp_path / "run/learned.mmreg").info.method == "embedding"


def test_label_maps_that_register_by_themselves_keep_their_ids(command, phantom_files, phantom_2d, tmp_path):
    maps = phantom_files["fixed_labels"], phantom_files["moving_labels"]
    assert command("register", *maps, "-o", tmp_path, similarity="labels").code == 0
    warped = mmreg.read_image(tmp_path / "warped.nii.gz").array
    assert warped.dtype == phantom_2d.moving_labels.array.dtype
    assert (warped == phantom_2d.fixed_labels.array).mean() > 0.95


def test_an_unreliable_result_is_saved_and_fails_only_if_strict(command, phantom_files, phantom_2d, tmp_path):
    noise = np.random.default_rng(0).random(phantom_2d.moving.array.shape)
    mmreg.write_image(phantom_2d.moving.with_array(noise), tmp_path / "noise.nii")
    words = ["register", phantom_files["fixed"], tmp_path / "noise.nii", "-o", tmp_path / "run", "--situation=rigid"]
    assert command(*words).code == 0
    ended, record = command(*words, "--strict"), json.loads((tmp_path / "run/run.json").read_text())
    assert ended.code == 3 and "Verdict: Not reliable" in ended.out and record["warnings"][0] in ended.err
    assert (record["reliable"], record["situation"], record["plan"]["stages"]) == (False, "rigid", ["rigid"])
    assert mmreg.load_run(tmp_path / "run").result.reason == record["reason"] != ""
