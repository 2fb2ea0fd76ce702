"""The search for a 2D pose: for each turn and magnification, every shift at once, by the Fourier transform.

The pictures are compared by the direction of their edges, which is the same in any contrast and under any shading, and
by their local brightness, which may correlate either way. A point is the complex number x + iy.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from napari_mmreg.features.pooling import pool
from napari_mmreg.geometry import Grid, Image, LinearTransform
from napari_mmreg.geometry.resample import sample
from napari_mmreg.parallel import map_items
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.similarity.pair import Pair, Scan

_CELLS = 56  # across the smaller picture
_MOST_CELLS = 200  # across the larger
_TURNS, _ZOOM_STEP = 72, 2 ** (1 / 9)  # half a step moves the rim by about a cell
_NEAR = 2  # steps of either kind: the first and usual place to look


def _described(scan: Scan, cell_mm: float) -> Image:
    """Each cell's doubled edge angle, as two numbers, and its brightness beside its neighbours'."""
    level = max(0, round(np.log2(cell_mm / scan.volume.spacing_mm)))
    fine = max(level - 2, 0)
    values, grid = (
        Pyramid(rescaled(scan.volume, equalise=0.5), scan.volume.grid).array(fine)[0],
        scan.weights.grid(fine),
    )
    weights = ndimage.minimum_filter(scan.weights.array(fine)[0], 3)
    along = np.linalg.inv(grid.affine[:-1, :-1]) @ [1, 1j]
    slopes = sum(ndimage.correlate1d(values, [-1, 0, 1], axis) * np.complex64(along[axis]) for axis in (0, 1))
    power = np.abs(slopes) ** 2
    edges = slopes**2 / (power + np.average(np.sqrt(power), weights=weights + 1e-9) ** 2 + 1e-30)
    factors = (1, *(scan.weights.factors(level) // scan.weights.factors(fine)).tolist())
    *sums, counted = (
        pool((part * weights).astype(np.float32)[None], factors)[0] for part in (edges.real, edges.imag, values, 1)
    )
    around = ndimage.gaussian_filter(counted, 2.5) + 1e-6
    parts = np.stack([part - counted * ndimage.gaussian_filter(part, 2.5) / around for part in sums], -1)
    for part in (parts[..., :2], parts[..., 2:]):
        power = np.sum(part**2, -1, keepdims=True)
        part /= np.sqrt(power / 4 + power.sum() / (counted.sum() + 1e-9) + 1e-30)
    return Image(parts, scan.weights.grid(level).affine)


class PoseCorrelation:
    """Turns and magnifies the pair's linear transform, by up to `zoom` either way."""

    def __init__(self, pair: Pair, zoom: float) -> None:
        self._linear, self._steps = pair.linear, round(np.log(zoom) / np.log(_ZOOM_STEP))
        scans = pair.fixed, pair.moving
        sizes = np.array([np.sqrt(scan.grid.size) * pair.voxel_mm for scan in scans])
        self._images = map_items(lambda side: _described(scans[side], max(sizes.min() / _CELLS, pair.voxel_mm)), (0, 1))
        self._centres = pair.fixed.grid.centre, pair.linear.inverse().map_points(pair.moving.grid.centre)
        sizes[1] /= np.sqrt(abs(np.linalg.det(pair.linear.matrix)))
        self._sizes, self._voxel_mm = sizes, pair.voxel_mm

    def rounds(self) -> Iterator[list[tuple[LinearTransform, float]]]:
        """Each turn's and magnification's best pose, with its score: near the start, and then everywhere."""
        for turns, steps in ((np.arange(-_NEAR, _NEAR + 1), min(self._steps, _NEAR)), (range(_TURNS), self._steps)):
            angles = 2 * np.pi * np.array(turns) / _TURNS
            # One grid of cells serves a few neighbouring magnifications.
            zooms = np.array_split(_ZOOM_STEP ** np.arange(-steps, steps + 1), -(-(2 * steps + 1) // 7))
            yield [found for some in zooms for found in self._search(angles, some)]

    def _search(self, angles: np.ndarray, zooms: np.ndarray) -> list[tuple[LinearTransform, float]]:
        sizes = self._sizes * [np.median(zooms), 1]
        cell_mm = max(sizes.min() / _CELLS, sizes.max() / _MOST_CELLS, self._voxel_mm)
        side = fft.next_fast_len(int((sizes.max() + 0.7 * sizes.min()) / cell_mm) + 1)
        offsets = Grid.aligned((side, side), cell_mm, -cell_mm * (side // 2)).points()

        def spectra(image: Image, placing: LinearTransform) -> np.ndarray:
            parts, (x, y) = sample(image, placing.map_chunk(offsets)), placing.matrix[:2, :2].T @ [1, 1j]
            edges = parts[..., 0] + 1j * parts[..., 1]
            edges = (edges if (y / x).imag > 0 else -edges.conj()) * np.complex64(
                abs(x) / x if (y / x).imag > 0 else y / abs(y)
            ) ** 2
            return fft.fft2(
                [edges / (np.linalg.norm(edges) + 1e-9), parts[..., 2] / (np.linalg.norm(parts[..., 2]) + 1e-9)]
            )

        shrunk = [LinearTransform.affine(np.eye(2) / zoom, self._centres[0]) for zoom in zooms]
        fixed = np.conj([spectra(self._images[0], placing) for placing in shrunk])
        # The correlation is over the larger picture, but chance is set by the overlap.
        scales = np.maximum(self._sizes[0] * zooms, self._sizes[1]) / cell_mm

        def at_angle(angle: float) -> list[tuple[LinearTransform, float]]:
            turned = LinearTransform.rigid(angle, self._centres[1]).then(self._linear)
            maps = fft.ifft2(fixed * spectra(self._images[1], turned), overwrite_x=True).real
            scores = (maps[:, 0] + np.abs(maps[:, 1])).reshape(len(zooms), -1)
            peaks = (np.column_stack(np.unravel_index(scores.argmax(1), (side, side))) + side // 2) % side - side // 2
            return [
                (
                    LinearTransform(
                        turned.matrix
                        @ LinearTransform.affine(np.eye(2), cell_mm * peak[::-1]).matrix
                        @ np.linalg.inv(placing.matrix)
                    ),
                    float(score),
                )
                for placing, peak, score in zip(shrunk, peaks, scores.max(1) * scales, strict=True)
            ]

        return [found for some in map_items(at_angle, angles.tolist()) for found in some]
