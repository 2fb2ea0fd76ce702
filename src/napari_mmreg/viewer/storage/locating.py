"""Finding the images of a workspace of format 1, which knew each by a checksum of a sample of its voxels."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.identity import places, sources_at
from napari_mmreg.io.source import Notify, Source


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(array[(slice(None, None, 3),) * array.ndim]).astype("<f4").tobytes())


class SampledLocation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str
    relative: str
    series: int | None
    volume: int | None
    checksum: int

    def find(self, home: Path, look_in: Sequence[Path], notify: Notify) -> tuple[Source, Image] | None:
        """As `Location.find`."""
        for place in places(Path(self.path), home, look_in, self.relative):
            for source in sources_at(place, self.series, self.volume):
                with suppress(InputError):
                    notes: list[str] = []
                    if _checksum((image := source.read(notes.append)).array) == self.checksum:
                        if notes:
                            notify("\n".join(notes))
                        return source, image
        return None
