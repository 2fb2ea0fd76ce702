"""What the export buttons do. Files refer to the images where their headers put them, whatever was moved by hand."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari import layers

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.source import Notify
from napari_mmreg.viewer.layers.images import Input, LayerData, add_layer, layer_data, snapshot
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.widgets.panel import Panel

_TRANSFORM_KINDS = {
    "ITK transform": (".h5", ".tfm", ".mat"),
    "Displacement field": (".nii.gz", ".nii", ".nrrd", ".mha"),
}
POINT_KINDS = {"CSV": (".csv",), "3D Slicer markups": (".mrk.json",), "3D Slicer fiducials": (".fcsv",)}
_IMAGE_KINDS = {"NIfTI": (".nii.gz", ".nii"), "NRRD": (".nrrd",), "MetaImage": (".mha",), "Picture": (".tif", ".png")}


def finished_run(panel: Panel) -> Alignment:
    run = panel.workspace.shown
    if run is None or not run.number:
        raise InputError("No finished run is shown; register the images, or choose a run in Review's list.")
    return run


def save_transform(panel: Panel, *, inverse: bool = False) -> None:
    run = finished_run(panel)

    def write(path: Path) -> None:
        forward = run.file_transform(run.transform)
        transform, start = (forward.inverse(), run.moving) if inverse else (forward, run.fixed)
        io.write_transform(transform, path, start.unmoved().grid)

    panel.save("Save the transform", "inverse.h5" if inverse else "transform.h5", _TRANSFORM_KINDS, write)


def _warping(panel: Panel, run: Alignment, layer: layers.Layer | None) -> Callable[[Notify], Image]:
    """Warps a layer or, by default, the run's moving image."""
    read = (lambda: run.moving) if layer is None or layer is run.moving.layer() else snapshot(panel.viewer, layer)

    def warp(notify: Notify) -> Image:
        image = run.warp(read(), notify)
        return replace(image, name=f"{image.name} registered")

    return warp


def add_warped(panel: Panel, layer: layers.Layer | None = None) -> None:
    run = finished_run(panel)
    warp, like = _warping(panel, run, layer), run.moving.layer() if layer is None else layer
    style = {"contrast_limits": like.contrast_limits} if isinstance(like, layers.Image) else {}

    def done(made: LayerData) -> None:
        panel.runner.say(f"Added the layer {add_layer(panel.viewer, made).name}")

    panel.runner.start("Warping", lambda job: layer_data(warp(job.notify), **style), done)


def save_warped(panel: Panel, layer: layers.Layer | None = None) -> None:
    run = finished_run(panel)
    warp = _warping(panel, run, layer)

    def write(path: Path) -> None:
        image = Input(warp(warnings.warn), moved=run.fixed.moved).unmoved()
        (io.write_labels if isinstance(image, io.Labels) else io.write_image)(image, path)

    kinds = _IMAGE_KINDS | ({"3D Slicer segmentation": (".seg.nrrd",)} if isinstance(layer, layers.Labels) else {})
    panel.save("Save as registered", "warped.nii.gz", kinds, write)
