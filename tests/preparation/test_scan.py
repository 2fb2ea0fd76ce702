import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Grid, Image
from napari_mmreg.preparation.aperture import beyond_aperture
from napari_mmreg.preparation.intensity import foreground, sharpness
from napari_mmreg.preparation.scan import clean, clean_pair
from napari_mmreg.similarity import Volume, to_volume
from napari_mmreg.workflows.phantom import phantom


def disc(radius, seed=0, lobed=False):
    inside = np.linalg.norm(np.indices((100, 100)) - 49.5, axis=0) < radius * (
        1 + 0.1 * np.sin(5 * np.arctan2(*np.indices((100, 100)) - 49.5)) * lobed
    )
    return Image(inside * np.random.default_rng(seed).uniform(1, 2, inside.shape), np.eye(3))


def test_blank_planes_are_cut_off_but_an_outline_keeps_a_margin():
    image = disc(30)
    image.array[:50] = 0
    cleaned = clean(image)
    assert cleaned.array.shape == (30 + 8, 60 + 16)
    assert np.array_equal(cleaned.affine[:2, 2], [50, 12])


def test_only_a_much_smaller_scan_loses_its_surround():
    assert [np.isnan(image.array).any() for image in clean_pair(disc(44, lobed=True), disc(20, lobed=True))] == [
        False,
        True,
    ]
    assert [np.isnan(image.array).any() for image in clean_pair(disc(44, lobed=True), disc(38, lobed=True))] == [
        False,
        False,
    ]


def test_the_blank_between_sparse_fibres_is_data():
    fibres = disc(44, lobed=True)
    fibres.array[np.arange(100) % 12 > 1] = 0
    assert not np.isnan(clean_pair(disc(44, lobed=True), fibres)[1].array).any()


@pytest.mark.parametrize("view", ["aperture", "fan", "turned frame"])
def test_the_edge_of_an_instruments_view_counts_as_outside(view):
    y, x = np.indices((200, 240)) - np.array([100, 120])[:, None, None]
    inside = {
        "aperture": np.hypot(x, y) < 110,
        "fan": (np.hypot(x, y + 110) < 195) & (np.abs(x) < 0.6 * (y + 110)),
        "turned frame": (np.abs(x + 0.1 * y) < 112) & (np.abs(y - 0.1 * x) < 92),
    }[view]
    beyond = beyond_aperture(inside * np.random.default_rng(0).uniform(1, 2, inside.shape))
    assert beyond[~inside].all() and beyond[inside].mean() < 0.2


def test_a_reconstruction_circle_is_an_edge_and_a_body_is_not(phantom_3d):
    circle = np.linalg.norm(np.indices((64, 64)) - 31.5, axis=0) < 32
    assert beyond_aperture(circle * np.random.default_rng(0).uniform(1, 2, (9, 64, 64)))[0][~circle].all()
    for ct in (phantom_3d.fixed, *(phantom((96, 120), seed=seed).fixed for seed in range(12))):
        assert beyond_aperture(ct.array) is None
        assert beyond_aperture(np.maximum(ct.array, -200)) is None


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
    assert sharpness(to_volume(blurred)) < 0.7 < 0.95 < sharpness(to_volume(phantom_3d.moving))
