"""What training says of a model, and when the model steps aside."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg.features.choice import Features
from napari_mmreg.similarity.models import verdict
from napari_mmreg.workflows import fallback
from napari_mmreg.workflows.training import job
from napari_mmreg.workflows.training.training_set import TrainingSet


@pytest.fixture
def sound(embedding):
    """A model that won its trial, and may step aside."""
    return embedding.with_info(scores={verdict.MODEL_MISS: 1, verdict.AUTO_MISS: 2}, insists=False)


def mapped(case, **options):
    result = mmreg.register(case.fixed, case.moving, stages=("deformable",), **options)
    return result.transform.map_points(case.organ_points()), result


def unmatched(pairs):
    info = TrainingSet(pairs, Features(scales=1)).model_parts("embedding")[0]
    return info.unmatched, info.left_out


def test_training_registers_a_held_out_pair_with_the_model_and_with_auto(embedding):
    own, auto = (embedding.info.scores[key] for key in (verdict.MODEL_MISS, verdict.AUTO_MISS))
    assert (
        0 < own < 4
        and 0 < auto < 4
        and own != auto
        and f"{own:.3g} mm off, and auto {auto:.3g} mm" in verdict.comparison(embedding.info)
    )


def test_a_model_that_learned_nothing_loses_its_trial(aligned_pairs, monkeypatch):
    monkeypatch.setattr("napari_mmreg.learning.networks._RATE", 0)
    model = mmreg.train("distance", aligned_pairs, steps=20, smoothness=0.15)
    assert "worse than auto, so it will step aside" in verdict.doubts(model)[0]


def test_a_pair_of_two_people_or_shifted_or_exchanged_is_found(aligned_pairs, phantom_2d):
    ct, mr = phantom_2d.fixed, phantom_2d.aligned
    assert unmatched([*aligned_pairs, (ct, mr)]) == unmatched([(ct, mr)]) == unmatched([(ct, mr)] * 2) == ((), False)
    for odd in [(ct, aligned_pairs[2][1]), (ct, mr.with_array(np.roll(mr.array, 4, 0))), (mr, ct)]:
        assert unmatched([aligned_pairs[0], odd, *aligned_pairs[1:]]) == ((2,), True)


def test_two_people_in_one_space_do_not_match_however_alike_their_outlines(aligned_pairs):
    ring = np.abs(np.hypot(*(np.indices((96, 120)).T - (48, 60)).T) - 44) < 2
    cts, mrs = ([i.with_array(np.where(ring, 900, i.array)) for i in side] for side in zip(*aligned_pairs, strict=True))
    assert unmatched(list(zip(cts, mrs, strict=True))) == ((), False)
    assert unmatched(list(zip(cts, mrs[1:] + mrs[:1], strict=True))) == ((1, 2, 3), False)


def test_a_pair_that_does_not_match_is_named_and_teaches_nothing(aligned_pairs, phantom_2d):
    pairs = [*aligned_pairs, (phantom_2d.fixed, aligned_pairs[0][1])]
    model, clean = (mmreg.train("histogram", each, smoothness=1) for each in (pairs, aligned_pairs))
    np.testing.assert_array_equal(model.arrays["joint"], clean.arrays["joint"])
    assert verdict.doubts(model, [("a", "b")] * 3 + [("c", "d")])[0].startswith("Pair 4 (c and d) does not match, and")


def test_a_model_of_mismatched_rows_steps_aside_unless_it_insists(aligned_pairs, phantom_2d, tmp_path):
    cts, mrs = zip(*aligned_pairs, strict=True)
    mmreg.train("embedding", zip(cts, mrs[1:] + mrs[:1], strict=True), steps=20, smoothness=1).save(
        tmp_path / "m.mmreg"
    )
    model, auto = mmreg.load_model(tmp_path / "m.mmreg"), mapped(phantom_2d)[0]
    assert len(model.info.unmatched) > 1 and "will step aside" in verdict.doubts(model)[-1]
    points, result = mapped(phantom_2d, similarity=model)
    assert np.array_equal(points, auto) and result.settings.similarity == "m"
    assert result.notes[0] == "The model m was trained on pairs that do not match, so auto was used in its place."
    points, result = mapped(phantom_2d, similarity=model.insisting())
    assert not np.array_equal(points, auto) and not result.notes


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        ({verdict.MODEL_MISS: 2.3, verdict.AUTO_MISS: 2}, "worse than auto"),
        ({verdict.MODEL_DICE: 0.6, verdict.AUTO_DICE: 0.7}, "worse than auto"),
        ({verdict.MODEL_ERROR: 30, verdict.MIND_ERROR: 29}, "no better than MIND"),
        ({verdict.DICE.format(side="fixed"): 0.2}, "misses much"),
    ],
)
def test_a_model_that_validated_badly_steps_aside(sound, phantom_2d, scores, cause):
    assert cause in mapped(phantom_2d, similarity=sound.with_info(scores=scores))[1].notes[0]


def test_a_model_steps_aside_on_other_kinds_of_scan_and_not_on_its_own(sound, phantom_2d):
    points, result = mapped(phantom_2d, similarity=sound)
    assert not result.notes and np.array_equal(points, mapped(phantom_2d, similarity=sound.insisting())[0])
    fixed, moving = (
        image.with_array(ndimage.gaussian_filter(image.array, 2) ** 3)
        for image in (phantom_2d.aligned, phantom_2d.moving)
    )
    other = replace(phantom_2d, fixed=fixed, moving=moving)  # two scans like PET
    points, result = mapped(other, similarity=sound)
    assert "scans unlike these" in result.notes[0] and np.array_equal(points, mapped(other)[0])


def test_on_half_familiar_scans_a_model_is_kept_only_if_its_result_holds_up(sound, phantom_2d, monkeypatch):
    monkeypatch.setattr(fallback, "_FAMILIAR", 0)
    reports, last = [], sound.arrays["moving_2"]
    assert not mapped(phantom_2d, similarity=sound, progress=reports.append)[1].notes
    assert (fractions := [report.fraction for report in reports]) == sorted(fractions)
    broken = replace(sound, arrays=sound.arrays | {"moving_2": -last})
    assert "scans unlike these" in mapped(phantom_2d, similarity=broken)[1].notes[0]


def test_half_familiar_scans_that_do_not_differ_as_its_sides_did_are_foreign(sound, phantom_2d, monkeypatch):
    monkeypatch.setattr(fallback, "_FAMILIAR", 0)
    monkeypatch.setattr(fallback, "sidedness", lambda *_: 0.1)
    assert "scans unlike these" in mapped(phantom_2d, similarity=sound)[1].notes[0]


@pytest.mark.parametrize(("error_rate", "softest"), [(30, 0.15), (45, 0.7)])
def test_a_model_that_is_vague_about_single_voxels_is_never_soft(aligned_pairs, monkeypatch, error_rate, softest):
    monkeypatch.setattr(job, "error_rates", lambda *_: {verdict.MODEL_ERROR: error_rate})
    monkeypatch.setattr(job, "trial", lambda model, data, ladder, tried: (ladder[0], {}))
    assert mmreg.train("histogram", aligned_pairs[:1]).info.smoothness == softest


def test_a_model_whose_result_is_doubted_steps_aside_if_that_of_auto_is_not(sound, phantom_2d, monkeypatch):
    def register(*images, similarity, real=fallback.registration.register, **options):
        return replace(real(*images, similarity=similarity, **options), warnings=("lost",) * (similarity != "auto"))

    monkeypatch.setattr(fallback.registration, "register", register)
    result = mapped(phantom_2d, similarity=sound)[1]
    assert result.reliable and "could not be trusted" in result.notes[0]


def stained(seed):
    """A grey image, and a colour image that shows its pattern in hue alone, over another pattern in brightness."""
    rng = np.random.default_rng(seed)
    pattern, other = (np.tanh(8 * ndimage.gaussian_filter(rng.normal(size=(80, 80)), 2)) for _ in range(2))
    colour = (150 + 40 * other)[..., None] + 60 * pattern[..., None] * np.array([1, -0.2126 / 0.7152, 0])
    return mmreg.Image(2 + pattern, np.eye(3)), mmreg.Image(colour.astype(np.uint8), np.eye(3))


def test_a_model_sees_what_only_colour_shows_and_steps_aside_without_it(tmp_path):
    mmreg.train("embedding", map(stained, range(3)), steps=60, smoothness=0.15).save(tmp_path / "m.mmreg")
    model, (fixed, moving) = mmreg.load_model(tmp_path / "m.mmreg"), stained(3)
    assert model.parameters.colour == ("moving",) and not verdict.doubts(model)
    moving = moving.with_array(np.roll(moving.array, 3, 1))
    for images, shift in (((fixed, moving), 3), ((moving, fixed), -3)):
        found = mmreg.register(*images, similarity=model.insisting(), stages=("deformable",)).transform
        np.testing.assert_allclose(found.map_points(np.full(2, 40.0)), [40, 40 + shift], atol=0.5)
    assert "needs colour" in mmreg.register(fixed, moving.grey(), similarity=model, stages=("deformable",)).notes[0]
