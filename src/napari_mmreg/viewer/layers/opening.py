"""Reading files as layers: which are images, and which are labels."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from napari import layers

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.labels import has_legend
from napari_mmreg.io.placing import on_its_scan
from napari_mmreg.io.source import Notify, size_text
from napari_mmreg.overlays import PLANES
from napari_mmreg.parallel import Progress, check_cancelled
from napari_mmreg.viewer.layers.images import LayerData, layer_data, origin_in, origin_of
from napari_mmreg.viewer.layers.label_objects import LabelObjects, Scans
from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.state.proposing import owner_among
from napari_mmreg.warping import looks_like_labels
from napari_mmreg.workflows.runs.record import RECORD, is_run


@dataclass(frozen=True)
class Opened:
    layers: list[LayerData] = field(default_factory=list)
    undecided: list[io.Source] = field(default_factory=list)
    """Series or volumes that the user has yet to choose among."""
    runs: list[snapshot.Adder] = field(default_factory=list)
    unopened: list[str] = field(default_factory=list)
    """What else the folders hold, with the reasons."""


def open_all(
    items: Sequence[Path | io.Source],
    report: Callable[[Progress], None],
    notify: Notify,
    *,
    labels: bool | None,
    scans: Scans = (),
    images: Sequence[Image] = (),
) -> Opened:
    """Read images and run folders. Of several, one that fails is only mentioned.

    `images` are open already, and `scans` are those of them that came from DICOM.
    """
    objects = LabelObjects(scans)
    opened = Opened(unopened=objects.unopened)
    for index, item in enumerate(items):
        report(Progress(f"reading {item.name}", index / len(items)))
        try:
            if isinstance(item, Path) and (is_run(item) or item.name == RECORD):
                opened.runs.append(
                    snapshot.prepare(snapshot.from_run_folder(item if item.is_dir() else item.parent, notify))
                )
            elif len(sources := sources_in(item, objects) if isinstance(item, Path) else [item]) > 1:
                opened.undecided.extend(sources)
            elif sources:
                opened.layers.extend(made := read_layers(sources[0], notify, labels=labels))
                objects.opened(sources[0], made)
        except InputError as error:
            if len(items) == 1:
                raise
            notify(str(error))
        check_cancelled()
    images = [origin_in(made).image for made in opened.layers if made[2] == "image"] or images
    opened.layers[:] = [_on_its_scan(made, images, notify) for made in opened.layers]
    opened.layers.extend(objects.layers(notify))
    return opened


def _on_its_scan(made: LayerData, images: Sequence[Image], notify: Notify) -> LayerData:
    """Labels whose file lost their scan's position get it back."""
    origin = origin_in(made)
    if made[2] != "labels" or (index := owner_among(origin.image, images, anywhere=True)) is None:
        return made
    placed = on_its_scan(origin.image, images[index], notify)
    return made if placed is origin.image else layer_data(placed, origin.source)


def sources_in(path: Path, objects: LabelObjects) -> list[io.Source]:
    """What there is to choose from. The layers of a segmentation belong together, so they are one choice."""
    found = objects.scans_in(path)
    return [replace(found[0], volume=None)] if has_suffix(path, ".seg.nrrd") else found


def read_layers(source: io.Source, notify: Notify, *, labels: bool | None = None) -> list[LayerData]:
    """One layer, or several for overlapping segments. By default the content decides whether they are labels."""
    if not labels and not has_suffix(source.path, ".seg.nrrd"):
        image = source.read(notify)
        if labels is False or not (has_legend(source.path) or (not image.modality and looks_like_labels(image))):
            return [layer_data(image, source)]
    found = io.read_label_layers(source.path, notify, series=source.series, volume=source.volume)
    return [layer_data(layer, source) for layer in found]


def whole_series(paths: Sequence[Path]) -> list[Path]:
    """The paths, with a folder in place of several DICOM files that were picked from it."""
    from napari_mmreg.io.clinical.objects import may_be_image
    from napari_mmreg.io.dicom_frames import is_dicom

    slices = {path for path in paths if os.access(path, os.R_OK) and path.is_file() and is_dicom(path)}
    slices = {path for path in slices if may_be_image(path)}
    counts = Counter(path.parent for path in slices)
    return list(dict.fromkeys(path.parent if path in slices and counts[path.parent] > 1 else path for path in paths))


def describe(layer: layers.Layer) -> str:
    """Modality, size, spacing and orientation."""
    origin = origin_of(layer)
    if origin is None:
        shape, spacing = layer.level_shapes[0][: layer.ndim], np.abs(layer.scale)
        return f"{size_text(shape)} of {_steps(spacing)} {layer.units[-1]:~P}; placed by another reader"
    grid = origin.image.grid
    sized = f"of {_steps(grid.spacing_mm)} mm" if origin.image.calibrated else "pixels, no pixel size"
    parts = [origin.image.modality, f"{size_text(grid.shape)} {sized}"]
    if grid.ndim == 3:
        directions = grid.affine[:3, :3] / grid.spacing_mm
        nearest = np.abs(directions).argmax(0)
        letters = "".join(("RAI", "LPS")[int(directions[world, axis] > 0)][world] for axis, world in enumerate(nearest))
        tilt = np.degrees(np.arccos(min(np.abs(directions).max(0).min(), 1)))
        parts += [f"{list(PLANES)[2 - nearest[0]]} ({letters[::-1]})", f"{tilt:.0f}° oblique" if tilt >= 0.5 else None]
    return ", ".join(filter(None, parts))


def _steps(spacing: np.ndarray) -> str:
    return "×".join(f"{step:.3g}" for step in spacing[::-1])
