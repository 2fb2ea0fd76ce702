"""Label maps with their names and colours, as NIfTI and as 3D Slicer's .seg.nrrd."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Image
from napari_mmreg.io import nifti
from napari_mmreg.io.images import IMAGE_SUFFIXES, has_suffix, image_file, read_image, storable, write_image
from napari_mmreg.io.source import Notify, as_volume, drop_thin_axis, reading

Colour = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""

_LEGEND_FORMAT = "napari-mmreg labels"
_LOSSLESS = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in (".jpg", ".jpeg"))


@dataclass(frozen=True, eq=False)
class Labels(Image):
    """An image of whole numbers, 0 for the background. Names and colours stay with it when it is warped."""

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, Colour] = field(default_factory=dict)


class _Legend(BaseModel):
    """Stored as JSON in a NIfTI comment."""

    format: str = _LEGEND_FORMAT
    version: int = 1
    names: dict[int, str] = {}
    colours: dict[int, Colour] = {}


def read_labels(path: StrPath, notify: Notify = warnings.warn) -> Labels:
    """Read one label map. Segments that overlap do not fit in one; `read_label_layers` reads those."""
    first, *others = read_label_layers(path, notify)
    array, names, colours = first.array, dict(first.names), dict(first.colours)
    for layer in others:
        shared = (array != 0) & (layer.array != 0)
        if shared.any():
            pair = names.get(array[shared][0]), layer.names.get(layer.array[shared][0])
            raise InputError(
                f"{path} has overlapping segments ({pair[0]}, {pair[1]}); save those to use without overlap"
            )
        array, names, colours = array + layer.array, {**names, **layer.names}, {**colours, **layer.colours}
    return replace(first, array=array, names=names, colours=colours)


def read_label_layers(path: StrPath, notify: Notify = warnings.warn, **choice: int | None) -> list[Labels]:
    """Read a segmentation: one label map, or several if its segments overlap. No two of them share an id.

    `choice` is `series` or `volume`, as for `read_image`.
    """
    path = Path(path)
    with reading(path):
        if has_suffix(path, ".nrrd", ".nhdr") and (layers := _read_segments(path)):
            return layers
        image = read_image(path, notify=notify, **choice)
        legend = _nifti_legend(path) or _Legend()
        if image.has_channels:
            image = image.with_array(_ids_of_picture(path, image.array))
    labels = Labels(_whole(image.array, path), image.affine, image.name, None, legend.names, legend.colours)
    return [labels.in_space(image.space)]


def has_legend(path: StrPath) -> bool:
    """Whether a file says that it is a segmentation."""
    with reading(path):
        return has_suffix(path, ".seg.nrrd", ".seg.nhdr") or _nifti_legend(Path(path)) is not None


def _nifti_legend(path: Path) -> _Legend | None:
    comments = nifti.comments(path) if has_suffix(path, *nifti.SUFFIXES) else []
    return next((_Legend.model_validate_json(text) for text in comments if _LEGEND_FORMAT.encode() in text), None)


def _ids_of_picture(path: Path, colours: np.ndarray) -> np.ndarray:
    from napari_mmreg.io.pictures import palette_indices

    if has_suffix(path, ".png") and (indices := palette_indices(path)) is not None:
        return indices
    if (colours[..., :3] != colours[..., :1]).any():
        raise InputError(f"{path} is a colour image; save the labels as one number per pixel")
    return colours[..., 0]


def _whole(array: np.ndarray, name: StrPath) -> np.ndarray:
    if array.dtype.kind != "f":
        return array
    planes = []
    for plane in array:  # one at a time, as each step copies
        values = np.nan_to_num(plane, posinf=0.5, neginf=0.5)
        ids = np.rint(values)
        if np.abs(values - ids).max() > 1e-2:
            raise InputError(
                f"{name} holds fractions, so it is not a label map; threshold it, or choose the segmentation"
            )
        planes.append(ids.astype(np.result_type(*(np.min_scalar_type(int(end)) for end in (ids.min(), ids.max())))))
    return np.stack(planes)


def _read_segments(path: Path) -> list[Labels]:
    """The layers of a .seg.nrrd; nothing for another NRRD."""
    from napari_mmreg.io import itk

    reader = itk.header(path)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    prefixes = [key.removesuffix("ID") for key in fields if key.startswith("Segment") and key.endswith("_ID")]
    if not prefixes:
        return []
    prefixes.sort(key=lambda prefix: int(prefix[len("Segment") : -1]))
    image = drop_thin_axis(itk.read(path))
    stored = _whole(image.array, path).reshape(*image.grid.shape, -1)
    # Older files give each segment a layer of its own, and ids repeat between layers.
    places = [(int(fields.get(f"{p}Layer", n)), int(fields.get(f"{p}LabelValue", 1))) for n, p in enumerate(prefixes)]
    values = [value for _, value in places]
    spare = count(max(values) + 1)
    ids = [next(spare) if value in values[:n] else value for n, value in enumerate(values)]
    dtype = np.result_type(stored.dtype, np.min_scalar_type(max(ids)))
    layers = []
    for index in range(stored.shape[-1]):
        array, names, colours = stored[..., index].astype(dtype), {}, {}
        for prefix, (layer, value), label in zip(prefixes, places, ids, strict=True):
            if layer == index:
                if label != value:
                    array[stored[..., index] == value] = label
                names[label] = fields.get(f"{prefix}Name", str(label))
                if f"{prefix}Color" in fields:
                    red, green, blue = map(float, fields[f"{prefix}Color"].split())
                    colours[label] = (red, green, blue)
        name = path.name + f" layer {index + 1}" * (index > 0)
        layers.append(Labels(array, image.affine, name, None, names, colours).in_space(image.space))
    return layers


def write_labels(labels: Image | Sequence[Image], path: StrPath) -> None:
    """Write a label map, or several on one grid that may overlap, which needs .seg.nrrd.

    Names and colours are kept in NIfTI and NRRD.
    """
    layers = [
        layer if isinstance(layer, Labels) else Labels(layer.array, layer.affine, layer.name).in_space(layer.space)
        for layer in ([labels] if isinstance(labels, Image) else labels)
    ]
    first = storable(layers[0])
    with image_file(path, _LOSSLESS if len(layers) == 1 else (".seg.nrrd",)) as scratch:
        if has_suffix(path, ".nii", ".nii.gz"):
            legend = _Legend(names=dict(layers[0].names), colours=dict(layers[0].colours))
            nifti.write(first, scratch, json.dumps(legend.model_dump()).encode())
        elif has_suffix(path, ".seg.nrrd") or (has_suffix(path, ".nrrd") and layers[0].names):
            _write_segments(layers, scratch)
        else:
            write_image(layers[0], scratch)


def _write_segments(layers: list[Labels], path: Path) -> None:
    from napari_mmreg.io import itk

    volumes = [as_volume(storable(layer)) for layer in layers]  # Slicer's segmentations are never 2D
    image = volumes[0].with_array(np.stack([one.array for one in volumes], -1)) if volumes[1:] else volumes[0]
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    segments = [
        (index, layer, label)
        for index, layer in enumerate(layers)
        for label in sorted({*map(int, np.unique(layer.array[layer.array != 0])), *layer.names} - {0})
    ]
    for number, (index, layer, label) in enumerate(segments):
        colour = layer.colours.get(label, np.random.default_rng(abs(label)).uniform(0.2, 1, 3))
        about = {
            "ID": f"Segment_{number + 1}",
            "Name": " ".join(layer.names.get(label, f"label {label}").split()),
            "Color": " ".join(f"{part:g}" for part in colour),
            "LabelValue": str(label),
            "Layer": str(index),
            "Extent": " ".join(f"0 {size - 1}" for size in image.grid.shape[::-1]),
            "Tags": "|",
        }
        fields |= {f"Segment{number}_{key}": value for key, value in about.items()}
    itk.write(image, path, fields)
    if image.has_channels:  # ITK can only call the layers' axis a vector
        path.write_bytes(path.read_bytes().replace(b"\nkinds: vector ", b"\nkinds: list ", 1))
