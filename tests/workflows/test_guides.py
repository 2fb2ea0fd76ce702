from dataclasses import replace

import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import Points
from napari_mmreg.io.identity import digest
from napari_mmreg.workflows.demo import phantom_case

NAMES = tuple("abcdef")


@pytest.fixture(scope="module")
def case(phantom_2d):
    return phantom_case(phantom_2d)


def test_named_landmarks_pair_up_in_any_order_and_a_misplaced_one_is_named(command, case, phantom_files, tmp_path):
    fixed, moving = case.fixed_points[:6], case.moving_points[:6].copy()
    files = {name: tmp_path / f"{name}.csv" for name in ("fixed_landmarks", "moving_landmarks")}
    mmreg.write_points(Points(fixed, NAMES), files["fixed_landmarks"])

    def register():
        mmreg.write_points(Points(moving[::-1], NAMES[::-1]), files["moving_landmarks"])
        scans = phantom_files["fixed"], phantom_files["moving"]
        return command("register", *scans, "-o", tmp_path / "run", stages="rigid", **files)

    assert "Residual" in (ended := register()).out and "contradict" not in ended.err
    run = mmreg.load_run(tmp_path / "run")
    assert np.array_equal(run.case.moving_landmarks, moving) and run.case.landmark_names == NAMES
    assert case.evaluate(run.result.transform).summary()["landmark_mm"] < 10
    moving[2] += 50
    assert "contradict the rest: 'c' by" in (ended := register()).err and "Not reliable" in ended.out


@pytest.mark.parametrize("way", ["nothing", "landmarks", "outlines", "mask", "model", "predicted"])
def test_figures_from_what_guided_a_run_are_marked_wherever_they_appear(command, case, aligned_pairs, tmp_path, way):
    options = {"stages": "rigid"}
    if way == "landmarks":
        options["landmarks"] = case.fixed_points[:3], case.moving_points[:3]
    elif way == "outlines":
        options["outlines"] = case.fixed_labels, case.moving_labels
    elif way == "mask":
        case = replace(case, fixed_mask=case.fixed_labels.as_mask())
    elif way == "model":
        model = mmreg.train("histogram", aligned_pairs[:1]).insisting()
        options["similarity"] = model.with_info(labels_seen=(digest(case.moving_labels.array),))
    elif way == "predicted":
        mmreg.write_labels(replace(case.fixed_labels, predicted=True), tmp_path / "a.seg.nrrd")
        mmreg.write_labels(mmreg.read_labels(tmp_path / "a.seg.nrrd"), tmp_path / "a.nii")
        case = replace(case, fixed_labels=mmreg.read_labels(tmp_path / "a.nii"))
    mmreg.save_run(mmreg.Run.of(case, mmreg.register(case.fixed, case.moving, **options)), tmp_path / "run")
    shown = [command("evaluate", tmp_path / "run").out]
    if way in ("landmarks", "model"):
        command("report", tmp_path / "run")
        shown.append((tmp_path / "run/report.html").read_text(encoding="utf-8"))
    for text in shown:
        marked = "Mean Dice*" in text, "Mean landmark error (mm)*" in text, "no independent check" in text
        assert marked == (way not in ("nothing", "landmarks"), way == "landmarks", way != "nothing")


def test_outlines_reach_the_engine_from_the_command_and_stay_with_the_run(command, phantom_files, tmp_path):
    outlines = {f"{side}_outlines": phantom_files[f"{side}_labels"] for side in ("fixed", "moving")}
    words = ["register", phantom_files.pop("fixed"), phantom_files.pop("moving"), "-o", tmp_path / "run"]
    assert "only one of the images" in command(*words, fixed_outlines=outlines["fixed_outlines"]).err
    assert "guided the run as outlines" in command(*words, stages="rigid", **outlines, **phantom_files).out
    run = mmreg.load_run(tmp_path / "run")
    assert run.case.moving_outlines.names[1] == "liver" and len(run.result.guides) == 2


def test_a_sweep_marks_a_measure_that_guided_it(case, tmp_path):
    guided = replace(case, fixed_landmarks=case.fixed_points[:2], moving_landmarks=case.moving_points[:2])
    mmreg.write_sweep(mmreg.sweep([guided], "mind", [3]), tmp_path)
    assert (tmp_path / "sweep.csv").read_text().splitlines()[1].endswith('"landmark_mm"')
