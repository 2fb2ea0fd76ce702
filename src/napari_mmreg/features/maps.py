"""Feature vectors of every voxel, read at chosen voxels or sent through a small network at all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.parallel import inline, kernel, map_chunks
from napari_mmreg.simd import LANES, least, load, maximum, splat, sqrt, store

_BLOCK = 8  # outputs that one pass over a layer's inputs keeps in registers


@kernel
def _gather(values: np.ndarray, offsets: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(starts)):
        for k in range(len(offsets)):
            out[i, k] = values[np.uintp(starts[i] + offsets[k])]


@inline
def _layer(
    weights: np.ndarray, at: int, source: np.ndarray, inputs: int, out: np.ndarray, outputs: int, low: float
) -> int:
    """out = max(low, W source + b), with one voxel in each lane. Returns where the next layer's weights start."""
    for unit in range(0, outputs, _BLOCK):
        a = b = c = d = e = f = g = h = splat(0.0)
        store(source, inputs * LANES, splat(1.0))
        for k in range(inputs + 1):
            x, w = load(source, k * LANES), weights[at : at + _BLOCK]
            a, b, c, d = a + x * w[0], b + x * w[1], c + x * w[2], d + x * w[3]
            e, f, g, h = e + x * w[4], f + x * w[5], g + x * w[6], h + x * w[7]
            at += _BLOCK
        for k, value in enumerate((a, b, c, d, e, f, g, h)):
            store(out, (unit + k) * LANES, maximum(value, low))
    return at


