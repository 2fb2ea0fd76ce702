"""What the boosted classifier sees of a voxel: appearance, long-range context, and an earlier round's opinion.

Every feature is one byte. None depends on the voxel's place in the grid: offsets are relative, the scan's edge is
repeated, and positions are measured within the body, or from the classes that the earlier round found.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from napari_mmreg.features.gabor import GaborBank, gabor_features
from napari_mmreg.features.patches import patch_offsets
from napari_mmreg.features.pooling import pool
from napari_mmreg.features.smoothing import edge_decays, smooth, smooth_within
from napari_mmreg.parallel import kernel, map_items

_RAW, _FINE, _MEDIUM, _WIDE, _FLATTENED, _GRAIN, _WIDE_GRAIN, _DETAIL = range(8)
_BASIC_MAPS = 8
_MAPS_PER_CLASS = 4
_SUMMARIES_PER_CLASS = 11
_COMPARED = (_RAW, _FLATTENED)  # the maps in which a voxel is compared with each class
_BANK = GaborBank(scales=2, orientations=4, low=0.12, high=0.3)
_GABOR_MAPS = _BANK.count(3)  # one slice, which a slab can shrink to, gives half as many and repeats them
_PLACE_MAPS = 4
_PLACE_REPEATS = 3  # of their probes, so that a node's random candidates often hold one
_TINT_BLURS = (0.5, 1.5, 4.0)
_BODY = 50  # the intensity from which a voxel counts wholly as body
_ROWS = 256


def _bytes(values: np.ndarray) -> np.ndarray:
    return (np.clip(values, 0, 255) + np.float32(0.5)).astype(np.uint8)


def brightness(values: np.ndarray) -> np.ndarray:
    """Of a (z, y, x) scan, or of a (z, y, x, 3) one whose other two channels are its tints."""
    return values if values.ndim == 3 else values[..., 0]


class Level(NamedTuple):
    """How a round sees the scan."""

    factor: int = 1
    """How many working voxels, along each axis, make one of its own."""
    gabor: bool = False
    placed: bool = False
    """Whether it sees where a voxel lies within the body's cross-section."""
    tinted: bool = False
    """Whether it sees colour."""


@dataclass(frozen=True)
class Layout:
    """Which maps a round has."""

    ndim: int
    level: Level
    classes: int = 0
    """Of the earlier round; 0 in the first."""

    @property
    def image_maps(self) -> int:
        level = self.level
        return (
            _BASIC_MAPS + level.placed * _PLACE_MAPS + level.gabor * _GABOR_MAPS + level.tinted * 2 * len(_TINT_BLURS)
        )

    @property
    def maps(self) -> int:
        return self.image_maps + _MAPS_PER_CLASS * self.classes

    @property
    def summaries(self) -> int:
        """How many features follow the probes."""
        return _SUMMARIES_PER_CLASS * self.classes


def draw_probes(layout: Layout, count: int, reach: float, rng: np.random.Generator) -> np.ndarray:
    """int32 (probe, 2, 4): a feature reads (map, dz, dy, dx), less a second such value unless that map is −1.

    They are every map at the voxel, a patch less its mean (section 6.1.6), and `count` random ones within `reach`.
    """
    none, axes = (-1, 0, 0, 0), np.array([layout.ndim == 3, 1, 1])
    probes: list[Any] = [((index, 0, 0, 0), none) for index in range(layout.maps)]
    probes += probes[_BASIC_MAPS : _BASIC_MAPS + _PLACE_MAPS] * (_PLACE_REPEATS * layout.level.placed)
    probes += probes[layout.image_maps - 2 * len(_TINT_BLURS) : layout.image_maps] * (
        _PLACE_REPEATS * layout.level.tinted
    )
    patch = patch_offsets((1, 1, 1) if layout.ndim == 3 else (0, 2, 2), flat=layout.ndim == 2)
    probes += [((_RAW, *offset), (_FINE, 0, 0, 0)) for offset in patch]
    probes += [((a, 0, 0, 0), (b, 0, 0, 0)) for a, b in ((_FINE, _MEDIUM), (_MEDIUM, _WIDE), (_FLATTENED, _WIDE))]

    def offset(distance: float) -> np.ndarray:
        direction = rng.normal(size=3) * axes
        return np.rint(direction * distance / np.linalg.norm(direction))

    for _ in range(count):
        distance = reach ** rng.random() if rng.random() < 0.6 else rng.uniform(1, reach)
        if layout.classes and rng.random() < 0.4:
            index = layout.image_maps + _MAPS_PER_CLASS * rng.integers(layout.classes) + (distance > 3)
        elif rng.random() < 0.15:
            index = rng.choice([_GRAIN, _WIDE_GRAIN, _DETAIL])
        else:
            # The further away, the more blurred.
            index = np.searchsorted([2, 6, 14], distance * rng.uniform(0.4, 1.6))
        here = (min(index, _FINE) if index <= _WIDE else index, 0, 0, 0)
        choices = [none, here, (index, *offset(distance * rng.random()))]
        probes.append(((index, *offset(distance)), choices[rng.choice(3, p=[0.4, 0.35, 0.25])]))
    return np.array(probes, np.int32)


