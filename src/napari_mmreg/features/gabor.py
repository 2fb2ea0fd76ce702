"""The Gabor filter bank (Michel 2013, sections 3.2 to 3.4), by Fourier transforms pruned to each filter's band."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from napari_mmreg.features.maps import FeatureMaps
from napari_mmreg.parallel import map_chunks
from napari_mmreg.simd import LANES

_NEGLIGIBLE = 2e-3  # of a filter's peak


@dataclass(frozen=True)
class GaborBank:
    """Filters whose half-peak ellipses touch and pave the band from `low` to `high`, in cycles per voxel."""

    scales: int = 4
    orientations: int = 5
    low: float = 0.05
    high: float = 0.2
    invariant: bool = False
    """Take the Fourier modulus over scale and orientation, which turning and zooming leave (nearly) as it is."""

    @property
    def ratio(self) -> float:
        """The step between scales (eq. 3.16)."""
        return float((self.high / self.low) ** (1 / max(self.scales - 1, 1)))

    @property
    def widths(self) -> tuple[float, float]:
        """σ_u and σ_v of the finest filter (eqs. 3.18 and 3.19)."""
        half_peak = np.sqrt(2 * np.log(2))
        along = (self.ratio - 1) * self.high / ((self.ratio + 1) * half_peak)
        return along, np.tan(np.pi / (2 * self.orientations)) * np.sqrt((self.high / half_peak) ** 2 - along**2)

    def transfer(self, scale: int, orientation: int, v: np.ndarray, u: np.ndarray) -> np.ndarray:
        """One filter's gain at frequencies (v, u) (eqs. 3.13 and 3.14), less a Gaussian that cancels it at 0 (3.24)."""
        angle, zoom = np.pi * orientation / self.orientations, self.ratio**scale
        along, across = zoom * (u * np.cos(angle) + v * np.sin(angle)), zoom * (v * np.cos(angle) - u * np.sin(angle))
        sigma_u, sigma_v = self.widths
        wave = np.exp(-0.5 * ((along - self.high) / sigma_u) ** 2)
        mean = np.exp(-0.5 * (self.high**2 + along**2) / sigma_u**2)
        return (wave - mean) * np.exp(-0.5 * (across / sigma_v) ** 2)

    def margin(self, scale: int) -> int:
        """Three standard deviations of a scale's envelope, in voxels."""
        return int(np.ceil(3 * self.ratio**scale / (2 * np.pi * min(self.widths))))

    def modulus_basis(self) -> np.ndarray:
        """The rows of the Fourier transform over (scale, orientation), without those that conjugate another."""
        shape = self.scales, self.orientations
        index = np.arange(np.prod(shape))
        mirrored = np.ravel_multi_index(tuple(-np.array(np.unravel_index(index, shape))), shape, mode="wrap")
        basis = fft.fft2(np.eye(len(index)).reshape(-1, *shape), norm="ortho").reshape(len(index), -1)
        return basis[index <= mirrored].astype(np.complex64)

    def count(self, ndim: int) -> int:
        """The number of features: one plane's in 2D, two planes' in 3D."""
        return (ndim - 1) * (len(self.modulus_basis()) if self.invariant else self.scales * self.orientations)


def _plane_filter(bank: GaborBank, height: int, width: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from (slice, height, width) images to their (feature, slice, height, width) features."""
    scales = []
    for scale in range(bank.scales):
        # Edges are mirrored, so an axis shorter than the margin needs just one period of its mirror image.
        shape = [min(fft.next_fast_len(n + 2 * bank.margin(scale)), 2 * n) for n in (height, width)]
        shape = [2 * n if 2 * n < 1.2 * m else m for n, m in zip((height, width), shape, strict=True)]
        bands = []
        for orientation in range(bank.orientations):
            gain = bank.transfer(scale, orientation, fft.fftfreq(shape[0])[:, None], fft.fftfreq(shape[1]))
            columns = np.flatnonzero(np.abs(gain).max(0) >= _NEGLIGIBLE * np.abs(gain).max())
            bands.append((columns, gain[:, columns].astype(np.float32)))
        scales.append((shape, bands))
    basis = bank.modulus_basis()

    def apply(images: np.ndarray) -> np.ndarray:
        out = np.empty((bank.scales, bank.orientations, *images.shape), np.float32)
        for scale, ((rows, length), bands) in enumerate(scales):
            top, left = (rows - height) // 2, (length - width) // 2
            padding = (0, 0), (top, rows - height - top), (left, length - width - left)
            spectrum = fft.fft2(np.pad(images.astype(np.float32), padding, mode="symmetric"))
            for orientation, (columns, gain) in enumerate(bands):
                half = fft.ifft(spectrum[..., columns] * gain, axis=1, overwrite_x=True)
                response = np.zeros((len(images), height, length), np.complex64)
                response[..., columns] = half[:, top : top + height]
                np.abs(fft.ifft(response, overwrite_x=True)[..., left : left + width], out=out[scale, orientation])
        flat = out.reshape(-1, images.size)
        return (np.hypot(basis.real @ flat, basis.imag @ flat) if bank.invariant else flat).reshape(-1, *images.shape)

    return apply


def gabor_features(volume: np.ndarray, bank: GaborBank | None = None) -> FeatureMaps:
    """The moduli of the bank's responses at every voxel of a finite (z, y, x) volume; z = 1 for 2D.

    Features run over plane, then scale from fine to coarse, then orientation.
    """
    bank = bank or GaborBank()
    planes = 1 + (len(volume) > 1)
    count = bank.count(planes + 1)
    values = np.zeros(count * volume.size + LANES, np.float32)
    maps = values[:-LANES].reshape(planes, -1, *volume.shape)

    def fill(images: np.ndarray, out: np.ndarray) -> None:
        apply, size = _plane_filter(bank, *images.shape[1:]), max(131072 // images[0].size, 1)
        map_chunks(lambda start, stop: np.copyto(out[:, start:stop], apply(images[start:stop])), len(images), size)

    for plane, axes in enumerate([(0, 1, 2), (2, 0, 1)][:planes]):  # (y, x) planes, then (z, y)
        fill(volume.transpose(axes), maps[plane].transpose(0, *np.add(axes, 1)))
    return FeatureMaps(values, np.arange(count) * volume.size, (volume[0].size, volume.shape[2]), volume.shape)
