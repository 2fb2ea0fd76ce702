"""What a scan looks like, as far as drawing it goes: its window, its body, and whether it shows uptake."""

import re

import numpy as np
from scipy import ndimage

from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.geometry import Image

Window = tuple[float, float]
"""The values shown as black and as white."""

PRESETS: dict[str, Window] = {
    "CT soft tissue": (-160, 240),
    "CT lung": (-1350, 150),
    "CT bone": (-500, 1300),
    "CT brain": (0, 80),
}
"""Windows in Hounsfield units."""
_SAMPLES, _BODY_VOXELS = 100_000, 250_000
_UPTAKE, _UPTAKE_NAME = ("PT", "NM"), re.compile(r"(?<![a-z])(pet|spect|suv|fdg)(?![a-z])", re.IGNORECASE)


def _sample(values: np.ndarray) -> np.ndarray:
    step = max(1, round((values.size / _SAMPLES) ** (1 / values.ndim)))
    sample = np.asarray(values[(slice(None, None, step),) * values.ndim], float)
    return sample[np.isfinite(sample)]


def auto_window(values: np.ndarray, percentiles: tuple[float, float] = (0.5, 99.5)) -> Window:
    """Percentiles of a sample of the values, leaving out padding (the lowest value) and what is not finite."""
    sample = _sample(values)
    floor = float(sample.min()) if sample.size else 0.0
    if not (sample > floor).any():
        return floor, floor + 1
    low, high = np.percentile(sample[sample > floor], percentiles)
    # A floor that is near the rest is the scan's own black, as in a masked MR; a CT's −3024 is far.
    return (floor if low == high or (low - floor < high - low and floor >= 0) else float(low)), float(high)


def _above_air(values: np.ndarray, window: Window) -> np.ndarray:
    """Brighter than half the mean, which unlike a share of the window is not raised by a few hot spots."""
    black = window[0] if window[0] < 0 else np.fmin.reduce(values, None, initial=window[0])  # CTs have padding below it
    lifted = np.nan_to_num(np.clip(values, black, window[1]) - black)
    return lifted > lifted.mean() / 2


def tissue_value(image: Image, window: Window) -> float:
    """The median of what is not background."""
    sample = _sample(image.array)
    tissue = sample[_above_air(sample, window)] if sample.size else sample
    return float(np.median(tissue)) if tissue.size else window[0]


def body_of(image: Image, window: Window, *, may_be_dark: bool = False) -> Image:
    """A coarse map that is 1 in the patient, lungs included, and 0 around; all 1 where that cannot be told.

    With `may_be_dark`, as for a stained slide, a bright border means that the specimen is what is darker.
    """
    key = thinning(image.grid, _BODY_VOXELS)
    values = image.array[key]
    if may_be_dark and np.median(np.concatenate([values[[0, -1]], values[:, [0, -1]]], None)) > sum(window) / 2:
        values = sum(window) - values
    inside = ndimage.uniform_filter(_above_air(values, window).astype(np.float32), 3) > 0.5
    if image.ndim == 3:  # slice by slice, since the airways and a cropped scan's ends are open
        across = int(np.abs(image.affine[2, :3] / image.grid.spacing_mm).argmax())
        inside = ndimage.binary_fill_holes(inside, np.expand_dims(ndimage.generate_binary_structure(2, 1), across))
    else:
        inside = ndimage.binary_fill_holes(inside)
    body = ndimage.gaussian_filter((inside if inside.any() else ~inside).astype(np.float32), 1)
    return Image(body, image.grid[key].affine, "body")


def is_ct(image: Image, window: Window) -> bool:
    """Most files name no modality; then by its air."""
    return image.modality == "CT" if image.modality else -1200 < window[0] < -700


def shows_uptake(image: Image, tissue: float, *, beside_ct: bool) -> bool:
    """Whether it is a PET or a SPECT.

    If its file does not say, its name may; or it is paired with a CT, and has spots far above its typical tissue.
    """
    if image.modality:
        return image.modality in _UPTAKE
    if _UPTAKE_NAME.search(image.name):
        return True
    return beside_ct and tissue > 0 and bool(np.percentile(_sample(image.array), 99.9) > 5 * tissue)
