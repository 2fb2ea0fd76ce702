"""A classifier for one scan, quick enough to be trained again after every brush stroke."""

from collections.abc import Callable

import numpy as np

from napari_mmreg.features.context import Context, Layout, Level, draw_probes
from napari_mmreg.features.pooling import pool, pooled_grid
from napari_mmreg.features.smoothing import edge_decays, smooth_within
from napari_mmreg.geometry import Grid, Image, sample
from napari_mmreg.learning.boosting import Trees, gentleboost, probabilities
from napari_mmreg.learning.cascade import to_bytes
from napari_mmreg.parallel import map_chunks, map_items

_SAMPLES = 16_000
_COARSE_VOXELS = 200_000
_VOXELS_PER_CHUNK = 8192
_PRIOR_POWER = 2
_FAR_ORGAN, _FAR_BACKGROUND = 1e-7, 1e-3  # the least nearness that counts


class StrokeLearner:
    """Holds the features of a (z, y, x) scan from `tissue_levels`."""

    def __init__(self, levels: np.ndarray) -> None:
        intensity, ndim = to_bytes(levels), 2 + (len(levels) > 1)
        probes = draw_probes(Layout(ndim, Level()), 32, 12, np.random.default_rng(0))
        self._features = Context(intensity, Level()).features(probes)
        self._factor = int(np.ceil((levels.size / _COARSE_VOXELS) ** (1 / ndim)))
        self._blocks = np.array([self._factor if ndim == 3 else 1, self._factor, self._factor])
        guide = pool(intensity.astype(np.float32), tuple(self._blocks.tolist())).astype(np.uint8)
        self._coarse = pooled_grid(Grid(levels.shape, np.eye(4)), self._blocks)
        self._decays = edge_decays(guide, 0.1 * max(guide.shape), 20)

    def fit(
        self, voxels: np.ndarray, labels: np.ndarray, classes: int, *, background: int | None = None
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Learn from (3, count) painted voxels. Returns the function from voxels to (class, count) probabilities.

        Boosting goes by appearance. Organs that look alike are told apart by a prior that fades with the distance
        from their strokes, and faster across edges. The `background` class wins far from all strokes. Every class
        must have a voxel.
        """
        rng, members = np.random.default_rng(0), [np.flatnonzero(labels == label) for label in range(classes)]
        drawn = np.concatenate([rng.choice(part, min(len(part), _SAMPLES // classes), False) for part in members])
        samples = self._features.at(voxels[:, drawn])

        def boost(seed: int) -> Trees:
            return gentleboost(samples, labels[drawn], classes, trees=15, depth=5, rate=0.3, tried=16, seed=seed)

        def log_prior(label: int) -> np.ndarray:
            seeds = np.zeros(self._coarse.shape, np.float32)
            seeds[*voxels[:, members[label]] // self._factor] = 1
            near = smooth_within(seeds, self._decays, 3)
            floor = _FAR_BACKGROUND if label == background else _FAR_ORGAN
            return _PRIOR_POWER * np.log(near / np.median(near[seeds > 0]) + floor)

        trees = Trees.joined(map_items(boost, range(2)), 0.5)
        priors = Image(np.stack(map_items(log_prior, range(classes)), -1), self._coarse.affine)

        def predict(where: np.ndarray) -> np.ndarray:
            out = np.empty((classes, where.shape[1]), np.float32)

            def work(start: int, stop: int) -> None:
                part = where[:, start:stop]
                out[:, start:stop] = probabilities(trees.scores(self._features.at(part)) + sample(priors, part.T))

            map_chunks(work, where.shape[1], _VOXELS_PER_CHUNK)
            return out

        return predict
