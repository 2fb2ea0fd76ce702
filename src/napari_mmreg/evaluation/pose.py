"""A transform's overall shift and turn, as people state them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mmreg.geometry import Grid, LinearTransform, Transform


def probes(grid: Grid, per_axis: int = 8) -> np.ndarray:
    """(count, n) world points, spread evenly over a grid."""
    cells = (np.indices((per_axis,) * grid.ndim).reshape(grid.ndim, -1).T + 0.5) / per_axis
    return grid.to_world(cells * grid.shape - 0.5)


@dataclass(frozen=True)
class Pose:
    """How the moving image is moved onto the fixed one: it is shifted, and then turned about `centre_mm`."""

    shift_mm: tuple[float, ...]
    """Along x, y and z: towards the patient's left, back and head."""
    turn_degrees: tuple[float, ...]
    """About the x, y and z axes, in that order. In 2D there is one angle, from x towards y."""
    centre_mm: tuple[float, ...]

    @classmethod
    def of(cls, transform: Transform, grid: Grid) -> Self:
        """The pose that is nearest to a fixed-to-moving transform over the fixed grid, about that grid's centre."""
        fixed = probes(grid)
        moving = transform.map_points(fixed)
        # The rotation in the polar decomposition of the best affine fit, which does not depend on the grid's shape.
        linear = np.linalg.lstsq(fixed - grid.centre, moving - moving.mean(0), rcond=None)[0]
        left, _, right = np.linalg.svd(linear)
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        turn = np.eye(3)
        turn[: grid.ndim, : grid.ndim] = left @ right
        angles = Rotation.from_matrix(turn).as_euler("xyz", degrees=True)[-1 if grid.ndim == 2 else 0 :]
        return cls(tuple((grid.centre - moving.mean(0)).tolist()), tuple(angles.tolist()), tuple(grid.centre.tolist()))

    def transform(self) -> LinearTransform:
        """From fixed points to moving points."""
        n = len(self.shift_mm)
        turn = Rotation.from_euler("xyz", (0, 0, *self.turn_degrees)[-3:], degrees=True).as_matrix()[:n, :n]
        return LinearTransform.affine(turn.T, -np.array(self.shift_mm), np.array(self.centre_mm))
