import numpy as np

from napari_mmreg.features.supervoxels import Supervoxels
from napari_mmreg.learning.walker import Walker


def test_walks_and_paths_stop_at_a_thin_line_between_equal_tissues():
    values = np.random.default_rng(0).normal(130, 2, (1, 30, 90, 1)).astype(np.float32)
    values[:, :, 22:24] = 30
    graph = Supervoxels.of(values, 3)
    walker, x = Walker(graph), graph.centres[:, 2]
    left, stops = np.float32(x < 3), np.float32((x < 3) | (x > 86))
    chances = [walker.arrivals(100 * stops, 100 * wanted, 200) for wanted in (left, stops - left)]
    np.testing.assert_allclose(sum(chances), 1, atol=0.01)
    assert chances[0][x < 20].min() > 0.9 > 0.2 > chances[0][x > 27].max()
    from_line = walker.distances(abs(x - 35) < 2)
    assert from_line[abs(x - 15) < 2].min() > 2 * from_line[abs(x - 55) < 2].max()
    np.testing.assert_array_equal(walker.joined(abs(x - 45) > 10, x > 80), x > 55)
