"""DICOM frames sorted into series and volumes, and stacked with every slice at its true position."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.dicom_frames import Frame, read_frames
from napari_mmreg.io.dicom_pixels import Pixels
from napari_mmreg.io.source import Notify, Source, check_size, size_text
from napari_mmreg.parallel import check_cancelled, map_items

MAX_FILES = 100_000

_SAME_PLACE_MM = 0.005
_EVEN = 0.05  # a slice this close to its place on an even stack, in slice steps, is taken to be there


def files_in(folder: Path) -> list[Path]:
    """The files in a folder and below it, hidden ones aside."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} holds more than {MAX_FILES:,} files; choose the folder of one study")
    return sorted(file for file in files if file.is_file())


def sources(path: Path) -> list[Source]:
    frames: dict[tuple[Any, ...], Frame] = {}
    known: dict[Any, Any] = {}
    for file in files_in(path) if path.is_dir() else [path]:
        check_cancelled()
        for frame in read_frames(file, known):  # a second copy takes the place of the first
            frames[frame.series, frame.uid, frame.number, frame.index, *frame.position] = frame
    ordered = sorted(frames.values(), key=lambda frame: (frame.series, frame.acquisition, frame.number, frame.index))
    all_series = _grouped(ordered, lambda frame: frame.series[1])
    found = []
    for number, series in enumerate(all_series, 1):
        volumes = [volume for stack in _stacks(series) for volume in _volumes(stack)]
        for count, volume in enumerate(volumes, 1):
            first, shape = volume[0], (len(volume), *volume[0].shape)
            plane = ("sagittal", "coronal", "axial")[int(np.argmax(np.abs(first.normal)))]
            about = f"{first.modality or ''} {first.description}".strip()
            found.append(
                Source(
                    path,
                    shape,
                    partial(_stacked, path, volume),
                    series=number if len(all_series) > 1 else None,
                    volume=count if len(volumes) > 1 else None,
                    modality=first.modality,
                    description=f"{about}, {plane}, {size_text(shape)}".removeprefix(", "),
                    title=first.description,
                    date=first.date,
                    frames=tuple(volume),
                    parts=tuple(dict.fromkeys(frame.pixels.path for frame in volume)),
                )
            )
    return found


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Any]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Frames that share their size, spacing and orientation."""
    stacks: list[list[Frame]] = []
    for frame in frames:
        for stack in stacks:
            steps = stack[0].steps
            if frame.shape == stack[0].shape and np.abs(frame.steps - steps).max() <= 1e-3 * np.abs(steps).max():
                stack.append(frame)
                break
        else:
            stacks.append([frame])
    return stacks


def _places(frames: list[Frame]) -> list[list[Frame]]:
    """The frames at each position, along the normal."""
    heights = np.array([frame.position for frame in frames]) @ frames[0].normal
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE_MM) + 1)
    return [[frames[index] for index in sorted(run)] for run in runs]


def _volumes(stack: list[Frame]) -> list[list[Frame]]:
    """Split a stack whose positions repeat, as in a time series or with several echoes."""
    places = _places(stack)
    if len({len(place) for place in places}) == 1:
        return [list(volume) for volume in zip(*places, strict=True)]
    acquisitions = _grouped(stack, lambda frame: frame.acquisition)
    if len(acquisitions) == 1:
        return [stack]
    return [volume for acquisition in acquisitions for volume in _volumes(acquisition)]


def _stacked(path: Path, frames: list[Frame], notify: Notify) -> Image:
    first, normal = frames[0], frames[0].normal
    if first.fault:
        raise InputError(f"{path} cannot be stacked, as {first.fault}; export the series again")
    if len(_places(frames)) < len(frames):
        raise InputError(f"{path} has several slices at some positions and fewer at others; export the series again")
    offsets = np.array([frame.position for frame in frames]) - first.position
    heights = offsets @ normal
    array, step = _values(frames), normal
    if len(frames) > 1:
        along = offsets[-1] / heights[-1]  # not the normal, if the gantry was tilted
        if np.abs(offsets - heights[:, None] * along).max() > 0.5 * np.linalg.norm(first.steps, axis=1).min():
            raise InputError(f"{path} has slices that are shifted sideways against each other; export each stack alone")
        gaps = np.diff(heights)
        if np.abs(heights - np.linspace(0, heights[-1], len(frames))).max() > _EVEN * np.median(gaps):
            count = round(heights[-1] / max(gaps.min(), np.median(gaps) / 4)) + 1
            check_size(path, (count, *first.shape))
            array = _evened(array, heights, count)
            notify(
                f"{path} has uneven slice steps, from {gaps.min():.3g} to {gaps.max():.3g} mm, so a slice may be "
                f"missing. It was resampled every {heights[-1] / (count - 1):.3g} mm, each slice at its true position."
            )
        step = offsets[-1] / (len(array) - 1)
    affine = np.vstack([np.column_stack([step, *first.steps, first.position]), [0, 0, 0, 1]])
    inverted = first.pixels.photometric == "MONOCHROME1"
    return Image(array, affine, str(path), calibrated=first.calibrated, frame=first.reference, inverted=inverted)


def _values(frames: list[Frame]) -> np.ndarray:
    """The frames' pixels, each rescaled by its own slope and intercept. Whole numbers stay integers."""
    files = list(dict.fromkeys(frame.pixels for frame in frames))
    contents = dict(zip(files, map_items(Pixels.read, files), strict=True))
    planes = []
    for frame in frames:
        array, rescaled = contents[frame.pixels]
        planes.append((array[frame.index], *((1.0, 0.0) if rescaled else (frame.slope, frame.intercept))))
    if all(slope == 1 and intercept == 0 and plane.itemsize <= 2 for plane, slope, intercept in planes):
        return np.stack([plane for plane, _, _ in planes])
    small = all(
        slope == 1
        and intercept.is_integer()
        and plane.dtype.kind in "iu"
        and -(2**15) <= plane.min() + intercept <= plane.max() + intercept < 2**15
        for plane, slope, intercept in planes
    )
    values = np.empty((len(frames), *planes[0][0].shape), np.int16 if small else np.float32)
    for out, (plane, slope, intercept) in zip(values, planes, strict=True):
        out[:] = plane + np.int32(intercept) if small else plane * slope + intercept
    return values


def _evened(array: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    """`count` even slices, interpolated linearly between those at `heights`."""
    even = np.empty((count, *array.shape[1:]), np.float32)
    for out, at in zip(even, np.interp(np.linspace(0, heights[-1], count), heights, range(len(heights))), strict=True):
        low = min(int(at), len(heights) - 2)
        out[:] = (low + 1 - at) * array[low] + (at - low) * array[low + 1]
    return even
