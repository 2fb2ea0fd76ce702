import numpy as np
import pytest
from scipy import ndimage, signal

from napari_mmreg.features.gabor import GaborBank, gabor_features


def direct(image, bank, scale, orientation):
    """Convolution with the Gabor function of Michel's eqs. 3.12 and 3.14."""
    reach, zoom, angle = 2 * bank.margin(scale), bank.ratio**-scale, np.pi * orientation / bank.orientations
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1] * zoom
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    sigma_x, sigma_y = 1 / (2 * np.pi * np.array(bank.widths))
    envelope = np.exp(-0.5 * ((along / sigma_x) ** 2 + (across / sigma_y) ** 2))
    taps = envelope * np.exp(2j * np.pi * bank.high * along) / envelope.sum()
    taps -= taps.sum() * envelope / envelope.sum()
    return np.abs(signal.convolve(np.pad(image, reach, mode="symmetric"), taps, "valid"))


@pytest.mark.parametrize("bank", [GaborBank(), GaborBank(2, 4, 0.08, 0.2)])
def test_both_planes_agree_with_direct_convolution(bank):
    volume = np.random.default_rng(0).random((20, 70, 45), np.float32)
    maps, per_plane = gabor_features(volume, bank), bank.scales * bank.orientations
    assert len(maps) == bank.count(3) == 2 * per_plane
    for index in range(per_plane):
        for feature, cut in ((index, np.s_[7]), (per_plane + index, np.s_[:, :, 11])):
            expected = direct(volume[cut], bank, *divmod(index, bank.orientations))
            np.testing.assert_allclose(maps.volume(feature)[cut], expected, atol=0.02 * expected.max())


def test_neighbouring_scales_meet_at_half_their_peak():
    bank = GaborBank()
    between = np.array(2 * bank.high / (bank.ratio + 1))
    assert [bank.transfer(scale, 0, np.array(0.0), between) for scale in (0, 1)] == pytest.approx([0.5, 0.5], abs=1e-3)


def test_adding_a_constant_changes_nothing():
    image, bank = np.random.default_rng(1).random((1, 40, 40), np.float32), GaborBank(2, 4)
    np.testing.assert_allclose(gabor_features(image + 10, bank).values, gabor_features(image, bank).values, atol=1e-4)


def test_only_invariant_features_survive_a_turn():
    image = ndimage.gaussian_filter(np.random.default_rng(2).normal(size=(121, 121)), 1)
    changes = []
    for invariant in (False, True):
        bank, centre = GaborBank(orientations=6, invariant=invariant), np.array([[0, 60, 60]])
        before, after = (
            gabor_features(ndimage.rotate(image, turn, reshape=False)[None], bank).at(centre) for turn in (0, 60)
        )
        changes.append(np.linalg.norm(before - after) / np.linalg.norm(before))
    assert changes[1] < 0.02 < 0.3 < changes[0]
