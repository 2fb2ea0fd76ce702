import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg.workflows import adaptive
from napari_mmreg.workflows.phantom import phantom


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(adaptive, "_STEPS", 150)


def error_mm(case, model):
    result = mmreg.register(case.fixed, case.moving, similarity=model.insisting(), situation="same-person")
    points = case.organ_points()
    return np.linalg.norm(result.transform.map_points(points) - case.transform.map_points(points), axis=1).mean()


def test_adaptive_aligns_a_pair_and_its_model_aligns_another(phantom_2d, tmp_path, unblended):
    reports, points = [], phantom_2d.organ_points()
    result = mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity="adaptive", progress=reports.append)
    assert (
        np.linalg.norm(result.transform.map_points(points) - phantom_2d.transform.map_points(points), axis=1).mean() < 2
    )
    assert result.settings.similarity == "adaptive" and not result.notes
    untrained = mmreg.register(phantom_2d.fixed, phantom_2d.moving).transform
    assert not np.allclose(result.transform.map_points(points), untrained.map_points(points), atol=0.1)
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)
    assert any(report.stage == "learning" and report.transform for report in reports)
    result.model.save(tmp_path / "kept.mmreg")
    unblended()
    assert error_mm(phantom((96, 120), seed=5), mmreg.load_model(tmp_path / "kept.mmreg")) < 3


def test_nothing_is_learned_outside_a_mask(phantom_2d):
    mask = phantom_2d.fixed.with_array(np.indices((96, 120))[1] < 60)
    trusted = adaptive.confident(phantom_2d.fixed, phantom_2d.moving, phantom_2d.transform, (mask, None)).trusted
    seen = mmreg.resample(trusted, mask.grid).array > 0.5
    assert seen[:, :60].mean() > 0.4 and not seen[:, 62:].any()


def test_a_pair_too_small_to_learn_from_keeps_the_untrained_result(phantom_2d):
    small = mmreg.Image(phantom_2d.fixed.array[40:60, 50:70], np.eye(3))
    result = mmreg.register(small, small, similarity="adaptive", stages=("deformable",))
    assert result.model is None and "too little to learn" in result.notes[0]


def test_a_model_learns_from_pairs_that_are_not_aligned(phantom_2d, unblended):
    pairs = [(case.fixed, case.moving) for case in (phantom((96, 120), seed=seed) for seed in (1, 2))]
    model = mmreg.train("embedding", pairs, unaligned=True, steps=150)
    unblended()
    assert error_mm(phantom_2d, model) < 2.5
