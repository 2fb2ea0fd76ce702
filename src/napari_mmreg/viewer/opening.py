"""Reading files as layers: which are images, and which are labels."""

from pathlib import Path

import numpy as np

from napari_mmreg import io
from napari_mmreg.geometry import Image
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import Notify
from napari_mmreg.viewer.layers import LayerData, layer_data

_SAMPLED_ROWS = 4000


def looks_like_labels(image: Image) -> bool:
    """Whole numbers from 0 up, in patches: in a scan, neighbours are rarely equal. The number type does not matter."""
    if image.has_channels or image.modality:
        return False
    rows = image.array.reshape(-1, image.array.shape[-1])
    filled = np.flatnonzero(rows.any(1))
    rows = rows[filled[:: len(filled) // _SAMPLED_ROWS + 1]]
    if not rows.size or rows.min() != 0 or (rows.dtype.kind == "f" and (rows != np.rint(rows)).any()):
        return False
    values, steps = rows[rows != 0], rows[:, 1:][rows[:, 1:] != rows[:, :-1]]
    # Counting the distinct values where they change keeps a scan with a large saturated region from passing.
    return np.count_nonzero(steps) < 0.55 * values.size and len(np.unique(steps)) <= (
        2 if has_suffix(image.name, ".png", ".jpg", ".jpeg", ".tif", ".tiff") else 1000
    )


def sources_in(path: Path) -> list[io.Source]:
    """What there is to choose from. The layers of a segmentation belong together, so they are one choice."""
    found = io.list_images(path)
    return found[:1] if has_suffix(path, ".seg.nrrd") else found


def read_layers(source: io.Source, notify: Notify, *, labels: bool | None = None) -> list[LayerData]:
    """One layer, or several for overlapping segments. By default the content decides whether they are labels."""
    if not labels and not has_suffix(source.path, ".seg.nrrd"):
        image = source.read(notify)
        if labels is not None or source.volume or source.series or not looks_like_labels(image):
            return [layer_data(image, source)]
    return [layer_data(layer, source) for layer in io.read_label_layers(source.path, notify)]
