import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError, LinearTransform
from napari_mmreg.warping import background, looks_like_labels, warp

GRID = Grid.aligned((40, 48, 56))
TURN = LinearTransform.rigid(np.array([0.0, 0.0, 0.2]), 0.3, GRID.centre)
RADIUS = np.linalg.norm(GRID.points() - GRID.centre, axis=-1)
NOISE = np.random.default_rng(0).normal(size=GRID.shape)
SMOOTH = ndimage.gaussian_filter(NOISE, 5) / ndimage.gaussian_filter(NOISE, 5).std()


def lesions(width):
    ids, rng = np.zeros(GRID.shape, np.int16), np.random.default_rng(1)
    for number, corner in enumerate(rng.integers(2, 36, (60, 3)), 1):
        ids[tuple(slice(start, start + width) for start in corner)] = number
    return ids


LABELS = {
    "floats with high ids": np.select([RADIUS < 8, RADIUS < 15], [48, 47]).astype(np.float32),
    "a float mask of 255": 255.0 * (RADIUS < 15),
    "small lesions": lesions(2),
    "lesions of one voxel": lesions(1),
    "nested tissues": np.digitize(SMOOTH, [-1, 0, 1]).astype(np.uint8),
    "a stack of vertebrae": (np.arange(56) // 2 + 1) * (RADIUS < 22) * (np.abs(np.arange(56) % 8 - 4) > 0),
    "booleans": RADIUS < 15,
    "all ones": np.ones(GRID.shape),
}
SCANS = {
    "noisy integers": (100 * (RADIUS < 15) + 5 * NOISE).astype(np.int16),
    "skull-stripped": ((100 + 5 * NOISE) * (RADIUS < 8)).astype(np.int16),
    "smooth and coarsely rounded": np.rint(3 * SMOOTH + 20).astype(np.uint8),
    "blurred, without noise": np.rint(ndimage.gaussian_filter(200.0 * (RADIUS < 15), 1)),
    "a probability": ndimage.gaussian_filter(1.0 * (RADIUS < 15), 1),
    "tiny values": 1e-3 * (RADIUS < 15),
}


@pytest.mark.parametrize("kind", LABELS)
def test_a_label_map_keeps_its_ids_and_the_user_is_told(kind):
    ids = LABELS[kind]
    with pytest.warns(UserWarning, match="ids were kept"):
        warped = mmreg.Result(TURN, GRID, mmreg.RegistrationSettings(), 1).warp(Image(ids, GRID.affine)).array
    assert warped.dtype == ids.dtype and set(np.unique(warped)) <= {0, *np.unique(ids)}


@pytest.mark.parametrize("kind", SCANS)
def test_a_scan_is_no_label_map(kind):
    assert not looks_like_labels(Image(SCANS[kind], GRID.affine))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (NOISE * (RADIUS < 18), 0),
        (NOISE, 0),
        (np.where(RADIUS < 18, NOISE, np.nan), np.nan),
        (np.where(RADIUS < 18, 40, -1000) + 10 * NOISE, -1000),
        (np.where(RADIUS < 10, -1000, 40) + 10 * NOISE, -1000),
        (np.abs(300 * (RADIUS < 18) + 5 * NOISE), 0),
        (np.where(RADIUS < 18, 60, 240) + NOISE, 240),
        (np.where(RADIUS < 18, 300, 100) + NOISE, 100),
        (np.where(RADIUS < 18, 8, -0.5), -0.5),
    ],
    ids=[
        "masked z-map",
        "z-map",
        "NaN around",
        "CT",
        "CT cropped to the body",
        "MR",
        "bright field",
        "camera offset",
        "normalised",
    ],
)
def test_the_fill_is_the_images_own_background(array, expected):
    image = Image(array, GRID.affine)
    assert background(image) == pytest.approx(expected, rel=0.01, nan_ok=True)
    assert warp(image, TURN, GRID).array[20, 0, 0] == pytest.approx(expected, rel=0.01, nan_ok=True)


def test_a_slide_gets_corners_of_its_own_colour():
    colours = np.where(RADIUS[20, ..., None] < 18, [150, 40, 160], [245, 240, 230]).astype(np.uint8)
    slide = Image(colours, Grid.aligned(colours.shape[:2]).affine)
    warped = warp(slide, LinearTransform.rigid(0.3, centre_mm=slide.grid.centre), slide.grid).array
    assert warped.dtype == np.uint8 and (warped[[0, 0, -1, -1], [0, -1, 0, -1]] == [245, 240, 230]).all()


@pytest.mark.parametrize("array", [NOISE, RADIUS < 15], ids=["scan", "mask"])
def test_an_image_out_of_reach_is_refused_but_an_empty_one_is_not(array):
    with pytest.raises(InputError, match="far lies wholly outside"):
        warp(Image(array, GRID.affine, "far"), LinearTransform.rigid(np.zeros(3), 500.0), GRID, notify=print)
    assert not warp(Image(np.zeros_like(array), GRID.affine), TURN, GRID, notify=print).array.any()


def test_a_colour_picture_is_warped_in_strips_as_its_floats_are_and_never_held_as_floats(monkeypatch):
    monkeypatch.setattr("napari_mmreg.warping._SAMPLE_VOXELS", 20_000)
    picture = Image(np.random.default_rng(0).integers(0, 256, (700, 600, 3), np.uint8), Grid.aligned((1, 1)).affine)
    turn = LinearTransform.rigid(0.1, 3.3)
    expected = warp(picture.with_array(picture.array.astype(np.float32)), turn, picture.grid).array
    warp(picture, turn, picture.grid)  # which compiles
    tracemalloc.start()
    monkeypatch.setattr("napari_mmreg.parallel._threads", 1)
    warped, peak = warp(picture, turn, picture.grid), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert warped.array.dtype == np.uint8 and np.array_equal(warped.array, np.rint(expected))
    assert peak < 3 * picture.array.nbytes
