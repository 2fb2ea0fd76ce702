"""A similarity prepared for two scans: their channels and weights, at every level of detail.

Optimisers work in *pair coordinates*: (z, y, x) indices of the fixed working grid, with z = 0 in 2D. A moving
position is in the same coordinates, taken before the pair's current linear transform.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.parallel import map_items
from napari_mmreg.preparation.grids import axes_of, covering_along, in_cubes, working_grid, working_spacing_mm
from napari_mmreg.preparation.intensity import foreground, grain
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.preparation.pyramid import Pyramid, lifted, to_indices, to_world
from napari_mmreg.preparation.scan import clean_pair
from napari_mmreg.preparation.volume import Volume, shrink_onto
from napari_mmreg.similarity.interface import Matches, Measure, Side, Similarity
from napari_mmreg.similarity.terms import Term, term_for

_MARGIN = 0.125  # of the fixed scan's size: how far beyond it a resampled moving scan is kept
_FEWEST_MATCHES = 500
_SMALL_TURN = 0.25  # radians, which any channels put up with above the finest level


class Scan:
    """One side of a pair: a volume, and where it counts."""

    def __init__(
        self, image: Image, grid: Grid, voxel_mm: float, mask: Image | None, transform: Transform | None = None
    ) -> None:
        self.volume = Volume.of(image, grid, transform)
        self.grid = in_cubes(grid, voxel_mm)
        """What the optimisers count in, however thick the volume's slices are."""
        self.stretch = np.append(1, grid.spacing_mm / voxel_mm)[-3:]
        """From the volume's (z, y, x) indices to those of `grid`."""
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
        other.volume, other.grid, other.stretch = self.volume, self.grid, self.stretch
        other.masked, other.weights = False, Pyramid(self.volume.valid, self.volume.grid)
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
        return float(self.interest.array(1).sum(dtype=float)) * float(self.cell(1).prod())

    def cell(self, level: int) -> np.ndarray:
        """The size of a level's voxels along z, y and x, in those of `grid`."""
        return self.stretch * np.append(1, self.weights.factors(level))[-3:]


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
        # A start that magnifies is built into the moving scan, so that the two get voxels of one size.
        self._zoom = LinearTransform.identity(self.ndim)
        if isinstance(initial, LinearTransform) and abs(np.log(size := abs(np.linalg.det(initial.matrix)))) > 1:
            self._zoom = LinearTransform.affine(np.eye(self.ndim) * size ** (1 / self.ndim))
            back = self._zoom.inverse()
            moving = replace(moving, affine=back.matrix @ moving.affine)
            moving_mask = moving_mask and replace(moving_mask, affine=back.matrix @ moving_mask.affine)
            initial = initial.then(back)
        fixed, self._moving_image = clean_pair(fixed, moving)
        own = similarity.own_axes
        self.voxel_mm = working_spacing_mm(fixed, self._moving_image, wanted_mm=similarity.spacing_mm, own_axes=own)
        grids = [working_grid(image, self.voxel_mm, own_axes=own) for image in (fixed, self._moving_image)]
        self.grid = in_cubes(grids[0], self.voxel_mm)
        self.shape = (1, *self.grid.shape)[-3:]
        self._to_world, self._moving_grid = to_world(self.grid), grids[1]

        self.linear = initial if isinstance(initial, LinearTransform) else LinearTransform.identity(self.ndim)
        """The alignment so far, which the linear stages update."""
        self._bent = None if initial is self.linear else initial  # built into the moving volume
        if self._bent:
            grids[1] = self._beside_fixed(self._surroundings(), LinearTransform.identity(self.ndim))
        sides = (fixed, grids[0], fixed_mask, None), (self._moving_image, grids[1], moving_mask, self._bent)
        self.fixed, self.moving = map_items(lambda side: Scan(*side[:2], self.voxel_mm, *side[2:]), sides)
        # The moving scan as oriented channels see it, and through which transform.
        self._seen, self._view = self.moving.volume, LinearTransform.identity(self.ndim)
        self._channels: dict[tuple[Side, int], tuple[Measure, Pyramid]] = {}  # by the measure's id, which it keeps
        self._emphases: dict[int, Pyramid | None] = {}
        self._follows_turns = True
        self._grains = [grain(scan.volume) * scan.stretch for scan in (self.fixed, self.moving)]
        self.calibrated = fixed.calibrated and moving.calibrated
        self.share_frame = fixed.frame is not None and fixed.frame == moving.frame

    def unmasked(self, similarity: Similarity) -> "Pair":
        """The same scans and alignment, judged as a whole by another similarity."""
        other = copy.copy(self)
        other.similarity, other._channels = similarity, dict(self._channels)
        other._emphases = dict(self._emphases)
        other.fixed, other.moving = self.fixed.whole, self.moving.whole
        vars(other).pop("measures", None)
        return other

    def as_described(self) -> "Pair":
        """For an onlooker, who must not change the course of a run by having the moving scan described afresh."""
        other = copy.copy(self)
        other._follows_turns = False
        return other

    def _along_fixed(self, moving: np.ndarray) -> np.ndarray:
        """Lengths along the moving scan's axes, as lengths along the fixed scan's."""
        turn = lifted(np.linalg.inv(self.moving.grid.affine) @ self.linear.matrix @ self.grid.affine)[:3, :3]
        return np.sqrt(moving**2 @ turn**2) / np.sum(turn**2, 0)

    @property
    def grain(self) -> np.ndarray:
        """The size of the finest detail that both scans show, in voxels along z, y and x."""
        return np.maximum(self._grains[0], self._along_fixed(self._grains[1]))

    @property
    def voxels_per_observation(self) -> float:
        """Blur makes neighbouring voxels say the same. Thick slices do not, as each is a voxel."""
        thickness = np.maximum(self.fixed.stretch, self._along_fixed(self.moving.stretch))
        return max(1.0, float(np.prod(self.grain / thickness)))

    @property
    def swelling(self) -> float:
        """The linear transform's change of volume; 1 where it may be a camera's, or that of a slice through a body."""
        return abs(float(np.linalg.det(self.linear.matrix))) if self.calibrated and self.ndim == 3 else 1.0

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

    def hand_over(self, nearby: np.ndarray, moved: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace each measure by its `successor`. `moved` aligns the (2, count, 3) pairs of `nearby` points."""
        points = nearby.reshape(-1, 3)
        positions, moving = moved(points), self.at_moving(self.moving.weights, 0)
        weights = self.at_fixed(self.fixed.weights, 0).at(points, zero_outside=True)
        both = (weights * moving.at(positions, zero_outside=True) > 0.5).reshape(2, -1).all(0)
        if np.count_nonzero(both) < _FEWEST_MATCHES:
            return
        in_moving = (positions @ moving.to_index[:, :3].T + moving.to_index[:, 3]).reshape(nearby.shape)
        blurrier: Side = "fixed" if np.prod(self._grains[0]) > np.prod(self._grains[1]) else "moving"
        in_fixed = nearby[:, both] / np.float32(self.fixed.stretch)
        matches = Matches(self.fixed.volume, self.moving.volume, in_fixed, in_moving[:, both], blurrier)
        kept = {id(measure) for _, measure in self.measures}
        self._channels = {key: known for key, known in self._channels.items() if key[1] in kept or known[0].oriented}
        self.measures = [(weight, measure.successor(matches)) for weight, measure in self.measures]

    def _surroundings(self) -> np.ndarray:
        return self.grid.corners(round(_MARGIN * max(self.shape)))

    def _beside_fixed(self, points: np.ndarray, linear: LinearTransform) -> Grid:
        """A grid along the fixed scan's axes, as fine along each as the moving scan is when seen through `linear`."""
        axes, own = axes_of(self.grid), self._moving_grid
        steps = np.linalg.solve(own.affine[:-1, :-1], linear.matrix[:-1, :-1] @ axes)
        thick = self.similarity.own_axes * 0.7 / np.linalg.norm(steps, axis=0)  # finer, as it lies between the slices
        return covering_along(axes, points, np.maximum(thick, self.voxel_mm))

    def at_fixed(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the fixed scan's grid at pair coordinates."""
        return pyramid.lookup(level, self._to_world)

    def at_moving(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the moving scan's grid at pair coordinates."""
        return pyramid.lookup(level, self.linear.matrix @ self._to_world)

    def terms(self, level: int) -> list[Term]:
        """The similarity's costs at a level, under the current linear transform."""
        self._update_channels([measure for _, measure in self.measures], level)
        return [self.term(measure, level, weight) for weight, measure in self.measures]

    def term(self, measure: Measure, level: int, weight: float = 1.0) -> Term:
        """The cost of any measure, be it one of the similarity's or not."""
        self._update_channels([measure], level)
        placed = self.linear.then(self._view.inverse()) if measure.oriented else self.linear
        fixed, emphasis = self.at_fixed(self._channels["fixed", id(measure)][1], level), self._emphases[id(measure)]
        moving = self._channels["moving", id(measure)][1].lookup(level, placed.matrix @ self._to_world)
        return term_for(measure)(measure, weight, fixed, moving, self.at_fixed(emphasis, level) if emphasis else None)

    def _update_channels(self, measures: list[Measure], level: int) -> None:
        """Compute the channels that are missing, and again those that the moving scan has turned away from."""
        wanted = self.linear.then(self._view.inverse()).matrix[:-1, :-1] @ axes_of(self.grid)
        wanted /= abs(np.linalg.det(wanted)) ** (0.5 / self.ndim)  # a change of size matters less
        turn = axes_of(self._seen.grid).T @ wanted - np.eye(self.ndim)
        tolerated = [_SMALL_TURN if level else measure.tolerated_turn for measure in measures if measure.oriented]
        if self._follows_turns and np.abs(turn).max() > min(tolerated, default=np.inf):
            self._view, self._seen = self.linear, self._turned_volume()
            self._channels = {
                key: kept for key, kept in self._channels.items() if key[0] == "fixed" or not kept[0].oriented
            }

        def describe(side: Side) -> None:
            for measure in measures:
                if (side, id(measure)) not in self._channels:
                    volume = self._seen if side == "moving" and measure.oriented else getattr(self, side).volume
                    channels = Pyramid(measure.channels(volume, side), volume.grid)
                    channels.array(level)  # while the sides have a thread each
                    self._channels[side, id(measure)] = measure, channels
                    if side == "fixed":
                        weights = measure.weights(volume)
                        self._emphases[id(measure)] = None if weights is None else Pyramid(weights, volume.grid)

        if any((side, id(measure)) not in self._channels for side in get_args(Side) for measure in measures):
            map_items(describe, get_args(Side))

    def _turned_volume(self) -> Volume:
        reached = self.grid.to_index(self.linear.inverse().map_points(self.moving.volume.grid.corners()))
        near = self.grid.to_index(self._surroundings())
        grid = self._beside_fixed(self.grid.to_world(np.clip(reached, near.min(0), near.max(0))), self.linear)
        volume = Volume.of(self._moving_image, grid, self.linear.then(self._bent) if self._bent else self.linear)
        if not volume.valid.any():
            raise InputError(f"{volume.name} does not overlap {self.fixed.volume.name}; add the rigid stage to find it")
        return volume

    def to_pair(self, world_points: np.ndarray) -> np.ndarray:
        """The pair coordinates of (count, n) points of the fixed scan's world."""
        return to_indices(self.grid, world_points)

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return self.grid.to_world(points[:, 3 - self.ndim :])

    def as_moved(self, first: Transform) -> Callable[[np.ndarray], np.ndarray]:
        """A transform of the fixed scan's world as a map of pair coordinates."""
        return lambda points: self.to_pair(first.map_points(self.to_world(points)))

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
        return transform.then(self._bent) if self._bent else transform.then(self._zoom)
