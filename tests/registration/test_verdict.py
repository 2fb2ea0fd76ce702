from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import BSplineTransform, Grid, Image, LinearTransform, judge, register


def test_a_result_and_the_same_transform_from_elsewhere_get_one_verdict(case):
    phantom, result, _ = case
    verdict = judge(phantom.fixed, phantom.moving, result.transform)
    assert verdict.reliable and result.reliable
    assert verdict.score == pytest.approx(result.score, abs=0.05)
    assert judge(phantom.fixed, phantom.moving, LinearTransform.identity(phantom.fixed.ndim)).score < verdict.score


@pytest.mark.parametrize("blur", [0, 2])
def test_noise_is_no_match(case, blur):
    phantom = case[0]
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=phantom.moving.array.shape), blur)
    result = register(phantom.fixed, phantom.moving.with_array(noise))
    assert not result.reliable and "no better than unrelated" in result.warnings[0]


def test_a_mirrored_scan_is_named(phantom_3d):
    mirrored = phantom_3d.moving.with_array(phantom_3d.moving.array[..., ::-1])
    assert "seems to be mirrored" in register(phantom_3d.fixed, mirrored).warnings[0]


def test_a_wrong_pose_is_doubted_and_the_search_mends_it(phantom_3d):
    turned = phantom_3d.moving.with_array(phantom_3d.moving.array[::-1, :, ::-1])
    assert not register(phantom_3d.fixed, turned, global_search=False).reliable
    assert register(phantom_3d.fixed, turned).reliable


@pytest.mark.parametrize("shift_mm", [230, 2000])
def test_too_little_overlap_is_named(phantom_2d, shift_mm):
    away = LinearTransform.affine(np.eye(2), np.array([0.0, shift_mm]))
    assert "too little to align by" in judge(phantom_2d.fixed, phantom_2d.moving, away).reasons[0]


def test_a_change_of_size_is_plausible_only_between_people(phantom_3d):
    larger = LinearTransform.affine(1.4 * np.eye(3))
    moving = replace(phantom_3d.aligned, affine=larger.matrix @ phantom_3d.aligned.affine)
    assert judge(phantom_3d.fixed, moving, larger, situation="two-people").reliable
    assert "implausible in one person" in judge(phantom_3d.fixed, moving, larger, situation="same-person").reasons[0]


def test_a_fold_is_named(phantom_2d):
    lattice = Grid.aligned((41, 41), 10, -200)
    vectors = np.zeros((41, 41, 2))
    vectors[20, 20] = 60
    verdict = judge(phantom_2d.fixed, phantom_2d.aligned, BSplineTransform(Image(vectors, lattice.affine)))
    assert "folds" in verdict.reasons[0]


def test_bending_is_no_cause_for_doubt_where_classes_led_it(phantom_2d, monkeypatch):
    for name in ("_BY_STRAIN", "_BY_ANY_STRAIN"):
        monkeypatch.setattr(f"napari_mmreg.registration.verdict.{name}", 100)
    outlines = phantom_2d.fixed_labels, phantom_2d.moving_labels
    assert not register(phantom_2d.fixed, phantom_2d.moving).reliable
    assert register(phantom_2d.fixed, phantom_2d.moving, outlines=outlines).reliable
