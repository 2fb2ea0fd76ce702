"""A similarity prepared for two scans: their channels and weights, at every level of detail.

Optimisers work in *pair coordinates*: (z, y, x) indices of the fixed working grid, with z = 0 in 2D. A moving
position is in the same coordinates, taken before the pair's current linear transform.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.parallel import map_items
from napari_mmreg.preparation.intensity import foreground
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.preparation.pyramid import Pyramid, to_indices, to_world
from napari_mmreg.preparation.scan import clean_pair, working_spacing_mm
from napari_mmreg.preparation.volume import Volume, shrink_onto
from napari_mmreg.similarity.interface import Matches, Measure, Side, Similarity, TableMeasure
from napari_mmreg.similarity.terms import TableTerm, Term, VectorTerm

_MARGIN = 0.125  # of the fixed scan's size: how far beyond it a resampled moving scan is kept
_FEWEST_MATCHES = 500
_SMALL_TURN = 0.1  # the largest change of a linear transform's entries that oriented channels put up with


class Scan:
    """One side of a pair: a volume, and where it counts."""

    def __init__(self, image: Image, grid: Grid, mask: Image | None, transform: Transform | None = None) -> None:
        self.volume = Volume.of(image, grid, transform)
        weights = self.volume.valid.astype(np.float32)
        if not weights.any():
            raise InputError(f"{image.name} does not overlap the other scan under the initial transform")
        self.masked = mask is not None
        if mask is not None:
            inside = mask.as_mask()
            if not inside.array.any():
                raise InputError(f"the mask {mask.name} is empty; paint the region to align, or leave the mask out")
            weights *= shrink_onto(inside, grid, transform)
            if not weights.any():
                raise InputError(f"the mask {mask.name} lies outside the data of {image.name}")
        self.weights = Pyramid(weights, grid)
        """1 where the scan has data within its mask, and 0 elsewhere."""

    @property
    def whole(self) -> "Scan":
        """The scan without its mask."""
        return self._unmasked if self.masked else self

    @cached_property
    def _unmasked(self) -> "Scan":
        other = Scan.__new__(Scan)
        other.volume, other.masked, other.weights = self.volume, False, Pyramid(self.volume.valid, self.volume.grid)
        return other

    @cached_property
    def interest(self) -> Pyramid:
        """Where to look, from level 1 on: the mask or, without one, mostly the foreground."""
        weights = self.weights.array(1)
        return Pyramid(weights if self.masked else weights * foreground(self.volume), self.volume.grid, 1)

    @property
    def centre(self) -> np.ndarray:
        """The world point in the middle of the interest."""
        return self.interest.grid(1).to_world(
            np.array(ndimage.center_of_mass(self.interest.array(1)))[-self.volume.grid.ndim :]
        )

    @cached_property
    def mass(self) -> float:
        """The number of voxels of interest."""
        return float(self.interest.array(1).sum(dtype=float)) * 2**self.volume.grid.ndim


class Pair:
    """Two scans on working grids, with the similarity's channels for both. `initial` is the alignment to start from."""

    def __init__(
        self,
        fixed: Image,
        moving: Image,
        similarity: Similarity,
        *,
        fixed_mask: Image | None = None,
        moving_mask: Image | None = None,
        initial: Transform | None = None,
    ) -> None:
        self.ndim, self.similarity = fixed.ndim, similarity
        fixed, self._moving_image = clean_pair(fixed, moving)
        spacing = working_spacing_mm(fixed, self._moving_image, wanted_mm=similarity.spacing_mm)
        self.grid = Grid.covering(fixed.grid.corners(), spacing)
        self.shape = (1, *self.grid.shape)[-3:]
        self._to_world = to_world(self.grid)

        self.linear = initial if isinstance(initial, LinearTransform) else LinearTransform.identity(self.ndim)
        """The alignment so far, which the linear stages update."""
        self._bent = None if initial is self.linear else initial  # built into the moving volume
        grid = self._surroundings() if self._bent else Grid.covering(self._moving_image.grid.corners(), spacing)
        sides = (fixed, self.grid, fixed_mask, None), (self._moving_image, grid, moving_mask, self._bent)
        self.fixed, self.moving = map_items(lambda side: Scan(*side), sides)
        # The moving scan as oriented channels see it, and through which transform.
        self._seen, self._view = self.moving.volume, LinearTransform.identity(self.ndim)
        self._channels: dict[tuple[Side, int], Pyramid] = {}

    def unmasked(self, similarity: Similarity) -> "Pair":
        """The same scans and alignment, judged as a whole by another similarity."""
        other = copy.copy(self)
        other.similarity, other._channels = similarity, {}
        other.fixed, other.moving = self.fixed.whole, self.moving.whole
        vars(other).pop("measures", None)
        vars(other).pop("_emphases", None)
        return other

    @property
    def disparity(self) -> float:
        """How many times more one scan shows than the other, masks aside."""
        ratio = self.fixed.whole.mass / self.moving.whole.mass
        return max(ratio, 1 / ratio)

    def interest(self, level: int) -> np.ndarray:
        """The fixed scan's interest at a level, kept to the surroundings of the moving scan if that is much smaller."""
        weights = self.fixed.interest.array(level)
        if self.moving.mass > 0.4 * self.fixed.mass:
            return weights
        seen = self.moving.weights.array(level) > 0
        box = self.moving.weights.grid(level)[ndimage.find_objects(seen.view(np.int8))[0][3 - self.ndim :]]
        corners = self.fixed.interest.grid(level).to_index(self.linear.inverse().map_points(box.corners(1.5)))
        near: tuple[Any, ...] = (
            ...,
            *(slice(max(int(a), 0), max(int(b) + 2, 0)) for a, b in zip(corners.min(0), corners.max(0), strict=True)),
        )
        kept = np.zeros_like(weights)
        kept[near] = weights[near]
        return kept if kept.any() else weights

    @cached_property
    def measures(self) -> list[tuple[float, Measure]]:
        return list(self.similarity.measures(self.fixed.volume, self.moving.volume))

    @cached_property
    def _emphases(self) -> list[Pyramid | None]:
        weights = [measure.weights(self.fixed.volume) for _, measure in self.measures]
        return [None if array is None else Pyramid(array, self.grid) for array in weights]

    def hand_over(self, nearby: np.ndarray, moved: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace each measure by its `successor`. `moved` aligns the (2, count, 3) pairs of `nearby` points."""
        points = nearby.reshape(-1, 3)
        positions, moving = moved(points), self.at_moving(self.moving.weights, 0)
        weights = self.at_fixed(self.fixed.weights, 0).at(points, zero_outside=True)
        both = (weights * moving.at(positions, zero_outside=True) > 0.5).reshape(2, -1).all(0)
        if np.count_nonzero(both) < _FEWEST_MATCHES:
            return
        in_moving = (positions @ moving.to_index[:, :3].T + moving.to_index[:, 3]).reshape(nearby.shape)
        matches = Matches(self.fixed.volume, self.moving.volume, nearby[:, both], in_moving[:, both])
        for index, (weight, measure) in enumerate(self.measures):
            if (successor := measure.successor(matches)) is not measure:
                self.measures[index] = weight, successor
                for side in get_args(Side):
                    self._channels.pop((side, index), None)

    def _surroundings(self) -> Grid:
        return Grid.covering(self.grid.corners(round(_MARGIN * max(self.shape))), self.grid.spacing_mm)

    def at_fixed(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the fixed scan's grid at pair coordinates."""
        return pyramid.lookup(level, self._to_world)

    def at_moving(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the moving scan's grid at pair coordinates."""
        return pyramid.lookup(level, self.linear.matrix @ self._to_world)

    def terms(self, level: int) -> list[Term]:
        """The similarity's costs at a level, under the current linear transform."""
        self._update_channels(level)
        terms: list[Term] = []
        for index, (weight, measure) in enumerate(self.measures):
            placed = self.linear.then(self._view.inverse()) if measure.oriented else self.linear
            fixed, emphasis = self.at_fixed(self._channels["fixed", index], level), self._emphases[index]
            moving = self._channels["moving", index].lookup(level, placed.matrix @ self._to_world)
            kind: type[Term] = TableTerm if isinstance(measure, TableMeasure) else VectorTerm
            terms.append(kind(measure, weight, fixed, moving, self.at_fixed(emphasis, level) if emphasis else None))
        return terms

    def _update_channels(self, level: int) -> None:
        """Compute the channels that are missing, and again those that the moving scan has turned away from."""
        oriented = [index for index, (_, measure) in enumerate(self.measures) if measure.oriented]
        turn = self.linear.then(self._view.inverse()).matrix - np.eye(self.ndim + 1)
        if oriented and np.abs(turn[:-1, :-1]).max() > _SMALL_TURN:
            self._view, self._seen = self.linear, self._turned_volume()
            for index in oriented:
                self._channels.pop(("moving", index), None)

        def describe(side: Side) -> None:
            for index, (_, measure) in enumerate(self.measures):
                if (side, index) not in self._channels:
                    volume = self._seen if side == "moving" and measure.oriented else getattr(self, side).volume
                    self._channels[side, index] = Pyramid(measure.channels(volume, side), volume.grid)
                    self._channels[side, index].array(level)  # while the sides have a thread each

        if len(self._channels) < 2 * len(self.measures):
            map_items(describe, get_args(Side))

    def _turned_volume(self) -> Volume:
        reached, near = (
            self.linear.inverse().map_points(self.moving.volume.grid.corners()),
            self._surroundings().corners(),
        )
        grid = Grid.covering(np.clip(reached, near.min(0), near.max(0)), self.grid.spacing_mm)
        volume = Volume.of(self._moving_image, grid, self.linear.then(self._bent) if self._bent else self.linear)
        if not volume.valid.any():
            raise InputError(f"{volume.name} does not overlap {self.fixed.volume.name}; add the rigid stage to find it")
        return volume

    def to_pair(self, world_points: np.ndarray) -> np.ndarray:
        """The pair coordinates of (count, n) points of the fixed scan's world."""
        return to_indices(self.grid, world_points)

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return self.grid.to_world(points[:, 3 - self.ndim :])

    def moving_to_pair(self, world_points: np.ndarray) -> np.ndarray:
        """The pair coordinates of (count, n) points of the moving scan's world."""
        return self.to_pair(self.transform().inverse().map_points(world_points))

    def follow(self, points: np.ndarray, targets: np.ndarray) -> None:
        """Set `linear` to the affine transform that best sends (count, n) world points to their `targets`."""
        centre, moves = points.mean(0), targets - points
        change = np.linalg.lstsq(points - centre, moves - moves.mean(0), 1e-6)[0]
        self.linear = LinearTransform.affine(np.eye(self.ndim) + change.T, moves.mean(0), centre)

    def centred(self) -> LinearTransform:
        """The current linear transform, shifted so that the scans' centres meet."""
        gap = self.moving.whole.centre - self.linear.map_points(self.fixed.whole.centre)
        return self.linear.then(LinearTransform.affine(np.eye(self.ndim), gap))

    def in_world(self, matrix: np.ndarray) -> LinearTransform:
        """A (4, 4) matrix in pair coordinates as a transform of the fixed scan's world."""
        used = slice(3 - self.ndim, None)
        return LinearTransform(self.grid.affine @ matrix[used, used] @ np.linalg.inv(self.grid.affine))

    def transform(self, first: Transform | None = None) -> Transform:
        """The whole map from fixed to moving points, with `first` applied before the current alignment."""
        transform = first.then(self.linear) if first else self.linear
        return transform.then(self._bent) if self._bent else transform
