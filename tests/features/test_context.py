import numpy as np
import pytest

from napari_mmreg.features.context import Context, Layout, Level, draw_probes
from napari_mmreg.features.smoothing import edge_decays, smooth, smooth_within


@pytest.mark.parametrize("passes", [1, 3])
def test_smoothing_has_the_width_asked_for_along_each_axis(passes):
    impulse = np.zeros((61, 61, 61))
    impulse[30, 30, 30] = 1
    blurred = smooth(impulse, 3, passes)
    for offsets in np.indices(impulse.shape) - 30:
        assert [np.sum(blurred * offsets**power) for power in range(3)] == pytest.approx([1, 0, 9], abs=0.02)


@pytest.mark.parametrize("axis", range(3))
def test_smoothing_stops_at_an_edge_in_the_guide(axis):
    step = np.indices((9, 9, 9))[axis] > 3
    noise = np.random.default_rng(0).normal(0, 0.1, step.shape)
    np.testing.assert_allclose(smooth_within(step + noise, edge_decays(np.uint8(200 * step), 5, 10)), step, atol=0.06)


@pytest.mark.parametrize("shape", [(1, 30, 40), (10, 12, 14)])
def test_probes_read_the_maps_with_their_edge_repeated(shape):
    rng = np.random.default_rng(0)
    layout = Layout(2 + (shape[0] > 1), Level(gabor=True, placed=True), classes=2)
    probes, earlier = draw_probes(layout, 60, 20, rng), rng.random((2, *shape), np.float32)
    features = Context(rng.integers(0, 256, shape, np.uint8), layout.level).features(probes, earlier)
    voxels = np.indices(shape).reshape(3, -1)

    def read(index, *offset):
        return features.maps[index][*np.clip(voxels.T + offset, 0, np.array(shape) - 1).T].astype(int)

    expected = [read(*a) if b[0] < 0 else np.clip(read(*a) - read(*b) + 128, 0, 255) for a, b in probes]
    found = features.at(voxels)
    assert (len(features.maps), found.shape[1]) == (layout.maps, len(probes) + layout.summaries)
    np.testing.assert_array_equal(found[:, : len(probes)].T, expected)


def test_features_do_not_depend_on_the_place_in_the_grid():
    rng, level = np.random.default_rng(0), Level(placed=True)
    blob, probes = rng.integers(50, 256, (1, 20, 20), np.uint8), draw_probes(Layout(2, level, classes=1), 60, 10, rng)
    found = []
    for before in (30, 47):
        intensity = np.pad(blob, ((0, 0), (before, 40), (before, 90 - before)))
        features = Context(intensity, level).features(probes, np.float32(intensity > 0)[None])
        found.append(
            features.at(np.indices(blob.shape).reshape(3, -1) + np.array([[0], [before], [before]])).astype(int)
        )
    assert np.abs(found[0] - found[1]).max() <= 1
