"""A similarity prepared for two scans: their channels and weights, at every level of detail.

Optimisers work in *pair coordinates*: (z, y, x) indices of the fixed working grid, with z = 0 in 2D. A moving
position is in the same coordinates, taken before the pair's current linear transform.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.features.pooling import pool, pooled_grid
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.geometry.resample import index_matrix
from napari_mmreg.similarity.interface import Measure, Similarity, TableMeasure
from napari_mmreg.similarity.lookup import Lookup
from napari_mmreg.similarity.scan import clean_pair, working_spacing_mm
from napari_mmreg.similarity.terms import TableTerm, Term, VectorTerm
from napari_mmreg.similarity.volume import Volume, shrink_onto

_REACH = 0.25  # of the fixed scan's size: how far beyond it the moving scan is kept once they are aligned
_SMALL_TURN = 0.08  # the largest change of a linear transform's entries that oriented channels put up with


class Pyramid:
    """An array on a grid. Each level, made when first asked for, halves the one before."""

    def __init__(self, array: np.ndarray, grid: Grid) -> None:
        self._levels = [(np.require(array, np.float32 if array.ndim == 3 else np.int8, "CW"), grid)]

    def lookup(self, level: int, to_world: np.ndarray) -> Lookup:
        """Read a level at points that the (n + 1, 4) matrix `to_world` places in its world."""
        while len(self._levels) <= level:
            array, grid = self._levels[-1]
            self._levels.append((pool(array), pooled_grid(grid, 2)))
        array, grid = self._levels[level]
        return Lookup(array, (index_matrix(grid)[:, [*range(grid.ndim), 3]] @ to_world).astype(np.float32))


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
        self.fixed = Volume.of(fixed, Grid.covering(fixed.grid.corners(), spacing))
        self.shape = self.fixed.intensity.shape
        self._to_world = np.zeros((self.ndim + 1, 4))
        self._to_world[:, 3 - self.ndim :] = self.fixed.grid.affine

        self.linear = LinearTransform.identity(self.ndim)
        self._bent: Transform | None = None  # a deformable start, which the moving volume has built in
        if isinstance(initial, LinearTransform):
            self.linear = initial
        elif initial is not None:
            self._bent = initial
        grid = self._surroundings() if self._bent else Grid.covering(self._moving_image.grid.corners(), spacing)
        self.moving = Volume.of(self._moving_image, grid, self._bent)
        self.fixed_weights = _weights(self.fixed, fixed_mask, None)
        self.moving_weights = _weights(self.moving, moving_mask, self._bent)
        self._turned = LinearTransform.identity(self.ndim)  # the view of the moving scan that oriented channels have
        self._moving_channels: dict[int, Pyramid] = {}

    @cached_property
    def measures(self) -> list[tuple[float, Measure]]:
        return list(self.similarity.measures(self.fixed, self.moving))

    @cached_property
    def _fixed_channels(self) -> list[tuple[Pyramid, Pyramid | None]]:
        grid = self.fixed.grid
        sides = [(measure.channels(self.fixed, "fixed"), measure.weights(self.fixed)) for _, measure in self.measures]
        return [(Pyramid(values, grid), None if by is None else Pyramid(by, grid)) for values, by in sides]

    def _surroundings(self) -> Grid:
        """The fixed grid with a margin all round."""
        margin = round(_REACH * max(self.shape) / 2)
        return Grid.covering(self.fixed.grid.corners(margin), self.fixed.spacing_mm)

    def at_fixed(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the fixed scan's grid at pair coordinates."""
        return pyramid.lookup(level, self._to_world)

    def at_moving(self, pyramid: Pyramid, level: int) -> Lookup:
        """Read a pyramid on the moving scan's grid at pair coordinates."""
        return pyramid.lookup(level, self.linear.matrix @ self._to_world)

    def terms(self, level: int) -> list[Term]:
        """The similarity's costs at a level, under the current linear transform."""
        turn = self._turned.inverse().matrix @ self.linear.matrix
        if np.abs(turn - np.eye(self.ndim + 1))[:-1, :-1].max() > _SMALL_TURN:
            self._turned = self.linear
            self._moving_channels = {k: v for k, v in self._moving_channels.items() if not self.measures[k][1].oriented}
        terms: list[Term] = []
        for index, (weight, measure) in enumerate(self.measures):
            fixed, emphasis = self._fixed_channels[index]
            lookups = self.at_fixed(fixed, level), self._moving_lookup(index, level), emphasis and self.at_fixed(emphasis, level)
            terms.append(TableTerm(measure, weight, *lookups) if isinstance(measure, TableMeasure) else VectorTerm(weight, *lookups))
        return terms

    def _moving_lookup(self, index: int, level: int) -> Lookup:
        measure = self.measures[index][1]
        view = self._turned if measure.oriented else LinearTransform.identity(self.ndim)
        if index not in self._moving_channels:
            volume = self.moving
            if not np.array_equal(view.matrix, np.eye(self.ndim + 1)):
                volume = self._turned_volume()
            self._moving_channels[index] = Pyramid(measure.channels(volume, "moving"), volume.grid)
        return self._moving_channels[index].lookup(level, view.inverse().matrix @ self.linear.matrix @ self._to_world)

    def _turned_volume(self) -> Volume:
        reached, near = self._turned.inverse().map_points(self.moving.grid.corners()), self._surroundings().corners()
        grid = Grid.covering(np.clip(reached, near.min(0), near.max(0)), self.fixed.spacing_mm)
        return Volume.of(self._moving_image, grid, self._turned.then(self._bent) if self._bent else self._turned)

    def to_pair(self, world_points: np.ndarray) -> np.ndarray:
        """The pair coordinates of (count, n) points of the fixed scan's world."""
        points = np.zeros((len(world_points), 3), np.float32)
        points[:, 3 - self.ndim :] = self.fixed.grid.to_index(world_points)
        return points

    def in_world(self, matrix: np.ndarray) -> LinearTransform:
        """A (4, 4) matrix in pair coordinates as a transform of the fixed scan's world."""
        affine, used = self.fixed.grid.affine, slice(3 - self.ndim, None)
        return LinearTransform(affine @ matrix[used, used] @ np.linalg.inv(affine))

    def transform(self, first: Transform | None = None) -> Transform:
        """The whole map from fixed to moving points, with `first` applied before the current alignment."""
        transform = first.then(self.linear) if first else self.linear
        return transform.then(self._bent) if self._bent else transform


def _weights(volume: Volume, mask: Image | None, transform: Transform | None) -> Pyramid:
    weights = volume.valid.astype(np.float32)
    if not weights.any():
        raise InputError(f"{volume.name} does not overlap the other scan under the initial transform")
    if mask is not None:
        inside = mask.grey().array > 0
        if not inside.any():
            raise InputError(f"the mask {mask.name} is empty; paint the region to align, or leave the mask out")
        weights *= shrink_onto(replace(mask, array=inside), volume.grid, transform)
        if not weights.any():
            raise InputError(f"the mask {mask.name} lies outside the data of {volume.name}")
    return Pyramid(weights, volume.grid)
