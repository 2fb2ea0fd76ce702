"""What the export buttons do. Files refer to the images where their headers put them, whatever was moved by hand."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari import layers

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.io.source import Notify
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import CARRIED, Input, LayerData, add_layer, layer_data, snapshot
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.storage import study_export
from napari_mmreg.viewer.widgets import dialogs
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


def _warping(panel: Panel, run: Alignment, layer: layers.Layer | None, onto: str) -> Callable[[Notify], Input]:
    """Carries a layer or, by default, the run's other image onto its "fixed" or its "moving" one."""
    by = chains.carrier(panel.workspace, run, layer, onto)
    read = (lambda: by.moving) if layer is None or layer is by.moving.layer() else snapshot(panel.viewer, layer)

    def warp(notify: Notify) -> Input:
        image = by.warp(read(), notify)
        name = f"{image.name} {'registered' if onto == 'fixed' else 'carried back'}"
        return Input(replace(image, name=name), moved=by.fixed.moved)

    return warp


def add_warped(panel: Panel, layer: layers.Layer | None = None, onto: str = "fixed") -> None:
    run = finished_run(panel)
    warp, like = (
        _warping(panel, run, layer, onto),
        (run.moving if onto == "fixed" else run.fixed).layer() if layer is None else layer,
    )
    style = {"contrast_limits": like.contrast_limits} if isinstance(like, layers.Image) else {}

    def done(made: LayerData) -> None:
        added, display = add_layer(panel.viewer, made), panel.workspace.part(Display)
        display.to_front()
        panel.runner.say(
            f"Added the layer {added.name}" + "; Off shows it in place of the comparison." * (not added.visible)
        )

    panel.runner.start(
        "Warping", lambda job: layer_data(warp(job.notify).image, metadata={CARRIED: True}, **style), done
    )


def save_warped(panel: Panel, layer: layers.Layer | None = None, onto: str = "fixed") -> None:
    warp, said = _warping(panel, finished_run(panel), layer, onto), list[str]()

    def write(path: Path) -> None:
        image = warp(said.append).unmoved()
        (io.write_labels if isinstance(image, io.Labels) else io.write_image)(image, path)

    kinds = _IMAGE_KINDS | ({"3D Slicer segmentation": (".seg.nrrd",)} if isinstance(layer, layers.Labels) else {})
    panel.save("Save as registered", "warped.nii.gz", kinds, write, notes=said)


def export_all(panel: Panel) -> None:
    exports = study_export.plan(panel.workspace)
    if (folder := dialogs.ask_save_folder(panel, "Export the study to a new folder", "study")) is None:
        return
    study_export.check_free(folder)
    lines, complete = [f"Saved in {folder}"], True
    for export in exports:
        run = export.run
        doubt = ", which is doubtful" * bool(run.warnings and run.verdict != "accepted")
        by = f"run {run.number}" if run.number else "its chain"
        lines.append(f"{export.folder_name}: {run.moving.screen_name}, by {by}{doubt}")
        complete &= not doubt
    exported = [export.run.moving.layer() for export in exports]
    for scan in chains.to_register(panel.workspace):
        if scan not in exported and not panel.workspace.study.scan(scan).left_out:
            lines.append(f"{scan.name} is left out: it has no run, or only rejected ones.")
            complete = False
    panel.runner.start(
        "Exporting",
        lambda job: study_export.write_all(exports, folder, job.report),
        lambda _: panel.runner.say("\n".join(lines), "info" if complete else "warning"),
    )
