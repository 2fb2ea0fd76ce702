"""Several scans in one picture, coloured to suit them, as uint8 RGB."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_mmreg.geometry import Grid
from napari_mmreg.overlays.pair import Drawn, Overlaid

_HUES: dict[int, dict[str, tuple[float, float, float]]] = {
    1: {"grey": (1, 1, 1)},
    2: {"green": (0, 1, 0), "magenta": (1, 0, 1)},
    3: {"green": (0, 1, 0), "red": (1, 0, 0), "blue": (0, 0, 1)},
    4: {"green": (0, 0.7, 0), "red": (0.7, 0, 0), "blue": (0, 0, 1), "yellow": (0.3, 0.3, 0)},
}
"""For each number of anatomical scans, colours that add up to white."""
_SATURATION, _ACROSS_MODALITIES = 0.85, 0.45  # between CT and MR whole tissues differ, and would glare
_ALONE = 0.12  # the tint of a scan where another has no data
_DARKEST_TONE = 0.42


def _parted(pair: Overlaid) -> tuple[list[Drawn], list[Drawn]]:
    """The scans that share the grey scale, and those that glow on it. Two of a kind must be told apart by hue."""
    scans = pair.scans
    hot = [scan for scan in scans if scan.is_hot][:1] if not all(scan.is_hot for scan in scans) else []
    return [scan for scan in scans if scan not in hot][: max(_HUES)], hot


def fusion_colours(pair: Overlaid) -> list[tuple[int, str]]:
    """The place in `pair.scans` and the colour of each scan that `fusion` draws."""
    plain, hot = _parted(pair)
    colours = dict(zip(plain, _HUES[len(plain)], strict=True)) | dict.fromkeys(hot, "hot")
    return [(index, colours[scan]) for index, scan in enumerate(pair.scans) if scan in colours]


def fusion_caption(pair: Overlaid, names: Sequence[str] = ("fixed", "moving")) -> str:
    """Such as "fixed is grey, moving is hot", with a name for each of `pair.scans`."""
    return ", ".join(f"{names[index]} is {colour}" for index, colour in fusion_colours(pair))


def _balanced(scans: Sequence[Drawn], block: Grid) -> list[np.ndarray]:
    """The scans with typical tissue equally bright in all, or the brightest would tint everything. NaN outside."""
    if len(scans) == 1:
        return [scans[0].brightness(block)]
    tones = np.clip([scan.tone for scan in scans], 0.2, 0.9)
    target = max(float(np.exp(np.log(tones).mean())), _DARKEST_TONE)
    pictures = [scan.brightness(block, outside=np.nan) for scan in scans]
    for picture, tone in zip(pictures, map(float, tones), strict=True):
        if tone > target:
            picture *= target / tone
        elif tone < target:  # a gain would saturate
            picture /= picture + (1 - picture) * (tone * (1 - target) / (target * (1 - tone)))
    return pictures


def _hot_colours(shares: np.ndarray) -> list[np.ndarray]:
    """From black through red and yellow to white."""
    return [np.clip(2.5 * shares - start, 0, 1) for start in (0, 0.75, 1.5)]


def as_bytes(*brightness: np.ndarray) -> np.ndarray:
    """A grey picture from one array of values between 0 and 1, or a colour one from three."""
    channels = [(channel * 255 + 0.5).astype(np.uint8) for channel in brightness]
    return np.stack(channels * (3 // len(channels)), axis=-1)


def _mixed(pictures: list[np.ndarray], weights: list[float], saturation: float) -> list[np.ndarray]:
    """Red, green and blue. A scan that has no data, or is faded out, leaves its channels to the others."""
    if len(pictures) == 1:
        return [pictures[0] * weights[0]] * 3
    present = [(picture == picture) * np.float32(weight) for picture, weight in zip(pictures, weights, strict=True)]
    values = [np.fmax(picture, 0) for picture in pictures]
    grey = sum(map(np.multiply, values, present), np.float32(0)) / np.maximum(sum(present), np.float32(1e-6))
    # How far each scan lies from that grey; one that has no data counts as a little darker.
    offsets = [
        weight * np.where(has, saturation * (value - grey), -_ALONE * grey)
        for value, has, weight in zip(values, present, weights, strict=True)
    ]
    hues = np.array([*_HUES[len(pictures)].values()]).T.tolist()
    return [grey + sum(share * offset for share, offset in zip(row, offsets, strict=True) if share) for row in hues]


def fusion(pair: Overlaid, block: Grid, blend: float = 0.5) -> np.ndarray:
    """Anatomical scans in colours that add up to grey where they agree, and uptake glowing on them.

    At a `blend` of 0 only the fixed scan shows, and at 1 only the others.
    """
    plain, hot = _parted(pair)

    def weight(scan: Drawn) -> float:
        return min(2 * (1 - blend if scan is pair.scans[0] else blend), 1)

    saturation = _SATURATION if len({scan.is_ct for scan in plain}) == 1 and not hot else _ACROSS_MODALITIES
    channels = _mixed(_balanced(plain, block), [weight(scan) for scan in plain], saturation)
    for scan in hot:
        uptake = scan.brightness(block)
        seen = max(map(weight, plain))
        cover = weight(scan) * (1 - seen + seen * np.minimum(2 * uptake, 0.7))
        channels = [under + cover * (over - under) for under, over in zip(channels, _hot_colours(uptake), strict=True)]
    return as_bytes(*(np.clip(channel, 0, 1) for channel in channels))


def subtraction(pair: Overlaid, block: Grid) -> np.ndarray:
    """Moving less fixed: mid grey where they are equal or either has no data, and white at half a window more.

    Two CTs are compared in Hounsfield units, in the fixed one's window. Other scans have no common unit, so their
    typical tissue is made equally bright.
    """
    fixed, moving = pair.scans[:2]
    if fixed.is_ct and moving.is_ct:
        both = [scan.brightness(block, outside=np.nan) for scan in (fixed, replace(moving, window=fixed.window))]
    else:
        ratio = (moving.tissue - moving.window[0]) / max(fixed.tone, 0.01)
        matched = replace(moving, window=(moving.window[0], moving.window[0] + ratio)) if ratio > 0 else moving
        both = [scan.brightness(block, outside=np.nan) for scan in (fixed, matched)]
    return as_bytes(np.clip(0.5 + np.nan_to_num(both[1] - both[0]), 0, 1))