@kernel
def _read_probes(maps: np.ndarray, voxels: np.ndarray, probes: np.ndarray, out: np.ndarray) -> None:
    nz, ny, nx = np.int32(maps.shape[1]), np.int32(maps.shape[2]), np.int32(maps.shape[3])
    flat, at = maps.reshape(len(maps), -1), np.empty((2, _ROWS), np.uint32)
    for start in range(0, len(out), _ROWS):
        stop = start + _ROWS
        zs, ys, xs = voxels[0, start:stop], voxels[1, start:stop], voxels[2, start:stop]
        for k in range(np.uintp(len(probes))):
            for end in range(1 + (probes[k, 1, 0] >= 0)):
                dz, dy, dx, places = probes[k, end, 1], probes[k, end, 2], probes[k, end, 3], at[end]
                for i in range(len(zs)):
                    z = min(max(np.int32(zs[i] + dz), np.int32(0)), np.int32(nz - 1))
                    y = min(max(np.int32(ys[i] + dy), np.int32(0)), np.int32(ny - 1))
                    places[i] = (z * ny + y) * nx + min(max(np.int32(xs[i] + dx), np.int32(0)), np.int32(nx - 1))
            first, second = np.uintp(probes[k, 0, 0]), np.uintp(probes[k, 1, 0])
            if probes[k, 1, 0] < 0:
                for i in range(np.uintp(len(zs))):
                    out[np.uintp(start) + i, k] = flat[first, at[0, i]]
            else:
                for i in range(np.uintp(len(zs))):
                    difference = np.int32(flat[first, at[0, i]]) - np.int32(flat[second, at[1, i]])
                    out[np.uintp(start) + i, k] = min(max(difference + 128, 0), 255)


def _places(values: np.ndarray) -> list[np.ndarray]:
    """Along y and x: the share of the body that lies before each voxel, on its own line and in the whole scan.

    There is none along z, where the body ends wherever the scan was stopped.
    """
    body, maps = np.minimum(values / _BODY, 1) + np.float32(1e-4), []
    nearby = smooth(body, 2.0)
    for axis in (1, 2):
        for mass in (nearby, body.sum((0, 3 - axis), keepdims=True)):
            share = (np.cumsum(mass, axis) - mass / 2) / mass.sum(axis, keepdims=True)
            maps.append(np.broadcast_to(_bytes(255 * share), values.shape))
    return maps


