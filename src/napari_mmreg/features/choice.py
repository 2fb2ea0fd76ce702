"""The choice of features that a model is trained on, and stores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from napari_mmreg.features.gabor import GaborBank, gabor_features
from napari_mmreg.features.maps import FeatureMaps
from napari_mmreg.features.patches import patch_features, patch_offsets
from napari_mmreg.features.symmetry import Symmetry

FeatureKind = Literal["patches", "wide-patches", "gabor", "invariant-gabor"]


class Features(BaseModel):
    """Patches are 3×3×3 or, if wide, 5×5×3 as in the thesis. Gabor banks have 5 orientations a plane."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: FeatureKind = "patches"
    scales: int = Field(4, ge=1, le=5)

    @property
    def patches(self) -> bool:
        return self.kind.endswith("patches")

    @property
    def _bank(self) -> GaborBank | None:
        return GaborBank(self.scales, invariant=self.kind != "gabor") if self.kind.endswith("gabor") else None

    @property
    def _radius(self) -> tuple[int, int, int]:
        return (1, 1, 1) if self.kind == "patches" else (1, 2, 2)

    def count(self, ndim: int) -> int:
        return self._bank.count(ndim) if self._bank else self.scales * len(patch_offsets(self._radius, ndim == 2))

    def bytes_per_voxel(self, ndim: int) -> int:
        return 4 * self.count(ndim) if self._bank else 6 * self.scales

    def maps(self, volume: np.ndarray, ndim: int, chroma: Sequence[np.ndarray] = ()) -> FeatureMaps:
        """The features of a finite (z, y, x) volume, and then those of each plane of its `chroma`."""
        if chroma:
            return FeatureMaps.joined([self.maps(plane, ndim) for plane in (volume, *chroma)])
        if ndim == 3 and len(volume) == 1:  # a single slice of a 3D scan still needs the features of 3D
            doubled = self.maps(np.repeat(volume, 2, 0), ndim)
            return FeatureMaps(doubled.values, doubled.offsets, doubled.strides, volume.shape)
        return gabor_features(volume, self._bank) if self._bank else patch_features(volume, self.scales, self._radius)

    def turned(self, maps: FeatureMaps, ndim: int, symmetry: Symmetry) -> FeatureMaps:
        """What describes the same voxels of the scan under a symmetry. Only patches can be turned."""
        patches = maps.offsets.reshape(-1, 3 if ndim == 3 else 1, *(2 * radius + 1 for radius in self._radius[1:]))
        return replace(maps, offsets=symmetry(patches, 1).ravel())