@kernel
def _network(
    values: np.ndarray,
    offsets: np.ndarray,
    row_starts: np.ndarray,
    weights: np.ndarray,
    widths: np.ndarray,
    unit: int,
    faint: float,
    blank: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill (row, x, channel) `out`. `blank` is the output for 16 voxels whose features are all `faint`."""
    size, channels = (widths.max() + 1) * LANES, out.shape[2]
    source, target = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(len(row_starts)):
        for x in range(0, out.shape[1], LANES):
            count, magnitude = min(LANES, out.shape[1] - x), splat(0.0)
            for k in range(len(offsets)):
                feature = load(values, row_starts[row] + x + offsets[k])
                store(source, k * LANES, feature)
                magnitude += abs(feature)
            if least(faint * len(offsets) - magnitude) > 0:
                for i in range(count):
                    for k in range(channels):
                        out[row, x + i, k] = blank[k]
                continue
            at = 0
            for layer in range(1, len(widths)):
                low = 0.0 if layer < len(widths) - 1 else -1e30
                at = _layer(weights, at, source, widths[layer - 1], target, widths[layer], low)
                source, target = target, source
            if unit:
                square = splat(1e-12)
                for k in range(unit):
                    square += load(source, k * LANES) * load(source, k * LANES)
                scale = 1.0 / sqrt(square)
                for k in range(unit):
                    store(source, k * LANES, load(source, k * LANES) * scale)
            for i in range(count):
                for k in range(channels):
                    out[row, x + i, k] = source[np.uintp(k * LANES + i)]


def forward(layers: Sequence[np.ndarray], features: np.ndarray, *, unit: int = 0) -> np.ndarray:
    """Send (count, inputs) features through layers with rectifiers between them.

    A layer is an (inputs + 1, outputs) matrix whose last row is its bias. The first `unit` outputs are scaled to
    unit length.
    """
    for index, layer in enumerate(layers):
        features = (np.maximum(features, 0) if index else features) @ layer[:-1] + layer[-1]
    features[..., :unit] /= np.sqrt(np.sum(features[..., :unit] ** 2, -1, keepdims=True) + 1e-12)
    return features


def _pack(layers: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The weights in the order that `_layer` reads them, and the layers' widths, padded to whole blocks."""
    widths, blocks = [len(layers[0]) - 1], []
    for layer in layers:
        padded = np.zeros((widths[-1] + 1, -(-layer.shape[1] // _BLOCK) * _BLOCK), np.float32)
        padded[: len(layer) - 1, : layer.shape[1]], padded[-1, : layer.shape[1]] = layer[:-1], layer[-1]
        blocks.append(padded.reshape(len(padded), -1, _BLOCK).transpose(1, 0, 2).ravel())
        widths.append(padded.shape[1])
    return np.concatenate(blocks), np.array(widths, np.intp)


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """Feature k of voxel (z, y, x) is `values[offsets[k] + z * strides[0] + y * strides[1] + x]`.

    Patches overlap in `values`, so they take no more memory than the volumes they are cut from.
    """

    values: np.ndarray
    """Flat float32, with `LANES` finite values to spare at its end."""
    offsets: np.ndarray
    strides: tuple[int, int]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.offsets)

    @classmethod
    def joined(cls, parts: Sequence["FeatureMaps"]) -> "FeatureMaps":
        """Features of one kind from several volumes of one shape, one after another."""
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        offsets = np.concatenate([start + part.offsets for start, part in zip(starts, parts, strict=False)])
        return replace(parts[0], values=np.concatenate([part.values for part in parts]), offsets=offsets)

    def at(self, voxels: np.ndarray) -> np.ndarray:
        """The (count, features) vectors at (count, 3) voxel indices, which must lie inside the volume."""
        out = np.empty((len(voxels), len(self)), np.float32)
        _gather(self.values, self.offsets, np.asarray(voxels, np.intp) @ np.array([*self.strides, 1]), out)
        return out

    def volume(self, feature: int) -> np.ndarray:
        """One feature at every voxel, as a read-only view."""
        strides = [self.values.itemsize * step for step in (*self.strides, 1)]
        return np.lib.stride_tricks.as_strided(
            self.values[self.offsets[feature] :], self.shape, strides, writeable=False
        )

    def every_other_row(self) -> "FeatureMaps":
        """The features at the even z and y. `between_rows` fills in the rest of what is made from them."""
        (nz, ny, nx), (plane, row) = self.shape, self.strides
        return replace(self, strides=(2 * plane, 2 * row), shape=((nz + 1) // 2, (ny + 1) // 2, nx))

    def project(
        self,
        layers: Sequence[np.ndarray],
        *,
        unit: int = 0,
        faint: float = 1e-4,
        finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """`finish(forward(layers, features))` at every voxel, as (z, y, x, outputs).

        `finish` sees one (count, outputs) chunk at a time, so a compact result never exists as a whole in float32.
        Where the features' mean magnitude is below `faint`, they may be taken for 0, which saves their time.
        """
        (nz, ny, nx), (weights, widths) = self.shape, _pack(layers)
        blank = forward(layers, np.zeros(len(self), np.float32), unit=unit).astype(np.float32)
        example = finish(blank[None].copy())
        out = np.empty((nz * ny * nx, example.shape[1]), example.dtype)

        def work(start: int, stop: int) -> None:
            z, y = np.divmod(np.arange(start, stop), ny)
            starts = z * self.strides[0] + y * self.strides[1]
            raw = np.empty((stop - start, nx, len(blank)), np.float32)
            _network(self.values, self.offsets, starts, weights, widths, unit, faint, blank, raw)
            out[start * nx : stop * nx] = finish(raw.reshape(-1, len(blank)))

        map_chunks(work, nz * ny, 8192 // nx)
        return out.reshape(*self.shape, -1)


def between_rows(even: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Packed channels of a (z, y, x) `shape`, interpolated linearly from those at its even z and y."""
    out = np.empty((*shape, even.shape[3]), np.int8)
    out[::2, ::2] = even
    for lines in (out[::2].swapaxes(0, 1), out):
        for odd in range(1, len(lines), 2):
            a, b = lines[odd - 1], lines[odd + 1 if odd + 1 < len(lines) else odd - 1]
            lines[odd] = (a | b) - ((a ^ b) >> 1)  # their mean, without overflow
    return out