class Context:
    """A scan's maps at one level. `intensity` is uint8 (z, y, x) or, in colour, (z, y, x, 3): see `brightness`."""

    def __init__(self, intensity: np.ndarray, level: Level) -> None:
        factor = level.factor
        values, blocks = brightness(intensity).astype(np.float32), (factor if len(intensity) > 1 else 1, factor, factor)
        if factor > 1:
            squares, values = pool(values * values, blocks), pool(values, blocks)
        fine = smooth(values, 1.0)
        deviation = np.abs(values - fine)
        detail = np.sqrt(np.abs(squares - values * values)) if factor > 1 else deviation
        self._decays = edge_decays(_bytes(values), sigma=5, contrast=30)
        recipes = [
            lambda: values,
            lambda: fine,
            lambda: smooth(fine, 2.0),
            lambda: smooth(fine, 5.0),
            lambda: smooth_within(values, self._decays),
            lambda: 6 * smooth(deviation, 1.0),
            lambda: 6 * smooth(deviation, 3.0),
            lambda: 4 * detail,
        ]
        self.shape = values.shape
        self._image_maps = map_items(lambda recipe: _bytes(recipe()), recipes)
        if level.placed:
            self._image_maps += _places(values)
        if level.gabor:
            moduli = gabor_features(values, _BANK)
            planes = [_bytes(40 * np.sqrt(moduli.volume(k))) for k in range(len(moduli))]
            self._image_maps += planes * (_GABOR_MAPS // len(planes))
        if level.tinted:
            tints = [pool(intensity[..., channel].astype(np.float32), blocks) for channel in (1, 2)]
            self._image_maps += [_bytes(smooth(tint, sigma)) for tint in tints for sigma in _TINT_BLURS]

    def features(self, probes: np.ndarray, earlier: np.ndarray | None = None) -> "ContextFeatures":
        """The features at this level. `earlier` holds the earlier round's (class, z, y, x) probabilities."""
        maps = list(self._image_maps)
        if earlier is None:
            return ContextFeatures(np.stack(maps), probes, None)

        def describe(probability: np.ndarray) -> list[np.ndarray]:
            scaled = probability * np.float32(255)
            logit = 128 + 16 * np.log((scaled + np.float32(0.1)) / (np.float32(255.1) - scaled))
            within = smooth_within(scaled, self._decays)
            wide = np.sqrt(255 * smooth(scaled, 2.5))
            return [_bytes(part) for part in (logit, wide, within, smooth_within(within, self._decays, 2))]

        maps += [part for parts in map_items(describe, list(earlier)) for part in parts]
        return ContextFeatures(np.stack(maps), probes, _Classes.of(earlier, maps))


@dataclass(frozen=True)
class _Classes:
    """Where the earlier round found each class in this scan, and how it looks there. Tables end in the classes."""

    by_coordinate: list[np.ndarray]
    """Per axis: the distance from each class's median, and the share of the class that lies before."""
    by_value: list[np.ndarray]
    """Per compared map: the difference from each class's median, and how typical of the class the value is."""
    quadric: np.ndarray
    """Squared Mahalanobis distances, as a polynomial in (z, y, x)."""

    @classmethod
    def of(cls, probabilities: np.ndarray, maps: list[np.ndarray]) -> "_Classes":
        step = 1 + int((maps[0].size / 40_000) ** (1 / (3 if len(maps[0]) > 1 else 2)) * 0.9)
        every = (slice(None, None, step),) * 3
        weights = np.square(probabilities[:, *every]) + np.float32(1e-9)
        places = step * np.indices(weights.shape[1:], np.float32).reshape(3, -1)
        weights = weights.reshape(len(weights), -1)
        weights *= weights
        weights /= weights.sum(1, keepdims=True)

        def distributions(values: np.ndarray, size: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
            counts = np.stack([np.bincount(values, weight, size) for weight in weights], 1)
            density = ndimage.gaussian_filter1d(counts, blur, axis=0)
            return density, np.arange(size)[:, None] - np.sum(np.cumsum(density, 0) < 0.5, 0)

        by_coordinate, by_value = [], []
        for place, size in zip(places.astype(np.intp), maps[0].shape, strict=True):
            density, distance = distributions(place, size, step)
            by_coordinate.append(_bytes(np.hstack([128 + 2 * distance, 255 * (np.cumsum(density, 0) - density / 2)])))
        for index in _COMPARED:
            density, difference = distributions(maps[index][every].ravel().astype(np.intp), 256, 2.0)
            by_value.append(_bytes(np.hstack([128 + difference, 255 * np.sqrt(density / density.max(0))])))
        quadric = []
        for weight in weights:
            mean = places @ weight
            centred = places - mean[:, None]
            inverse = np.linalg.inv((centred * weight) @ centred.T + np.eye(3))
            quadric.append(np.r_[inverse.ravel(), -2 * inverse @ mean, mean @ inverse @ mean])
        return cls(by_coordinate, by_value, np.array(quadric, np.float32).T)

    def at(self, voxels: np.ndarray, maps: np.ndarray) -> list[np.ndarray]:
        columns = [table.take(place, 0) for table, place in zip(self.by_coordinate, voxels, strict=True)]
        columns += [table.take(maps[index][*voxels], 0) for table, index in zip(self.by_value, _COMPARED, strict=True)]
        places = voxels.astype(np.float32)
        terms = np.vstack([(places[:, None] * places).reshape(9, -1), places, np.ones_like(places[:1])])
        return [*columns, _bytes(24 * np.sqrt(np.abs(terms.T @ self.quadric)))]


@dataclass(frozen=True)
class ContextFeatures:
    """One round's features of one scan, read on demand."""

    maps: np.ndarray
    probes: np.ndarray
    classes: _Classes | None

    def at(self, voxels: np.ndarray) -> np.ndarray:
        """uint8 (count, features) at (3, count) voxel indices, which must lie inside the maps."""
        voxels = np.require(voxels, np.int32, ["C", "W"])
        summaries = self.classes.at(voxels, self.maps) if self.classes else []
        out = np.empty((voxels.shape[1], len(self.probes) + sum(part.shape[1] for part in summaries)), np.uint8)
        _read_probes(self.maps, voxels, self.probes, out)
        if summaries:
            np.concatenate(summaries, 1, out=out[:, len(self.probes) :])
        return out
