import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest

from napari_mmreg import InputError, io
from napari_mmreg.geometry import Grid, Image, LinearTransform
from napari_mmreg.viewer import contributions
from napari_mmreg.viewer.layers import images as layers
from napari_mmreg.viewer.layers.images import add_image, snapshot
from napari_mmreg.viewer.layers.lazy import VOXELS_IN_3D, LazyArray
from napari_mmreg.viewer.layers.world import from_lps, to_lps

AFFINES = {
    "flipped": np.array([[0, 0, -1.5, 20], [0, -1, 0, 9], [2, 0, 0, -14], [0, 0, 0, 1]]),
    "sagittal": np.array([[2, 0, 0, -14], [0, 0, 1.5, -20], [0, -1, 0, 9], [0, 0, 0, 1]]),
    "oblique": LinearTransform.rigid(np.array([0.3, -0.4, 0.2])).matrix
    @ Grid.aligned((1, 1, 1), [2, 1, 1.5], -12).affine,
    "sheared": np.array([[0, 0, 1.5, -20], [0.6, 1, 0, -12], [2, 0, 0, -14], [0, 0, 0, 1]]),
}
SLOPES = np.array([1.0, 10, 100])


def ramp(affine):
    """An image whose value tells the world position."""
    grid = Grid((15, 20, 25), affine)
    return Image((grid.points() @ SLOPES).astype(np.float32), affine, "ramp")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", AFFINES)
def test_any_orientation_shows_in_the_right_place_in_every_plane_and_comes_back_native(model, kind):
    image = ramp(AFFINES[kind])
    layer = add_image(model, image)
    data = layer.data[0] if layer.multiscale else layer.data
    index = tuple(np.rint(layer.world_to_data(from_lps(model, image.grid.centre))).astype(int))
    assert data[index] == pytest.approx(to_lps(model, layer.data_to_world(index), 3) @ SLOPES, abs=1e-2)
    for order in ((1, 0, 2), (2, 0, 1), (0, 1, 2)):
        model.dims.order = order
    back = snapshot(model, layer)()
    assert back.image.array is image.array and np.array_equal(back.image.affine, image.affine) and back.moved is None


@pytest.mark.parametrize("kind", ["sagittal", "oblique"])
def test_a_layer_moved_by_hand_is_read_where_it_is_seen(model, kind):
    image = ramp(AFFINES[kind])
    layer = add_image(model, image)
    layer.affine = np.array([[1, 0, 0, 5], [0, 0, -1, 0], [0, 1, 0, 7], [0, 0, 0, 1.0]])
    back = snapshot(model, layer)()
    x, y, z = image.grid.centre
    assert np.allclose(back.image.grid.centre, (y + 7, -x, z + 5))
    assert np.allclose(back.unmoved().affine, image.affine)


@pytest.mark.filterwarnings("ignore:Non-orthogonal")
@pytest.mark.parametrize(
    "placed",
    [
        {"scale": (3, 1, -2), "translate": (4, 5, 6)},
        {"rotate": (10, 20, 30)},
        {"affine": AFFINES["oblique"], "scale": (2, 1, 1)},
    ],
)
def test_another_readers_layer_is_read_where_it_is_seen(model, placed):
    layer = model.add_image(np.zeros((5, 6, 7)), **placed)
    image = snapshot(model, layer)().image
    assert np.allclose(image.grid.to_world([1, 2, 3]), layer.data_to_world([1, 2, 3])[::-1])


def test_units_become_millimetres_and_new_layers_keep_to_the_viewers(model):
    slide = model.add_image(np.zeros((5, 6)), scale=(500, 500), translate=(1000, 0), units=("um", "um"))
    image = snapshot(model, slide)().image
    assert np.allclose(image.grid.to_world([2, 1]), (0.5, 2))
    again = add_image(model, image)
    assert np.allclose(again.extent.world, slide.extent.world) and again.units == slide.units
    assert snapshot(model, again)().moved is None


@pytest.mark.parametrize("kind", ["sagittal", "oblique"])
def test_labels_count_where_they_were_painted(model, kind):
    blank = io.Labels(np.zeros((15, 20, 25), np.uint8), AFFINES[kind], "organs", None, {3: "liver"}, {3: (1, 0, 0)})
    layer = add_image(model, blank)
    before = snapshot(model, layer)
    layer.brush_size = 1
    layer.paint((6, 7, 8), 3)
    labels = snapshot(model, layer)().image
    assert np.allclose(labels.grid.to_world(np.argwhere(labels.array)), [layer.data_to_world((6, 7, 8))[::-1]])
    assert (labels.names, labels.colours) == (blank.names, blank.colours)
    assert not before().image.array.any() and before().image.grid.shape == blank.grid.shape
    assert kind == "oblique" or np.array_equal(labels.affine, blank.affine)


