"""Label maps with their names and colours, as NIfTI and as 3D Slicer's .seg.nrrd."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.io import nifti
from napari_mmreg.io.identity import same_place
from napari_mmreg.io.images import IMAGE_SUFFIXES, has_suffix, image_file, read_image, storable, write_image
from napari_mmreg.io.overlaps import Regions, StoredRegions, apart
from napari_mmreg.io.placing import on_its_scan
from napari_mmreg.io.source import Notify, as_volume, drop_thin_axis, reading

Colour = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""

_LEGEND_FORMAT = "napari-mmreg labels"
_PREDICTED = "mmreg.predicted"  # a segment's tag, which Slicer keeps
_LOSSLESS = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in (".jpg", ".jpeg"))


@dataclass(frozen=True, eq=False)
class Labels(Image):
    """An image of whole numbers, 0 for the background. Names and colours stay with it when it is warped."""

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, Colour] = field(default_factory=dict)
    overlaps: Regions | None = field(default=None, kw_only=True, repr=False)
    """Where structures overlap, the array shows the smallest, and this keeps them all. Another array drops it."""
    predicted: bool = field(default=False, kw_only=True)
    """Whether a model made them, so that they are no independent check of an alignment. NIfTI and NRRD keep it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.overlaps and not (self.overlaps.top is self.array and self.overlaps.overlap):
            object.__setattr__(self, "overlaps", None)

    @staticmethod
    def of(image: Image) -> "Labels":
        if isinstance(image, Labels):
            return image
        return Labels(image.array, image.affine, image.name).in_space(image.space)

    @staticmethod
    def of_regions(
        regions: Regions, like: Image, name: str, names: Mapping[int, str], colours: Mapping[int, Colour]
    ) -> "Labels":
        return Labels(regions.top, like.affine, name, None, names, colours, overlaps=regions).in_space(like.space)

    @staticmethod
    def of_layers(layers: Sequence[Image], grid: Grid | None = None) -> "Labels":
        """Label maps as one. Several are joined on `grid`, by default the first's.

        Where two name an id differently, the later structure gets another.
        """
        if len(layers) == 1:
            return Labels.of(layers[0])
        grid = grid or layers[0].grid
        placed = (one if same_place(one.grid, grid) else resample(one, grid, labels=True) for one in layers)
        first, *others = parts = _without_idle_names([Labels.of(layer) for layer in placed])
        names, colours, pieces = dict(first.names), dict(first.colours), [first.regions().pieces()]
        spare = count(max(max([int(part.array.max()), *part.names]) for part in parts) + 1)
        for part in others:
            ids = {label: next(spare) for label, name in part.names.items() if names.get(label, name) != name}
            names |= {ids.get(label, label): name for label, name in part.names.items()}
            colours = {ids.get(label, label): colour for label, colour in part.colours.items()} | colours
            pieces.append(part.regions().pieces(ids))
        regions = Regions.of_pieces(first.grid.shape, chain(*pieces))
        return replace(first, array=regions.top, overlaps=regions, names=names, colours=colours)

    def colour(self, label: int) -> Colour:
        """A structure's own, or else one that depends on its id alone."""
        red, green, blue = self.colours.get(label, np.random.default_rng(abs(label)).uniform(0.2, 1, 3))
        return red, green, blue

    def regions(self) -> Regions:
        return self.overlaps or Regions.of_label_map(self.array)

    def ids(self) -> list[int]:
        """Of the structures that have a voxel, shown or not."""
        return self.regions().ids()

    def mask(self, label: int) -> np.ndarray:
        """The whole of one structure, with what others cover."""
        return (self.overlaps.showing([label]) if self.overlaps else self.array) == label

    def layers(self) -> list["Labels"]:
        """A few plain label maps that together hold every structure whole."""
        if not self.overlaps:
            return [self]
        return [
            replace(
                self,
                array=self.overlaps.showing(ids),
                name=self.name + f" layer {index + 1}" * (index > 0),
                names={label: self.names[label] for label in ids if label in self.names},
                colours={label: self.colours[label] for label in ids if label in self.colours},
            )
            for index, ids in enumerate(apart({*self.ids(), *self.names}, self.overlaps.members))
        ]

    @property
    def codes(self) -> np.ndarray:
        return self.overlaps.array if self.overlaps else self.array

    def with_codes(self, codes: np.ndarray) -> Image:
        regions = self.overlaps and Regions.numbered(codes, self.overlaps.members)
        return replace(self, array=regions.top if regions else codes, overlaps=regions)


def _without_idle_names(layers: list[Labels]) -> list[Labels]:
    """A layer that is painted in names every class. Those that it lacks give way to other layers' ids and names."""
    uses = Counter(key for layer in layers for entry in layer.names.items() for key in entry)
    kept = []
    for layer in layers:
        shared = {label for label, name in layer.names.items() if uses[label] > 1 or uses[name] > 1}
        idle = shared and shared.difference(layer.ids())
        names = {label: name for label, name in layer.names.items() if label not in idle}
        colours = {label: colour for label, colour in layer.colours.items() if label not in idle}
        kept.append(replace(layer, names=names, colours=colours))
    return kept


class _Legend(BaseModel):
    """Stored as JSON in a NIfTI comment."""

    format: str = _LEGEND_FORMAT
    version: int = 1
    names: dict[int, str] = {}
    colours: dict[int, Colour] = {}
    overlaps: StoredRegions | None = None
    predicted: bool = False


