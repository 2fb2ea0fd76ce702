"""DICOM frames sorted into series and volumes, and stacked with every slice at its true position."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io import earlier
from napari_mmreg.io.dicom_frames import Frame, read_frames, series_named_by
from napari_mmreg.io.dicom_pixels import Pixels
from napari_mmreg.io.dicom_volumes import grouped, places, volumes_of
from napari_mmreg.io.source import Notify, Source, check_size, size_text
from napari_mmreg.parallel import check_cancelled, map_items

MAX_FILES = 100_000

_EVEN = 0.05  # a slice this close to its place on an even stack, in slice steps, is taken to be there


class _Damaged(NamedTuple):
    path: Path
    series: str | None
    message: str


def files_in(folder: Path) -> list[Path]:
    """The files in a folder and below it, hidden ones aside."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} holds more than {MAX_FILES:,} files; choose the folder of one study")
    return sorted(file for file in files if file.is_file())


def sources(path: Path, files: Iterable[Path] | None = None) -> list[Source]:
    """Of a file or a folder; of the folder's `files` alone, if given."""
    frames: dict[tuple[Any, ...], Frame] = {}
    known: dict[Any, Any] = {}
    damaged: list[_Damaged] = []
    for file in files or (files_in(path) if path.is_dir() else [path]):
        check_cancelled()
        try:
            for frame in read_frames(file, known):  # a second copy takes the place of the first
                frames[frame.series, frame.uid, frame.number, frame.index, *frame.position] = frame
        except InputError as error:
            from napari_mmreg.io.clinical.objects import may_be_image

            if file == path or may_be_image(file):
                damaged.append(_Damaged(file, series_named_by(file), str(error)))
    if damaged and not frames:
        raise InputError(damaged[0].message)
    ordered = sorted(frames.values(), key=lambda frame: (frame.series, frame.acquisition, frame.number, frame.index))
    all_series = grouped(ordered, _series_of)
    found = []
    for number, series in enumerate(all_series, 1):
        segments = series[0].modality == "SEG" and not earlier.in_force()
        volumes = [[frame] for frame in series] if segments else volumes_of(series)
        for count, volume in enumerate(volumes, 1):
            kept = [place[-1] for place in places(volume)]  # a slice that was taken again replaces the first
            first, shape = kept[0], (len(kept), *kept[0].shape)
            plane = ("sagittal", "coronal", "axial")[int(np.argmax(np.abs(first.normal)))]
            about = f"{first.modality or ''} {first.description}".strip()
            found.append(
                Source(
                    path,
                    shape,
                    partial(_stacked, path, kept, len(volume) - len(kept), damaged),
                    series=number if len(all_series) > 1 else None,
                    volume=count if len(volumes) > 1 else None,
                    modality=first.modality,
                    description=f"{about}, {plane}, {size_text(shape)}".removeprefix(", ")
                    + _contrast_text(first, volumes),
                    title=first.description,
                    date=first.date,
                    parts=tuple(dict.fromkeys(frame.pixels.path for frame in kept)),
                    frames=tuple(kept),
                )
            )
            if segments:
                found[-1] = replace(found[-1], load=partial(_segments, first.pixels.path), description=about)
    return found


def _segments(path: Path, notify: Notify) -> Image:
    from napari_mmreg.io.clinical.segmentations import read_segmentation

    return read_segmentation(path, None, notify)


def _series_of(frame: Frame) -> Any:
    return frame.series[1] if frame.series[1] != "None" or earlier.in_force() else frame.origin


def volume_around(file: Path) -> Source | None:
    """The volume of several files that this one is a slice of, as its folder lists it."""

    def among(found: list[Source]) -> Source | None:
        return next((source for source in found if file in source.files and len(source.files) > 1), None)

    folder = file.parent
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    near = among(sources(folder, [entry for entry in entries if entry.is_file()] or [file]))
    # Subfolders change the numbers of the series, but one picture in a home folder is no reason to search them.
    return among(sources(folder)) if near and any(entry.is_dir() for entry in entries) else near


def _contrast_text(frame: Frame, volumes: list[list[Frame]]) -> str:
    """The echo time and the b-value, where they tell a volume from the series' first or last."""
    others = volumes[0][0], volumes[-1][0]
    echo = f", echo at {frame.echo_ms:g} ms" * any(other.echo_ms != frame.echo_ms for other in others)
    return echo + f", b = {frame.b_value:g}" * any(other.b_value != frame.b_value for other in others)


def _check_whole(path: Path, frames: list[Frame], damaged: list[_Damaged], notify: Notify) -> None:
    """A damaged file stops its own series and, if it does not say which that is, all that lie beside it."""
    folders = {frame.pixels.path.parent for frame in frames} if damaged else set()
    for file in damaged:
        if file.series == frames[0].series[1] or (file.series is None and file.path.parent in folders):
            raise InputError(file.message)
    if damaged:
        notify(f"{path} also holds damaged files of other series, {len(damaged)} in all, which cannot be opened.")


def _stacked(path: Path, frames: list[Frame], repeats: int, damaged: list[_Damaged], notify: Notify) -> Image:
    first, normal = frames[0], frames[0].normal
    _check_whole(path, frames, damaged, notify)
    if first.fault:
        raise InputError(f"{path} cannot be stacked, as {first.fault}; export the series again")
    if 2 * repeats >= len(frames):
        raise InputError(f"{path} has several slices at some positions and fewer at others; export the series again")
    if repeats:
        notify(f"{path} repeats a position in {repeats} of its slices. The one that was taken last was used.")
    if not first.calibrated:
        notify(f"{path} gives no pixel size, so lengths within its slices count pixels, and are not millimetres.")
    offsets = np.array([frame.position for frame in frames]) - first.position
    heights = offsets @ normal
    array, step = _values(frames), normal * (first.thickness_mm or 1)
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
