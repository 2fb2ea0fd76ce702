import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.workflows.phantom import ORGANS


@pytest.fixture(scope="module")
def outlines(phantom_2d):
    return [mmreg.Labels(x.array, x.affine, names=ORGANS) for x in (phantom_2d.fixed_labels, phantom_2d.moving_labels)]


def overlap(case, result):
    return np.mean(list(dice(case.fixed_labels.array, result.warp(case.moving_labels).array, list(ORGANS)).values()))


def test_outlines_align_what_intensities_cannot_and_pair_by_name(phantom_2d, outlines):
    noise = phantom_2d.moving.with_array(np.random.default_rng(0).random(phantom_2d.moving.array.shape))
    swap = np.array([0, 4, 2, 3, 1, 5])
    other = replace(outlines[1], array=swap[outlines[1].array], names={int(swap[k]): v for k, v in ORGANS.items()})
    far = mmreg.LinearTransform.rigid(2.5).matrix @ noise.affine + 400 * np.eye(3, k=2)
    noise, other, truth = (replace(x, affine=far) for x in (noise, other, phantom_2d.moving_labels))
    result = mmreg.register(phantom_2d.fixed, noise, outlines=(outlines[0], other))
    assert overlap(replace(phantom_2d, moving_labels=truth), result) > 0.85
    assert result.settings == mmreg.RegistrationSettings()


def test_intensities_align_what_is_not_outlined(phantom_2d, outlines):
    one = [x.with_array(x.array * (x.array == 4)) for x in outlines]
    both, alone = (
        overlap(phantom_2d, mmreg.register(phantom_2d.fixed, phantom_2d.moving, outlines=one, similarity=name))
        for name in ("auto", "labels")
    )
    assert both > max(0.85, alone + 0.05)


def test_strokes_are_spread_first(phantom_2d, outlines):
    rows = (np.arange(len(outlines[0].array)) % 5 == 0)[:, None]
    names = {**ORGANS, 9: "background"}
    strokes = [replace(x, array=np.where(x.array, x.array, 9) * rows, names=names) for x in outlines]
    assert overlap(phantom_2d, mmreg.register(phantom_2d.fixed, phantom_2d.moving, outlines=strokes)) > 0.88


def test_bad_outlines_are_refused(phantom_2d, phantom_3d, outlines):
    for options, message in (
        ({"outlines": outlines[0]}, "give both"),
        ({"outlines": ("a.nii", "b.nii")}, "give both"),
        ({"outlines": (outlines[0], phantom_3d.moving_labels)}, "is 3D but"),
        ({"outlines": (outlines[0], outlines[1].with_array(0 * outlines[1].array))}, "no label inside"),
        ({"outlines": outlines, "similarity": "adaptive"}, "do not go with adaptive"),
    ):
        with pytest.raises(mmreg.InputError, match=message):
            mmreg.register(phantom_2d.fixed, phantom_2d.moving, **options)


def test_the_manual_s_python_runs():
    page = (Path(__file__).parents[2] / "docs/strokes.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert overlap(names["scans"], names["result"]) > 0.85


def test_outlines_that_differ_are_bent_in_one_run_though_the_intensities_match(phantom_2d, outlines):
    fractions = []
    result = mmreg.register(
        phantom_2d.fixed,
        phantom_2d.fixed,
        outlines=[outlines[0], outlines[0].with_array(ndimage.grey_erosion(outlines[0].array, 5))],
        progress=lambda report: fractions.append(report.fraction),
    )
    assert "deformable" in result.stages
    assert fractions == sorted(fractions)


def test_a_predicted_outline_that_ends_in_even_tissue_is_not_followed():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:96, :96]
    disc = np.hypot(y - 48, x - 48) < 25
    fixed, moving = (mmreg.Image(50 + 100 * disc + rng.normal(0, 5, disc.shape), np.eye(3)) for _ in range(2))
    whole, short = (mmreg.Labels(mask.astype(np.uint8), np.eye(3)) for mask in (disc, disc & (x < 60)))

    def kept(predicted):
        given = whole, replace(short, predicted=predicted)
        result = mmreg.register(fixed, moving, outlines=given, stages=("deformable",))
        return dice(whole.array, result.warp(whole).array, [1])[1]

    assert kept(predicted=True) > 0.97 > 0.93 > kept(predicted=False)