def read_labels(
    path: StrPath, notify: Notify = warnings.warn, *, like: Image | None = None, **choice: int | None
) -> Labels:
    """Read a segmentation. An RT structure set needs `like`, the scan that it outlines, and a DICOM SEG may have it.

    Both are then on that scan's grid. `choice` is `series` or `volume`, as for `read_image`.
    """
    return Labels.of_layers(_read(Path(path), notify, like, choice))


def read_label_layers(
    path: StrPath, notify: Notify = warnings.warn, *, like: Image | None = None, **choice: int | None
) -> list[Labels]:
    """`read_labels`, as plain label maps: several if segments overlap. No two of them share an id."""
    return [layer for labels in _read(Path(path), notify, like, choice) for layer in labels.layers()]


def read_mask(path: StrPath, notify: Notify = warnings.warn, *, like: Image | None = None) -> Image:
    """An image that is not 0 where it counts, such as all the structures of a segmentation."""
    if is_clinical(path) or has_suffix(path, ".seg.nrrd", ".seg.nhdr"):
        return read_labels(path, notify, like=like)
    return on_its_scan(read_image(path, notify=notify), like, notify)


def is_clinical(path: StrPath) -> bool:
    """Whether a file is an RT structure set or a DICOM SEG, or a folder holds one."""
    if has_suffix(path, *IMAGE_SUFFIXES):
        return False
    from napari_mmreg.io.clinical.objects import holds_labels

    return holds_labels(Path(path))


def _read(path: Path, notify: Notify, like: Image | None, choice: Mapping[str, int | None]) -> list[Labels]:
    with reading(path):
        if has_suffix(path, ".nrrd", ".nhdr") and (layers := _read_segments(path)):
            return [on_its_scan(layer, like, notify) for layer in layers]
        if is_clinical(path):
            from napari_mmreg.io.clinical.labels import read_clinical_labels

            if found := read_clinical_labels(path, like, notify, **choice):
                return [found]
        image = on_its_scan(read_image(path, notify=notify, **choice), like, notify)
        legend = _nifti_legend(path) or _Legend()
        if image.has_channels:
            image = image.with_array(_ids_of_picture(path, image.array))
    labels = Labels(_whole(image.array, path), image.affine, image.name, None, legend.names, legend.colours)
    with reading(path):
        if legend.overlaps and (regions := legend.overlaps.beneath(labels.array)):
            labels = replace(labels, array=regions.top, overlaps=regions)
    return [replace(labels, predicted=legend.predicted).in_space(image.space)]


def has_legend(path: StrPath) -> bool:
    """Whether a file says that it is a segmentation."""
    with reading(path):
        return (
            has_suffix(path, ".seg.nrrd", ".seg.nhdr")
            or _nifti_legend(Path(path)) is not None
            or (Path(path).is_file() and is_clinical(path))
        )


def _nifti_legend(path: Path) -> _Legend | None:
    comments = nifti.comments(path) if has_suffix(path, *nifti.SUFFIXES) else []
    return next((_Legend.model_validate_json(text) for text in comments if _LEGEND_FORMAT.encode() in text), None)


def _ids_of_picture(path: Path, colours: np.ndarray) -> np.ndarray:
    from napari_mmreg.io.pictures import palette_indices

    if has_suffix(path, ".png", ".tif", ".tiff") and (indices := palette_indices(path)) is not None:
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

    fields = itk.fields(path)
    prefixes = [key.removesuffix("ID") for key in fields if key.startswith("Segment") and key.endswith("_ID")]
    if not prefixes:
        return []
    prefixes.sort(key=lambda prefix: int(prefix[len("Segment") : -1]))
    image = drop_thin_axis(itk.read(path, []))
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
    predicted = any(_PREDICTED in fields.get(f"{prefix}Tags", "") for prefix in prefixes)
    return [replace(layer, predicted=predicted) for layer in layers]


def write_labels(labels: Image | Sequence[Image], path: StrPath) -> None:
    """Write a label map, or several on one grid that may overlap, which needs .seg.nrrd.

    Names, colours and a map's own overlaps are kept in NIfTI and NRRD.
    """
    layers = [Labels.of(layer) for layer in ([labels] if isinstance(labels, Image) else labels)]
    if not has_suffix(path, ".nii", ".nii.gz"):
        layers = [plain for layer in layers for plain in layer.layers()]
    first = storable(layers[0])
    with image_file(path, _LOSSLESS if len(layers) == 1 else (".seg.nrrd",)) as scratch:
        if has_suffix(path, ".nii", ".nii.gz"):
            legend = _Legend(
                names=dict(layers[0].names), colours=dict(layers[0].colours), predicted=layers[0].predicted
            )
            legend.overlaps = StoredRegions.of(layers[0].overlaps) if layers[0].overlaps else None
            nifti.write(first, scratch, json.dumps(legend.model_dump()).encode())
        elif has_suffix(path, ".seg.nrrd") or (has_suffix(path, ".nrrd") and (layers[0].names or layers[0].predicted)):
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
        about = {
            "ID": f"Segment_{number + 1}",
            "Name": " ".join(layer.names.get(label, f"label {label}").split()),
            "Color": " ".join(f"{part:g}" for part in layer.colour(label)),
            "LabelValue": str(label),
            "Layer": str(index),
            "Extent": " ".join(f"0 {size - 1}" for size in image.grid.shape[::-1]),
            "Tags": f"{_PREDICTED}:yes|" if layer.predicted else "|",
        }
        fields |= {f"Segment{number}_{key}": value for key, value in about.items()}
    itk.write(image, path, fields)
    if image.has_channels:  # ITK can only call the layers' axis a vector
        path.write_bytes(path.read_bytes().replace(b"\nkinds: vector ", b"\nkinds: list ", 1))
