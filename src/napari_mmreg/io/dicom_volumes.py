"""Sorting the frames of one DICOM series into volumes. No two kinds of image may end up in one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from napari_mmreg.io import earlier
from napari_mmreg.io.dicom_frames import Frame

_SAME_PLACE_MM = 0.005
_OVERLAPPING = 1.5  # slices this many steps thick belong to passes that each cover the body on their own


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Any]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def volumes_of(series: list[Frame]) -> list[list[Frame]]:
    """The volumes of frames that come in the order of their acquisition. One may still have a position twice."""
    if earlier.in_force():
        return [volume for stack in _stacks(series) for volume in _earlier_volumes(stack)]
    order = {frame: rank for rank, frame in enumerate(series)}
    return [
        volume
        for part in grouped(series, lambda frame: frame.origin)
        for stack in _stacks(part)
        for volume in sorted(_volumes(stack), key=lambda frames: min(map(order.__getitem__, frames)))
    ]


def places(frames: list[Frame]) -> list[list[Frame]]:
    """The frames at each position, along the normal."""
    heights = _heights(frames, frames[0].normal)
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE_MM) + 1)
    return [[frames[index] for index in sorted(run)] for run in runs]


def _heights(frames: list[Frame], normal: np.ndarray) -> np.ndarray:
    return np.array([frame.position for frame in frames]) @ normal


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Frames that share their size, spacing and orientation, and are all grey or all in colour."""
    stacks: list[list[Frame]] = []
    for frame in frames:
        for stack in stacks:
            first, steps = stack[0], stack[0].steps
            alike = frame.shape == first.shape and frame.pixels.is_grey == first.pixels.is_grey
            if alike and np.abs(frame.steps - steps).max() <= 1e-3 * np.abs(steps).max():
                stack.append(frame)
                break
        else:
            stacks.append([frame])
    return stacks


def _volumes(stack: list[Frame]) -> list[list[Frame]]:
    found = places(stack)
    counts = {len(place) for place in found}
    if counts == {1}:
        return _passes([place[0] for place in found])
    if len(counts) == 1:
        # Instance numbers decide last, as some scanners hand them out in the order that slices were reconstructed.
        layers = zip(*(sorted(place, key=lambda frame: frame.rank) for place in found), strict=True)
        return [volume for layer in layers for volume in _passes(list(layer))]
    kinds = grouped(stack, lambda frame: frame.acquisition[:-1])
    for groups in (kinds, grouped(stack, lambda frame: frame.acquisition), *_by_contrast(stack)):
        if len(groups) > 1 and (groups is kinds or _are_entwined(groups)):
            return [volume for group in groups for volume in _volumes(group)]
    return [[frame for place in found for frame in place]]


def _by_contrast(stack: list[Frame]) -> list[list[list[Frame]]]:
    """The stack grouped by each value of `Frame.contrast` in turn."""
    return [grouped(stack, partial(_contrast, n)) for n in range(len(stack[0].contrast))]


def _contrast(number: int, frame: Frame) -> Any:
    return frame.contrast[number]


def _are_entwined(groups: list[list[Frame]]) -> bool:
    """Whether groups cover the same part of the body, and are not blocks that follow each other as the table moves."""
    if all(len(group) == 1 for group in groups):
        return False
    normal = groups[0][0].normal
    spans = sorted((heights.min(), heights.max()) for heights in (_heights(group, normal) for group in groups))
    return any(
        min(end, next_end) - next_start > 0.5 * min(end - start, next_end - next_start) > 0
        for (start, end), (next_start, next_end) in pairwise(spans)
    )


def _passes(volume: list[Frame]) -> list[list[Frame]]:
    """Split acquisitions whose slices lie between each other's, unless they are thin enough to fill each other's gaps.

    MR takes the odd and the even slices of one volume in two acquisitions, so the thickness must decide.
    """
    groups = grouped(volume, lambda frame: (frame.acquisition, frame.contrast))
    if len(groups) == 1 or min(map(len, groups)) < 2 or not _are_entwined(groups):
        return [volume]
    heights = _heights(volume, volume[0].normal)
    return [volume] if 0 < volume[0].thickness_mm < _OVERLAPPING * np.ptp(heights) / (len(volume) - 1) else groups


def _earlier_volumes(stack: list[Frame]) -> list[list[Frame]]:
    """Under `earlier_rules`, only positions that repeat split a stack."""
    found = places(stack)
    if len({len(place) for place in found}) == 1:
        return [list(volume) for volume in zip(*found, strict=True)]
    acquisitions = grouped(stack, lambda frame: frame.acquisition)
    if len(acquisitions) == 1:
        return [stack]
    return [volume for acquisition in acquisitions for volume in _earlier_volumes(acquisition)]
