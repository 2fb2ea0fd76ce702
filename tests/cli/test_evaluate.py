import json

import pytest

import napari_mmreg as mmreg


def test_a_run_is_scored_by_its_own_files(command, true_run, tmp_path):
    ended = command("evaluate", true_run, "-o", tmp_path / "figures.json")
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert "right kidney" in ended.out
    assert figures["before"]["dice"] < 0.75 < 0.9 < figures["after"]["labels"]["1"]["dice"]
    assert figures["after"]["landmark_mm"] < 1e-3


def test_a_run_that_had_labels_only_to_warp_is_scored_without_them(command, phantom_files, tmp_path):
    fixed, moving, labels = (phantom_files[name] for name in ("fixed", "moving", "moving_labels"))
    command("register", fixed, moving, "-o", tmp_path / "run", stages="rigid", moving_labels=labels)
    assert "mutual information" in command("evaluate", tmp_path / "run").out
    assert "Mean Dice" in command("evaluate", tmp_path / "run", fixed_labels=phantom_files["fixed_labels"]).out


@pytest.mark.parametrize("given", ["labels", "points"])
def test_another_tools_field_and_affine_are_scored_together(command, phantom_2d, phantom_files, tmp_path, given):
    spline, motion = phantom_2d.transform.parts
    mmreg.write_transform(spline, tmp_path / "warp.nii.gz", phantom_2d.fixed.grid)
    motion.save(tmp_path / "affine.mat")
    files = {name: path for name, path in phantom_files.items() if name.endswith(given)}
    command("evaluate", tmp_path / "warp.nii.gz", tmp_path / "affine.mat", "-o", tmp_path / "a.json", **files)
    after = json.loads((tmp_path / "a.json").read_text())["after"]
    assert after["dice"] > 0.9 if given == "labels" else after["landmark_mm"] < 1e-3
    assert after["folded_voxels"] == 0 and after["harmonic_energy"] > 0.01


def test_a_transform_with_nothing_to_score_it_on_is_refused(command, true_run):
    assert "give the fixed image" in command("evaluate", true_run / "transform.h5").err


def test_another_tools_transform_gets_a_verdict(command, phantom_2d, phantom_files, tmp_path):
    scans = {side: phantom_files[side] for side in ("fixed", "moving")}
    phantom_2d.transform.save(tmp_path / "right.h5")
    mmreg.LinearTransform.rigid(2.0, 20.0).save(tmp_path / "wrong.h5")
    for name, code in (("right", 0), ("wrong", 3)):
        ended = command("evaluate", tmp_path / f"{name}.h5", "--strict", "-o", tmp_path / "a.json", **scans)
        assert ended.code == code and ("Not reliable" in ended.out) == bool(code)
        assert json.loads((tmp_path / "a.json").read_text())["reliable"] == (not code)
    assert "needs both images" in command("evaluate", tmp_path / "wrong.h5", "--strict", fixed=scans["fixed"]).err
