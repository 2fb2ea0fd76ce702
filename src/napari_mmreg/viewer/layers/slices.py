"""Any layer on a plane that napari's canvas does not show: its picture there, its points, and painting on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from napari import layers
from napari.components import ViewerModel
from skimage.segmentation import find_boundaries, flood

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Image, sample
from napari_mmreg.geometry.grid import apply_affine
from napari_mmreg.viewer.layers.crosshair import Drag
from napari_mmreg.viewer.layers.lazy import LazyArray
from napari_mmreg.viewer.layers.world import from_lps, layer_matrix, mm_per_unit

PAINTING = ("paint", "erase", "fill", "pick")
"""The modes of a labels layer that work in every plane."""


def is_in_memory(layer: layers.Image | layers.Labels) -> bool:
    """A plane across the slices of a dask or zarr array would read all of it, and freeze the window meanwhile."""
    return isinstance(_finest(layer), np.ndarray | LazyArray)


def _finest(layer: layers.Image | layers.Labels) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _to_lps(viewer: ViewerModel, layer: layers.Layer) -> np.ndarray:
    """The matrix from the layer's last three indices to LPS points."""
    return layer_matrix(viewer, layer)[-4:, -4:][[2, 1, 0, 3]]


def _leading(viewer: ViewerModel, layer: layers.Layer) -> tuple[int, ...]:
    """Where the sliders stand on the axes before those three, such as time."""
    if layer.ndim == 3:
        return ()
    at = np.rint(layer.world_to_data(viewer.dims.point))[:-3]
    return tuple(np.clip(at, 0, np.array(_finest(layer).shape[: len(at)]) - 1).astype(int))


def picture(viewer: ViewerModel, layer: layers.Image | layers.Labels, view: Grid) -> tuple[np.ndarray, Grid] | None:
    """A layer as RGB or RGBA bytes, and the block of these: as much of `view`, an aligned slice, as it fills."""
    data = _finest(layer)
    seen = Grid(data.shape[layer.ndim - 3 : layer.ndim], _to_lps(viewer, layer))
    steps = seen.affine[2::-1, :3]
    is_aligned = np.allclose(steps, np.diag(np.abs(steps.diagonal())))
    if (key := _within(seen if is_aligned else overlays.aligned_grid(seen), view)) is None:
        return None
    if is_aligned and isinstance(data, np.ndarray):
        return _coloured(layer, data[_leading(viewer, layer) + key]), seen[key]
    block, shape = overlays.aligned_grid(seen)[key], np.array(view.shape)
    finest_mm = seen.spacing_mm.min() / (3 if viewer.dims.ndisplay == 3 else 1)  # 3D mode makes overlays coarse
    extent_mm, pixel_mm = block.spacing_mm * block.shape, max(view.spacing_mm.min(), finest_mm)
    block = overlays.resized(block, np.where(shape > 1, np.maximum(np.rint(extent_mm / pixel_mm), 2), 1).astype(int))
    if isinstance(data, LazyArray):
        is_moved = not np.allclose(data.grid.affine, seen.affine)
        own = Grid(block.shape, data.grid.affine @ np.linalg.solve(seen.affine, block.affine)) if is_moved else block
        return _coloured(layer, data.render(own).astype(data.dtype, copy=False)), block
    volume = Image(data[_leading(viewer, layer)], seen.affine)
    return _coloured(layer, sample(volume, block.points(), labels=True)), block


def _within(grid: Grid, view: Grid) -> tuple[slice, ...] | None:
    """The voxels of an aligned grid that show in a view, thinned where several fall on one pixel."""
    is_shown = np.array(view.shape) > 1
    ends = grid.to_index(view.to_world(np.array([-0.5 * is_shown, (np.array(view.shape) - 0.5) * is_shown])))
    low, high = np.maximum(np.rint(ends[0]), 0), np.minimum(np.rint(ends[1]) + 1, grid.shape)
    if (high <= low).any():
        return None
    steps = np.where(is_shown, np.maximum(view.spacing_mm / grid.spacing_mm, 1), 1)
    return tuple(slice(int(a), int(b), int(step)) for a, b, step in zip(low, high, steps, strict=True))


def _bytes(colours: np.ndarray) -> np.ndarray:
    return (255 * colours + 0.5).astype(np.uint8)