def test_rgb_is_colour_a_thin_axis_is_dropped_and_4d_is_taken_at_the_slider(model):
    colour = snapshot(model, model.add_image(np.zeros((40, 50, 3), np.uint8)))().image
    assert (colour.ndim, colour.has_channels) == (2, True)
    thin = snapshot(model, model.add_image(np.zeros((1, 8, 9)), scale=(7, 2, 3)))().image
    assert thin.grid.shape == (8, 9) and np.allclose(thin.grid.spacing_mm, (2, 3))
    series = model.add_image(np.arange(4.0)[:, None, None, None] + np.zeros((5, 6, 7)))
    model.dims.set_point(0, 2)
    volume = snapshot(model, series)().image
    assert volume.grid.shape == (5, 6, 7) and (volume.array == 2).all()
    with pytest.raises(InputError, match="single line"):
        snapshot(model, model.add_image(np.zeros((1, 9))))


def test_a_ct_with_blurred_padding_gets_the_soft_tissue_window(model, phantom_2d):
    padded = phantom_2d.fixed.array.copy()
    padded[:4], padded[4] = -3024, -2000
    assert list(add_image(model, phantom_2d.fixed.with_array(padded)).contrast_limits) == [-160, 240]


def test_lazy_layers_are_read_in_the_worker(model):
    threads = []
    lazy = da.ones((6, 8, 8), chunks=-1).map_blocks(
        lambda x: threads.append(threading.current_thread()) or x, meta=np.ones(0)
    )
    layer = model.add_image(lazy, contrast_limits=(0, 1), cache=False)
    threads.clear()
    read = snapshot(model, layer)
    assert not threads
    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(read).result().image.array.sum() == 384


def test_a_multiscale_layer_gives_the_finest_level_that_fits(model, monkeypatch):
    monkeypatch.setattr(layers, "MULTISCALE_VOXELS", 300)
    layer = model.add_image([np.zeros((size, size)) for size in (32, 16, 8)], scale=(2, 2), multiscale=True)
    grid = snapshot(model, layer)().image.grid
    assert grid.shape == (16, 16) and np.allclose(grid.corners(0.5)[[0, -1]], [[-1, -1], [63, 63]])


def test_a_layer_too_large_for_memory_is_refused_unread(model):
    layer = model.add_image(da.zeros((5000, 500, 500), dtype=np.uint8, chunks=(1, 500, 500)))
    with pytest.raises(InputError, match="limit"):
        snapshot(model, layer)()


def test_lazy_data_indexes_like_its_array():
    grid = Grid.aligned((4, 5, 6), 2.0)
    lazy, full = LazyArray(grid, Grid.points, channels=3), grid.points()
    for key in (2, -1, (slice(1, 3), 4), (slice(None), slice(None, None, -2), 0, 1), (..., 2), slice(0, 0)):
        assert np.array_equal(lazy[key], full[key])


def test_3d_mode_asks_an_oblique_image_for_few_voxels(model, monkeypatch):
    layer = add_image(model, Image(np.ones((80, 80, 80), np.float32), AFFINES["oblique"]))
    asked = []
    monkeypatch.setattr(
        layers,
        "resample",
        lambda _, block, fill: asked.append(block.size) or Image(np.zeros(block.shape), block.affine),
    )
    model.dims.ndisplay = 3
    assert layer.data[0].size > VOXELS_IN_3D >= max(asked)


def test_reader_and_writer_keep_the_native_grid_and_float_segmentations_open_as_labels(viewer, tmp_path, phantom_3d):
    io.write_image(ramp(AFFINES["oblique"]), tmp_path / "scan.nii.gz")
    io.write_image(Image(phantom_3d.fixed_labels.array.astype(np.float32), AFFINES["sagittal"]), tmp_path / "a.nii.gz")
    for name, kind in (("scan.nii.gz", "Image"), ("a.nii.gz", "Labels")):
        (layer,) = viewer.open(tmp_path / name, plugin="napari-mmreg")
        assert type(layer).__name__ == kind
        layer.save(str(tmp_path / "copy.nrrd"), plugin="napari-mmreg")
        original, copy = io.read_image(tmp_path / name), io.read_image(tmp_path / "copy.nrrd")
        assert np.array_equal(copy.array, original.array) and np.allclose(copy.affine, original.affine, atol=1e-4)


def test_the_phantom_is_sample_data(viewer, monkeypatch, phantom_3d):
    monkeypatch.setattr(contributions, "phantom", lambda shape: phantom_3d)
    added = viewer.open_sample("napari-mmreg", "phantom")
    assert [type(layer).__name__ for layer in added] == ["Image", "Image", "Labels", "Labels"]
    assert snapshot(viewer, added[2])().image.names[1] == "liver"
