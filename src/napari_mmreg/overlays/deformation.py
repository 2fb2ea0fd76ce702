"""Pictures of the transform itself. All of them describe what happens to the moving image."""

from dataclasses import replace

import numpy as np
from skimage.transform import EuclideanTransform

from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.geometry import Grid, LinearTransform
from napari_mmreg.overlays.pair import Overlaid
from napari_mmreg.overlays.planes import coordinates_mm, shown_axes
from napari_mmreg.parallel import job

_GRID_COLOUR, _ARROW_COLOUR = (255, 215, 0), (0, 230, 255)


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


def arrows(pair: Overlaid, block: Grid, count: int = 20) -> np.ndarray:
    """Arrows of true length from where tissue lay to where it lies now, `count` across the fixed image, as RGBA."""
    shown, step_mm = list(shown_axes(block)), pair.extent_mm / count
    ticks = [along.ravel() for along in coordinates_mm(block)]
    for axis in shown:  # at multiples of the step, so that arrows stay put when the block is cropped
        ticks[axis] = np.arange(np.ceil(ticks[axis][0] / step_mm), ticks[axis][-1] / step_mm) * step_mm
    points = np.stack(np.meshgrid(*ticks, indexing="ij")[::-1], -1).reshape(-1, block.ndim)
    tips = block.to_index(points)
    rows, columns = (block.to_index(pair.transform.map_points(points)) - tips)[:, shown].T
    shafts = rows + 1j * columns  # in pixels, from tip to tail
    barbs = shafts * np.minimum(0.5, 6 / np.maximum(np.abs(shafts), 1))
    strokes = np.stack([shafts, barbs * np.exp(0.5j), barbs * np.exp(-0.5j)], 1)
    samples = int(min(np.abs(shafts).max(initial=0), max(block.shape))) + 2
    along = strokes[..., None] * np.linspace(0, 1, samples)
    pixels = np.broadcast_to(tips[:, None, None], (*along.shape, block.ndim)).copy()
    pixels[..., shown] += np.stack([along.real, along.imag], -1)
    index = np.rint(pixels).astype(int).reshape(-1, block.ndim)
    opacity = np.zeros(block.shape, np.float32)
    opacity[tuple(index[((index >= 0) & (index < block.shape)).all(1)].T)] = 1
    return _lines(opacity, _ARROW_COLOUR)
