import numpy as np
from scipy import ndimage

from napari_mmreg import Grid, Image
from napari_mmreg.preparation.intensity import foreground, sharpness
from napari_mmreg.preparation.scan import clean, clean_pair
from napari_mmreg.similarity import Volume, to_volume


def disc(radius, seed=0):
    inside = np.linalg.norm(np.indices((100, 100)) - 49.5, axis=0) < radius
    return Image(inside * np.random.default_rng(seed).uniform(1, 2, inside.shape), np.eye(3))


def test_blank_planes_are_cut_off_but_an_outline_keeps_a_margin():
    image = disc(30)
    image.array[:50] = 0
    cleaned = clean(image)
    assert cleaned.array.shape == (30 + 8, 60 + 16)
    assert np.array_equal(cleaned.affine[:2, 2], [50, 12])


def test_only_a_much_smaller_scan_loses_its_surround():
    assert [np.isnan(image.array).any() for image in clean_pair(disc(45), disc(20))] == [False, True]
    assert [np.isnan(image.array).any() for image in clean_pair(disc(45), disc(38))] == [False, False]


def test_holes_take_the_value_of_a_nearest_voxel():
    rng = np.random.default_rng(0)
    shape = (6, 7, 8)
    numbered = np.where(rng.random(shape) < 0.03, np.arange(np.prod(shape)).reshape(shape), np.nan)
    volume = Volume.of(Image(numbered, Grid.aligned(shape).affine), Grid.aligned(shape))
    steps = np.abs(np.unravel_index(volume.intensity.astype(int), shape) - np.indices(shape)).sum(0)
    assert np.array_equal(volume.valid, np.isfinite(numbered))
    assert np.mean(steps == ndimage.distance_transform_cdt(~volume.valid, "taxicab")) > 0.95


def test_the_foreground_is_the_object_on_a_dark_or_a_bright_ground():
    for sign in (1, -1):
        found = foreground(to_volume(disc(45).with_array(sign * disc(45).array)))[0]
        assert found[25, 25] > 0.9 and found[0, 0] < 0.1


def test_blurring_lowers_the_sharpness(phantom_3d):
    blurred = phantom_3d.moving.with_array(ndimage.gaussian_filter(np.float32(phantom_3d.moving.array), 2))
    assert sharpness(to_volume(blurred)) < 0.7 < 1 < sharpness(to_volume(phantom_3d.moving))
