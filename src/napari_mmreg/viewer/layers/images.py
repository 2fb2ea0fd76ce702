"""Images as napari layers, and any layer as an image.

napari draws only world-aligned layers correctly. So an image is shown flipped and transposed or, if it is oblique,
resampled; and its layer remembers the native image, which is what `snapshot` gives back.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from napari import layers
from napari.components import ViewerModel
from napari.utils.colormaps import DirectLabelColormap

from napari_mmreg import overlays
from napari_mmreg.errors import InputError
from napari_mmreg.files import readable
from napari_mmreg.geometry import Grid, Image, LinearTransform, resample
from napari_mmreg.geometry.resample import as_float
from napari_mmreg.io import Labels, Source
from napari_mmreg.io.source import check_size
from napari_mmreg.viewer.layers.lazy import VOXELS_IN_3D, LazyArray, coarsened
from napari_mmreg.viewer.layers.world import has_pixel_size, layer_matrix, placement

LayerData = tuple[Any, dict[str, Any], str]
OVERLAY = "mmreg overlay"
"""A key of `layer.metadata` that marks a layer as a picture of a result, never offered as an input."""
LABELS_OF = "mmreg labels of"
"""A key of `layer.metadata` by which a reader names the image that labels outline, or gives its `Source`.
The study takes it over."""
CARRIED = "mmreg carried"
"""A key of `layer.metadata` that marks a layer as already registered, so that it is left out of the study."""
GUIDED = "mmreg guided"
"""A key of `layer.metadata` that says why labels are no independent check of a model, such as "trained on"."""
PREDICTED = "predicted"
"""The `GUIDED` of labels that the product made."""
MULTISCALE_VOXELS = 2**27
"""A multiscale layer is read at the finest level that has no more voxels."""
SEE_THROUGH = {"colormap": "magenta", "opacity": 0.5}
"""The style of a newly opened moving image, which would otherwise hide the fixed one."""
_ORIGIN = "mmreg origin"


@dataclass(frozen=True, eq=False)
class Origin:
    """What a layer was made from."""

    image: Image
    source: Source | None
    data: Any = field(repr=False)
    """What the layer was given; of a multiscale layer, the finest level."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Origin":
        return self


