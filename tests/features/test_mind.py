import itertools

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg.features.contrast import local_contrast
from napari_mmreg.features.mind import mind


@pytest.mark.parametrize("shape", [(1, 40, 9), (35, 37, 6)])
def test_mind_agrees_with_its_definition(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    neighbours = [ndimage.shift(image, -sign * axis, order=0, mode="nearest") for axis in np.eye(3) for sign in (-1, 1)]
    pairs = [(a, b) for a, b in itertools.combinations(range(6), 2) if a // 2 != b // 2]
    distances = np.stack(
        [ndimage.uniform_filter((neighbours[a] - neighbours[b]) ** 2, 3, mode="nearest") for a, b in pairs], -1
    )
    distances -= distances.min(-1, keepdims=True)
    likeness = np.exp(-distances / (distances.mean(-1, keepdims=True) + 0.01**2))
    described = mind(image) / 127
    assert described[..., :12] == pytest.approx(likeness - likeness.mean(-1, keepdims=True), abs=0.04)
    assert not described[..., 12:].any()


def test_mind_ignores_inverted_contrast_and_describes_nothing_where_it_is_flat():
    image = np.random.default_rng(0).random((8, 9, 10), np.float32)
    assert np.abs(mind(image).astype(int) - mind(1 - image)).max() <= 1
    assert not mind(np.ones_like(image)).any()


def test_local_contrast_is_the_locally_standardised_intensity():
    image = np.random.default_rng(0).random((12, 13, 14), np.float32)
    centred = image - ndimage.uniform_filter(image, 5)
    expected = centred / np.sqrt(ndimage.uniform_filter(centred**2, 5) + 0.02**2)
    inner = (slice(4, -4),) * 3
    assert local_contrast(image, (2,))[..., 0][inner] * (2.5 / 127) == pytest.approx(expected[inner], abs=0.02)


def test_thick_slices_are_described_nearly_as_their_resampling_to_cubes_is():
    thick = ndimage.gaussian_filter(np.random.default_rng(0).random((12, 30, 30), np.float32), (0.5, 1.5, 1.5)) * 9
    cubes = mind(ndimage.zoom(thick, (34 / 12, 1, 1), order=1))[::3].ravel()
    aware, unaware = (np.corrcoef(mind(thick, reach=(z, 1, 1)).ravel(), cubes)[0, 1] for z in (1 / 3, 1))
    assert aware > 0.8 and aware > unaware + 0.1
