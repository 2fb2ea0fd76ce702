import numpy as np
import pytest

from napari_mmreg.features.normalisation import Normalisation, Profile


def scan(*tissues, background=0.0, seed=0):
    """A volume that is one third background; the rest is (mean, deviation, voxels) tissues."""
    rng = np.random.default_rng(seed)
    body = np.concatenate([rng.normal(*tissue) for tissue in tissues])
    return np.r_[np.full(len(body) // 2, background), body].astype(np.float32)[None, None]


MR = scan((100, 10, 3000), (160, 10, 3000))
CT = scan((-100, 10, 2000), (50, 10, 4000), (900, 100, 200), background=-1000)
PET = scan((100, 20, 6000), (3000, 500, 200))


@pytest.mark.parametrize("volume, kind", [(MR, "linear"), (CT, "hounsfield"), (PET, "linear")])
def test_each_modality_gets_its_own_treatment_and_survives_gain_and_offset(volume, kind):
    normalise = Normalisation.fit([Profile.of(volume)])
    assert normalise.kind == kind
    np.testing.assert_allclose(normalise(volume * 3.7 + 1024), normalise(volume), atol=0.1 if volume is CT else 1e-3)
    assert normalise(volume)[0, 0, 0] == 0


def test_midway_undoes_a_change_of_contrast():
    normalise = Normalisation.fit([Profile.of(MR), Profile.of(MR**1.2)], "midway")
    assert np.abs(normalise(MR**1.5) - normalise(MR)).mean() < 0.005


def test_a_ct_cropped_to_hold_no_air_keeps_its_scale():
    normalise = Normalisation.fit([Profile.of(CT)])
    np.testing.assert_allclose(normalise(CT[..., 3100:]), normalise(CT)[..., 3100:], atol=1e-6)


def test_more_background_and_missing_voxels_change_nothing():
    normalise = Normalisation.fit([Profile.of(MR)])
    padded = np.concatenate([MR, np.zeros((1, 1, 80000)), np.full((1, 1, 500), np.nan), np.full((1, 1, 5), np.inf)], 2)
    np.testing.assert_allclose(normalise(padded)[..., : MR.size], normalise(MR), atol=1e-3)
    assert not normalise(padded)[..., MR.size :].any()