@dataclass(frozen=True, eq=False)
class Input:
    """An image where the user saw it, and where it came from."""

    image: Image
    source: Source | None = None
    """The file, if the voxels are still its own."""
    moved: LinearTransform | None = None
    """From where its header put it to where the user moved it by hand; None if it was not moved."""
    layer: Callable[[], layers.Layer | None] = lambda: None
    """A weak reference."""

    def in_layer(self, layer: layers.Layer) -> "Input":
        return replace(self, layer=weakref.ref(layer))

    def has_voxels_of(self, other: "Input") -> bool:
        """Whether both hold the very same array, in the same place."""
        return self.image.array is other.image.array and np.array_equal(self.image.affine, other.image.affine)

    @property
    def screen_name(self) -> str:
        """Its layer's name, which may tell more of a patient than belongs in a file."""
        return self.image.name if (layer := self.layer()) is None else layer.name

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Whether each of (..., n) points is within the image."""
        indices = self.image.grid.to_index(points)
        return ((indices > -0.5) & (indices < np.array(self.image.grid.shape) - 0.5)).all(-1)

    def as_seen(self, points: np.ndarray) -> np.ndarray:
        """Where points of the image's file are now."""
        return self.moved.map_points(points) if self.moved else points

    def in_file(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `as_seen`."""
        return self.moved.inverse().map_points(points) if self.moved else points

    def unmoved(self) -> Image:
        """The image where its header put it."""
        if self.moved is None:
            return self.image
        return replace(self.image, affine=self.moved.inverse().matrix @ self.image.affine)


def origin_of(layer: layers.Layer) -> Origin | None:
    origin = layer.metadata.get(_ORIGIN)
    return origin if origin and tuple(origin.data.shape) == tuple(_levels(layer)[0].shape) else None


def origin_in(made: LayerData) -> Origin:
    return made[1]["metadata"][_ORIGIN]


def modality_name(modality: str | None) -> str:
    """As people call it; empty if it is unknown."""
    return "PET" if modality == "PT" else modality or ""


def title_of(source: Source | None) -> str:
    """A DICOM series by its modality, description and date, for the screen alone. Empty for other files."""
    if source is None or not (source.title or source.date):
        return ""
    modality = modality_name(source.modality)
    named = source.title.casefold().startswith(modality.casefold())
    volume = f"volume {source.volume}" if source.volume else ""
    return ", ".join(filter(None, [f"{modality * (not named)} {source.title}".strip(), volume, source.date]))


def _stored_name(viewer: ViewerModel, layer: layers.Layer) -> str:
    """The layer's name, with any scan's title in it replaced by the name of that scan's file or folder."""
    name = layer.name
    for origin in filter(None, map(origin_of, (layer, *viewer.layers))):
        if not isinstance(origin.image, Labels) and (title := title_of(origin.source)):
            name = name.replace(title, origin.image.name)
    return name


def grey_of(layer: layers.Layer) -> str:
    """The colour map that shows a scan plainly."""
    return "gray_r" if (origin := origin_of(layer)) and origin.image.inverted else "gray"


def _levels(layer: layers.Layer) -> list[Any]:
    return list(layer.data) if layer.multiscale else [layer.data]


def _flips(grid: Grid, axes: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(None, None, int(sign)) for sign in np.sign(grid.affine[np.arange(grid.ndim)[::-1], axes]))


def import_tables() -> None:
    """For a worker. napari would import pandas for its first labels or points, and hold the window for 0.3 s."""
    import pandas  # noqa: F401


def layer_data(image: Image, source: Source | None = None, **options: Any) -> LayerData:
    """The (data, options, kind) of a layer that shows the image correctly; `Labels` give one that can be painted.

    It touches no viewer, so a worker may call it.
    """
    grid, axes = overlays.aligned_grid(image.grid), overlays.lossless_axes(image.grid)
    data: Any
    if axes is not None:
        data = image.array.transpose(*axes, *range(image.ndim, image.array.ndim))[_flips(image.grid, axes)]
    if isinstance(image, Labels):
        import_tables()
        data = _aligned_labels(image) if axes is None else data.copy()
        kind, style = "labels", label_style(image)
    else:
        kind, style = "image", _image_style(image)
        if axes is None:
            data = _resampled_levels(image, grid)
            style |= {"multiscale": True}
    origin = Origin(image, source, data[0] if isinstance(data, list) else data)
    guided = {GUIDED: PREDICTED} if isinstance(image, Labels) and image.predicted else {}
    metadata = {_ORIGIN: origin, **guided, **options.pop("metadata", {})}
    name = title_of(source) * (kind == "image") or readable(image.name)
    return data, {"name": name, **placement(grid), **style, "metadata": metadata, **options}, kind


def _aligned_labels(labels: Image) -> np.ndarray:
    grid = overlays.aligned_grid(labels.grid)
    check_size(labels.name, grid.shape)
    return resample(labels, grid, labels=True).array if labels.array.any() else np.zeros(grid.shape, labels.array.dtype)


def _resampled_levels(image: Image, grid: Grid) -> list[LazyArray]:
    """The full resolution for slices, and a coarse level, which napari takes in 3D mode."""
    floats, fill = as_float(image), overlays.auto_window(image.array, (0, 100))[0]
    dtype, channels = (image.array.dtype, image.array.shape[-1]) if image.has_channels else (np.float32, 0)
    overlays.warm_up()
    return [
        LazyArray(level, lambda block: resample(floats, block, fill=min(fill, 0)).array, dtype, channels)
        for level in (grid, coarsened(grid, min(VOXELS_IN_3D, grid.size - 1)))
    ]


def _image_style(image: Image) -> dict[str, Any]:
    if not image.has_channels:
        low, high = overlays.auto_window(image.array)
        # Most files name no modality. Air is the darkest, or nearly so where padding was blurred by resampling.
        dark = low, overlays.auto_window(image.array, (10, 100))[0]
        in_hounsfield = any(-1200 < value < -700 for value in dark) and high > 100
        window = overlays.PRESETS["CT soft tissue"] if in_hounsfield else (low, high)
        grey = "gray_r" if image.inverted else "gray"
        return {"rgb": False, "contrast_limits": window, "interpolation2d": "linear", "colormap": grey}
    if image.array.shape[-1] not in (3, 4):
        raise InputError(f"{image.name} has {image.array.shape[-1]} values per voxel; save one of them as an image")
    return {"rgb": True}


def label_style(labels: Labels) -> dict[str, Any]:
    style: dict[str, Any] = {"opacity": 0.4}
    if labels.names:
        style["features"] = {"index": list(labels.names), "name": list(labels.names.values())}
    if labels.colours:
        colours: dict[Any, Any] = {label: (*colour, 1.0) for label, colour in labels.colours.items()}
        style["colormap"] = DirectLabelColormap(color_dict={None: "lightgrey", 0: "transparent", **colours})
    return style


def add_layer(viewer: ViewerModel, made: LayerData) -> layers.Layer:
    """Add what `layer_data` made, in the units of the viewer's other layers."""
    data, options, kind = made
    image = origin_in(made).image
    grid = overlays.aligned_grid(image.grid)
    options = options | placement(grid, viewer)
    contour = options.pop("contour", 0)  # which a labels layer takes only once it is made
    layer = layers.Layer.create(data, options, kind)
    if contour and kind == "labels":
        layer.contour = contour
    if "contrast_limits" in options:  # or the slider would end at the window
        ends = (*overlays.auto_window(image.array, (0, 100)), *layer.contrast_limits)
        layer.contrast_limits_range = min(ends), max(ends)
    return viewer.add_layer(layer)


def add_image(viewer: ViewerModel, image: Image, **options: Any) -> layers.Layer:
    """Show an image, or `Labels`. `options` go to the layer."""
    return add_layer(viewer, layer_data(image, **options))


def snapshot(viewer: ViewerModel, layer: layers.Layer, *, repeated: bool = False) -> Callable[[], Input]:
    """Note what an image or labels layer shows now, and return the function that reads it, for a worker to call.

    Later painting, moving or deleting does not change what it reads. Labels layers give `Labels`. Axes of length 1
    are dropped, and of more than three the leading ones are taken where their sliders stand.

    A call that is `repeated` after every stroke may see later painting, which leaves the copying to the worker.
    """
    levels, matrix, n = _levels(layer), layer_matrix(viewer, layer), layer.ndim
    data = next((level for level in levels if np.prod(level.shape[:n]) <= MULTISCALE_VOXELS), levels[-1])
    origin, reference, name = origin_of(layer), weakref.ref(layer), _stored_name(viewer, layer)
    if origin and isinstance(origin.data, LazyArray):
        data = levels[0]
    shape = np.array(levels[0].shape[:n])
    spatial = np.flatnonzero(shape > 1)[-3:]
    if len(spatial) < 2:
        raise InputError(f"{name} is a single line of pixels; choose a 2D or 3D image")
    factors = shape / data.shape[:n]
    at = np.clip(np.rint(np.array(layer.world_to_data(viewer.dims.point)) / factors), 0, np.array(data.shape[:n]) - 1)
    key = tuple(slice(None) if axis in spatial else int(at[axis]) for axis in range(n))
    to_finest = np.eye(n + 1)
    to_finest[:n] = np.column_stack([np.diag(factors), (factors - 1) / 2])
    to_finest[np.setdiff1d(range(n), spatial), n] += np.delete(at * factors, spatial)
    affine = (matrix @ to_finest)[np.ix_([*spatial[::-1], n], [*spatial, n])]
    legend = _legend(layer) if isinstance(layer, layers.Labels) else None
    painted = data[key].copy() if legend and isinstance(data, np.ndarray) and not repeated else None
    has_size = origin.image.calibrated if origin else has_pixel_size(layer)
    predicted = layer.metadata.get(GUIDED) == PREDICTED

    def read() -> Input:
        if origin and data is origin.data and not legend:
            return _native(origin, origin.image.array, affine, name, reference)
        check_size(name, np.array(data.shape)[spatial].tolist())
        array = np.asarray(data[key], copy=repeated or None) if painted is None else painted
        seen = Labels(array, affine, name, None, *legend, predicted=predicted) if legend else Image(array, affine, name)
        seen = replace(seen, calibrated=has_size, plane=origin.image.plane if origin else None)
        if not origin or seen.grid.shape != origin.data.shape[: seen.ndim] or seen.ndim != origin.image.ndim:
            return Input(seen, layer=reference)
        return _edited(origin, seen, reference)

    return read


def _legend(layer: layers.Labels) -> tuple[dict[int, str], dict[int, Any]]:
    table, colours = layer.features, getattr(layer.colormap, "color_dict", {})
    names = (
        dict(zip(map(int, table["index"]), map(str, table["name"]), strict=True))
        if {"index", "name"} <= {*table}
        else {}
    )
    return names, {int(label): tuple(map(float, rgba[:3])) for label, rgba in colours.items() if label}


def _native(origin: Origin, array: np.ndarray, affine: np.ndarray, name: str, layer: Any) -> Input:
    """An array on the origin's own grid, taken along to where `affine` puts the grid that the layer shows."""
    native, shown = origin.image, overlays.aligned_grid(origin.image.grid)
    source = origin.source if array is native.array else None
    if np.allclose(Grid(shown.shape, affine).corners(), shown.corners(), rtol=0, atol=1e-4):
        return Input(replace(native, array=array, name=name), source, None, layer)
    moved = affine @ np.linalg.inv(shown.affine)
    # Once it is moved, its header no longer aligns it with the other scans of its frame.
    image = replace(native, array=array, affine=moved @ native.affine, name=name, frame=None)
    return Input(image, source, LinearTransform(moved), layer)


def _edited(origin: Origin, seen: Image, layer: Any) -> Input:
    """What a layer holds that may have been painted or replaced: on the native grid, wherever that loses nothing."""
    native, axes = origin.image, overlays.lossless_axes(origin.image.grid)
    if axes is not None:
        array = seen.array[_flips(native.grid, axes)].transpose(*np.argsort(axes), *range(seen.ndim, seen.array.ndim))
        array = native.array if np.array_equal(array, native.array) else array
    elif np.array_equal(seen.array, _aligned_labels(native)):
        array = native.array
    else:
        return Input(seen, layer=layer)
    found = _native(origin, array, seen.affine, seen.name, layer)
    placed = {name: getattr(found.image, name) for name in ("affine", "modality", "frame", "plane", "inverted")}
    return replace(found, image=replace(seen, array=array, **placed))