def _looked_up(colours: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return _bytes(colours).view(np.uint32).ravel().take(indices)[..., None].view(np.uint8)


def _coloured(layer: layers.Image | layers.Labels, values: np.ndarray) -> np.ndarray:
    if isinstance(layer, layers.Labels):
        if layer.contour:
            values = values * find_boundaries(values, mode="inner")
        ids = np.unique(values)
        return _looked_up(np.ascontiguousarray(layer.colormap.map(ids)), np.searchsorted(ids, values))
    low, high = map(float, layer.contrast_limits)
    if layer.rgb and values.dtype == np.uint8 and (low, high, layer.gamma) == (0, 255, 1):
        return values
    shares = np.clip((values.astype(np.float32) - low) / (high - low), 0, 1)
    if layer.rgb:
        return _bytes(np.nan_to_num(shares) ** layer.gamma)
    colours = layer.colormap.map(np.append(np.linspace(0, 1, 256) ** layer.gamma, np.nan))
    return _looked_up(np.ascontiguousarray(colours), np.nan_to_num(255 * shares + 0.5, nan=256).astype(np.intp))


def points_in(
    viewer: ViewerModel, layer: layers.Points, across: int, point: np.ndarray
) -> Iterator[tuple[np.ndarray, float, np.ndarray, str]]:
    """The place, width in mm, colour and symbol of each point that lies in the plane through an LPS point."""
    matrix = _to_lps(viewer, layer)
    places, steps_mm = apply_affine(matrix, layer.data[:, -3:]), np.linalg.norm(matrix[:3, :3], axis=0)
    near = (np.abs(places - point)[:, 2 - across] <= steps_mm[across] / 2 + 1e-6) & layer.shown
    for index in np.flatnonzero(near):
        yield places[index], layer.size[index] * steps_mm[-1], layer.face_color[index], str(layer.symbol[index])


def index_at(viewer: ViewerModel, layer: layers.Layer, point: np.ndarray) -> np.ndarray:
    return np.asarray(layer.world_to_data((*viewer.dims.point[:-3], *from_lps(viewer, point))))


def _voxel_mm(layer: layers.Labels, across: int) -> np.ndarray:
    """The steps on which the brush spreads, in the layer's units; infinite along the axis on which it does not."""
    steps = np.abs(layer.scale[-3:]).astype(float)
    if layer.n_edit_dimensions < 3:
        steps[across] = np.inf
    return steps


def brush_radius_mm(viewer: ViewerModel, layer: layers.Labels, across: int) -> float:
    """As napari's: the brush's size counts the finest voxels that it spreads on."""
    return float((layer.brush_size // 2 + 0.5) * _voxel_mm(layer, across).min() * mm_per_unit(viewer))


@contextmanager
def stroke(viewer: ViewerModel, layer: layers.Labels, across: int) -> Iterator[Drag]:
    """A drag with the layer's tool, in the plane across one of (z, y, x). It is one step of the layer's undo."""
    lead, background = _leading(viewer, layer), layer.colormap.background_value
    volume, steps = layer.data[lead], _voxel_mm(layer, across)
    reach = (layer.brush_size // 2 + 0.5) * steps.min() / steps
    visited: list[np.ndarray] = []

    def assign(voxels: np.ndarray) -> None:
        label = background if layer.mode == "erase" else layer.selected_label
        voxels = voxels[((voxels >= 0) & (voxels < volume.shape)).all(1)]
        if layer.preserve_labels:
            voxels = voxels[volume[tuple(voxels.T)] == (layer.selected_label if label == background else background)]
        if len(voxels):
            layer.data_setitem((*(np.full(len(voxels), index) for index in lead), *voxels.T), label)

    def drag(point: np.ndarray) -> None:
        here = np.rint(index_at(viewer, layer, point)[-3:]).astype(int)
        if layer.mode in ("paint", "erase"):
            assign(_swept(visited[-1] if visited else here, here, reach))
        elif not visited and ((here >= 0) & (here < volume.shape)).all():
            if layer.mode == "pick":
                layer.selected_label = int(volume[tuple(here)])
            else:
                assign(_filled(volume, here, np.isfinite(steps), contiguous=layer.contiguous))
        visited[:] = [here]

    with layer.block_history():
        yield drag


def _swept(start: np.ndarray, end: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The voxels that an ellipsoid with these half-axes covers on its way between two."""
    low, high = np.minimum(start, end) - reach.astype(int), np.maximum(start, end) + reach.astype(int)
    voxels = np.indices(high - low + 1).reshape(3, -1).T + low
    offsets, way = (voxels - start) / np.maximum(reach, 0.5), (end - start) / np.maximum(reach, 0.5)
    along = np.clip(offsets @ way / max(way @ way, 1e-9), 0, 1)
    return voxels[((offsets - along[:, None] * way) ** 2).sum(1) <= 1]


def _filled(volume: np.ndarray, seed: np.ndarray, spreads: np.ndarray, *, contiguous: bool) -> np.ndarray:
    corner = np.where(spreads, 0, seed)
    part = volume[tuple(slice(None) if wide else slice(at, at + 1) for at, wide in zip(seed, spreads, strict=True))]
    inside = flood(part, tuple(seed - corner), connectivity=1) if contiguous else part == volume[tuple(seed)]
    return np.argwhere(inside) + corner
