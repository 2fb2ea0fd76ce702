"""Pictures of the transform itself. All of them describe what happens to the moving image."""

from dataclasses import replace

import numpy as np
from skimage.transform import EuclideanTransform

from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.geometry import Grid, LinearTransform
from napari_mmreg.overlays.legends import arrows_legend
from napari_mmreg.overlays.outlines import rim_of
from napari_mmreg.overlays.pair import Overlaid
from napari_mmreg.overlays.planes import coordinates_mm, shown_axes
from napari_mmreg.parallel import job

_GRID_COLOUR = (255, 215, 0)
_LONGEST = 0.85  # of the distance between arrows


def without_pose(pair: Overlaid) -> Overlaid:
    """The pair with its transform's best-fitting shift and turn taken out, which leaves the change of shape."""
    pose = EuclideanTransform.from_estimate(pair.transform.map_points(pair.probes), pair.probes)
    return replace(pair, transform=pair.transform.then(LinearTransform(pose.params))) if pose else pair


def magnitude(pair: Overlaid, block: Grid) -> np.ndarray:
    """How far each point has moved, in mm."""
    vectors = pair.transform.displacements(block)
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def jacobian(pair: Overlaid, block: Grid) -> np.ndarray:
    """The Jacobian determinant: a region's size in the moving image over its size in the fixed one."""
    # Differences between neighbouring pixels cost nothing more; across a slice they need a second one.
    shape = np.array(block.shape)
    spacing_mm = np.where(shape > 1, block.spacing_mm, block.spacing_mm.min() / 2)
    thick = Grid.aligned(np.maximum(shape, 2), spacing_mm, block.affine[:-1, -1])
    with job():  # BLAS threads would take longer to meet than the product takes
        return jacobian_determinants(pair.transform, thick).array[tuple(slice(size) for size in block.shape)]


def _lines(opacity: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    picture = np.full(opacity.shape, np.array([*colour, 0], np.uint8).view(np.uint32))[..., None].view(np.uint8)
    picture[..., 3] = opacity * 255
    return picture


def deformed_grid(pair: Overlaid, block: Grid, cells: int = 20) -> np.ndarray:
    """A square grid laid on the moving image and warped with it, `cells` across the fixed image, as RGBA."""
    vectors, cell_mm = pair.transform.displacements(block)[..., ::-1], pair.extent_mm / cells
    opacity = np.zeros(block.shape, np.float32)
    for axis in shown_axes(block):
        phase = (vectors[..., axis] + coordinates_mm(block)[axis].astype(np.float32)) / cell_mm
        pixels_away = np.abs(phase - np.rint(phase)) * float(cell_mm / block.spacing_mm[axis])
        np.maximum(opacity, 1 - pixels_away, out=opacity)
    return _lines(opacity, _GRID_COLOUR)


def within_body(pair: Overlaid, block: Grid, values: np.ndarray) -> np.ndarray:
    """A map with NaN in the air around the patient, where the transform means nothing."""
    return np.where(pair.in_body(block), values, np.nan)


def arrows(pair: Overlaid, block: Grid, count: int = 18) -> np.ndarray:
    """Arrows the way that the body's tissue was moved, `count` across the fixed image, as RGBA.

    Each keeps to a cell of its own: the top of `arrows_legend` just fills one. Its length is that of the movement
    within the slice, and its colour that of the whole movement.
    """
    shown, step_mm, legend = list(shown_axes(block)), pair.extent_mm / count, arrows_legend(pair)
    ticks = [along.ravel() for along in coordinates_mm(block)]
    for axis in shown:  # at multiples of the step, so that arrows stay put when the block is cropped
        ticks[axis] = np.arange(np.floor(ticks[axis][0] / step_mm), ticks[axis][-1] / step_mm + 1) * step_mm
    points = np.stack(np.meshgrid(*ticks, indexing="ij")[::-1], -1).reshape(-1, block.ndim)
    points = points[pair.in_body(points)]
    moves = points - pair.transform.map_points(points)
    rows, columns = moves[:, ::-1][:, shown].T
    halves = rows + 1j * columns
    halves *= _LONGEST * step_mm / 2 / np.maximum(np.abs(halves), legend.limits[1])
    along = np.linspace(0, 1, int(step_mm / block.spacing_mm[shown].min()) + 2)
    strokes = halves[:, None, None] * (1 - np.array([2, 0.8 * np.exp(0.5j), 0.8 * np.exp(-0.5j)])[:, None] * along)
    pen = np.array([-1 - 1j, -1 + 1j, 1 - 1j, 1 + 1j]) * 0.3 * block.spacing_mm[shown].min()
    strokes = (strokes[..., None] + pen).reshape(len(points), 3, 4 * len(along))
    pixels = np.broadcast_to(block.to_index(points)[:, None, None], (*strokes.shape, block.ndim)).copy()
    pixels[..., shown] += np.stack([strokes.real, strokes.imag], -1) / block.spacing_mm[shown]
    index = np.rint(pixels).astype(int)
    kept = ((index >= 0) & (index < block.shape)).all(-1)
    colours = legend.rgba(np.linalg.norm(moves, axis=1))
    picture = np.zeros((*block.shape, 4), np.uint8)
    picture[tuple(index[kept].T)] = colours[np.nonzero(kept)[0]]
    picture[rim_of(picture[..., 3] > 0, shown), 3] = 160
    return picture
