"""The colour that a scan has beside its brightness."""

import numpy as np

from napari_mmreg.geometry import Image
from napari_mmreg.preparation.scan import Cleaned
from napari_mmreg.preparation.volume import Volume, shrink_onto

CHROMA = 2
_OPPONENTS = np.array([[2, -2, 0], [-1, -1, 2]], np.float32)  # red against green, and blue against both
_GREY = 0.002  # the mean chroma that rounding and compression give to a grey picture that was saved in colour


def in_colour(image: Image) -> Image:
    """The colour image that a cleaned one was made from, or else the image itself."""
    return image.colour if isinstance(image, Cleaned) and image.colour else image


def chroma(volume: Volume) -> list[np.ndarray]:
    """Two (z, y, x) differences between colours, on a scale that no gain changes; none for a grey scan."""
    if volume.source is None or not (colour := in_colour(volume.source)).has_channels:
        return []
    white = np.float32(np.quantile(np.abs(volume.sorted_values), 0.99) or 1)
    planes = [
        np.nan_to_num(shrink_onto(colour.with_array(colour.array[..., :3] @ mix), volume.grid, volume.transform))
        for mix in _OPPONENTS / white
    ]
    return planes if max(np.abs(plane).mean() for plane in planes) > _GREY else []
