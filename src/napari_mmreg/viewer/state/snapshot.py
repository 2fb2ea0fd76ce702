"""A workspace as plain data, apart from any viewer: what is saved to a file, and what opening one gives."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers
from napari.utils.colormaps import AVAILABLE_COLORMAPS

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.io.source import Notify
from napari_mmreg.similarity import NAMES, Similarity
from napari_mmreg.similarity.models.model import load_model
from napari_mmreg.viewer.layers.cover import COVERED
from napari_mmreg.viewer.layers.images import GUIDED, Input, LayerData, add_layer, layer_data, origin_of, snapshot
from napari_mmreg.viewer.layers.world import mm_per_unit
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.classes import Classes, Survey
from napari_mmreg.viewer.state.study_record import StudyRecord
from napari_mmreg.viewer.state.workspace import ROLES, SIDES, Workspace, is_input
from napari_mmreg.workflows.adaptive import ADAPTIVE
from napari_mmreg.workflows.runs.record import LEARNED
from napari_mmreg.workflows.runs.run import load_run
from napari_mmreg.workflows.training.labelled import as_labels

Adder = Callable[[Workspace], list[layers.Layer]]
"""Adds a snapshot to a workspace, and returns its layers."""


@dataclass(frozen=True)
class Shown:
    """An image that has a layer."""

    scan: Input
    style: dict[str, Any] = field(default_factory=dict)
    guided: str | None = None
    """See `GUIDED`."""
    painted: bool = False
    """Whether it is numbered by the Segment widget's classes."""


@dataclass(frozen=True)
class Snapshot:
    layers: Sequence[Shown] = ()
    study: StudyRecord = field(default_factory=StudyRecord)
    """Its numbers are indices in `layers`."""
    models: dict[str, Similarity] = field(default_factory=dict)
    runs: Sequence[tuple[Alignment, Sequence[int | None]]] = ()
    """Each with the indices of its fixed and its moving layer. Their numbers need only tell them apart."""
    shown: int | None = None
    """An index in `runs`."""


def _style(layer: layers.Layer) -> dict[str, Any]:
    style = {
        "visible": layer.visible or COVERED in layer.metadata,
        "opacity": layer.opacity,
        "blending": str(layer.blending),
    }
    if isinstance(layer, layers.Image) and not layer.rgb:
        colormap = layer.colormap.name if layer.colormap.name in AVAILABLE_COLORMAPS else "gray"
        style |= {"contrast_limits": [float(limit) for limit in layer.contrast_limits], "colormap": colormap}
    return style | ({"contour": layer.contour} if isinstance(layer, layers.Labels) and layer.contour else {})


def capture(workspace: Workspace, only: Sequence[layers.Layer] | None = None) -> Callable[[], Snapshot]:
    """Note the workspace's state or, to autosave, `only` some layers. Returns the function for a worker to read it."""
    kept = [layer for layer in workspace.viewer.layers if is_input(layer)] if only is None else list(only)
    classes = workspace.part(Classes)
    readers = [snapshot(workspace.viewer, layer, repeated=only is not None) for layer in kept]
    looks = [(_style(layer), layer.metadata.get(GUIDED), classes.knows(layer)) for layer in kept]
    captured = Snapshot(study=StudyRecord.of(workspace, kept))
    if only is not None:  # restoring some painting must not make a study of its few scans
        captured.study.reference = None
    else:
        places = {id(layer): index for index, layer in enumerate(kept)}
        captured = replace(
            captured,
            models=dict(workspace.models),
            runs=[(run, [places.get(id(getattr(run, side).layer())) for side in SIDES]) for run in workspace.runs],
            shown=workspace.runs.index(workspace.shown) if workspace.shown in workspace.runs else None,
        )
    return lambda: replace(captured, layers=[Shown(read(), *look) for read, look in zip(readers, looks, strict=True)])


def from_run_folder(folder: Path, notify: Notify) -> Snapshot:
    """A run that `mmreg register` or a batch wrote, with its images, masks, labels and points."""
    saved = load_run(folder)
    case, shown, roles = saved.case, list[Shown](), {}
    beneath: dict[str, range] = {}
    for role in ROLES:
        if (image := getattr(case, role)) is None:
            continue
        roles[role] = len(shown)
        if role in SIDES:
            shown.append(Shown(Input(image, case.sources[role])))
        else:
            inside = image if isinstance(image, io.Labels) else image.with_array(image.as_mask().array.view(np.uint8))
            top, *others = io.Labels.of(inside).layers()
            beneath[role] = range(len(shown) + 1, len(shown) + 1 + len(others))
            shown += [Shown(Input(layer), {"visible": False}) for layer in (top, *others)]
    points = [
        (fixed.tolist(), moving.tolist(), use, name)
        for kind, use, names in (
            ("landmarks", "constraint", case.landmark_names),
            ("points", "check", case.point_names),
        )
        if getattr(case, f"fixed_{kind}") is not None
        for fixed, moving, name in zip(
            getattr(case, f"fixed_{kind}"), getattr(case, f"moving_{kind}"), names or repeat(""), strict=False
        )
    ]
    study = StudyRecord.of_pair(roles, points)
    for side in SIDES:
        study.scans[roles[side]].beneath = tuple(beneath.get(f"{side}_labels", ()))
    if (measure := saved.result.settings.similarity) not in NAMES:
        notify(f"The run's folder does not hold its model, {measure}; uncertainty, corrections and tuning use 'auto'.")
    models: dict[str, Similarity] = {}
    if measure == ADAPTIVE and (folder / LEARNED).is_file():
        name = f"learned in {folder.name}"
        models[name] = replace(load_model(folder / LEARNED), name=name)
    run = replace(
        Alignment.unregistered(shown[0].scan, shown[1].scan).with_result(saved.result),
        similarity=next(iter(models.values()), measure if measure in NAMES else "auto"),
        masks={role: getattr(case, role) for role in roles if role.endswith("mask")},
        outlines={role: labels for role in ("fixed_outlines", "moving_outlines") if (labels := getattr(case, role))},
        initial=case.initial,
        landmarks=None if case.fixed_landmarks is None else (case.fixed_landmarks, np.asarray(case.moving_landmarks)),
        verdict=saved.verdict,
        note=saved.note,
        assessment=saved.assessment,
        edits=saved.edits,
        folder=folder,
    )
    return Snapshot(shown, study, models, runs=[(run, (0, 1))], shown=0)


def prepare(snapshot: Snapshot) -> Adder:
    """Do the slow part of opening a snapshot, on a worker, and return the function that adds it to a workspace."""
    made = [layer_data(shown.scan.unmoved(), shown.scan.source, **shown.style) for shown in snapshot.layers]
    last_of_each = {places[1]: index for index, (_, places) in enumerate(snapshot.runs)}
    pairs = {
        index: snapshot.runs[index][0].pair() for index in {*last_of_each.values(), snapshot.shown} if index is not None
    }
    surveys = {
        index: Survey(as_labels(shown.scan.image)) for index, shown in enumerate(snapshot.layers) if shown.painted
    }

    def add(workspace: Workspace) -> list[layers.Layer]:
        added = [_layer(workspace, shown.scan, data) for shown, data in zip(snapshot.layers, made, strict=True)]
        for layer, shown in zip(added, snapshot.layers, strict=True):
            layer.metadata.update({GUIDED: shown.guided} if shown.guided else {})
        snapshot.study.restore(workspace, added, run_follows=snapshot.shown is not None)
        _resume_painting(workspace, {added[index]: survey for index, survey in surveys.items()})
        for name, model in snapshot.models.items():
            workspace.add_model(name, model)
        numbers: dict[int, int] = {}
        for index, (run, places) in enumerate(snapshot.runs):
            fixed, moving = (
                scan if place is None else scan.in_layer(added[place])
                for scan, place in zip((run.fixed, run.moving), places, strict=True)
            )
            links = tuple(numbers.get(link, 0) for link in run.links)
            listed = replace(run, fixed=fixed, moving=moving, links=links)
            numbers[run.number] = workspace.add_run(listed, pairs.get(index), show=index == snapshot.shown).number
        return added

    return add


def _resume_painting(workspace: Workspace, surveys: dict[layers.Layer, Survey]) -> None:
    """Give the Segment widget its classes back. Labels that clash with those that it has are left for it to copy."""
    classes = workspace.part(Classes)
    for scan in workspace.study.known:
        for layer, strokes in ((scan.labels, False), (scan.strokes, True)):
            with suppress(InputError):
                if layer in surveys and all(own == here for own, here in surveys[layer].merged_into(classes).items()):
                    classes.attach(scan.layer, layer, strokes=strokes)


def _layer(workspace: Workspace, scan: Input, made: LayerData) -> layers.Layer:
    """A new layer, unless the same image is open already, in the same place."""
    viewer = workspace.viewer
    for layer in viewer.layers:
        origin = origin_of(layer) if isinstance(layer, layers.Image) and not scan.moved else None
        if (
            origin
            and scan.source
            and origin.source == scan.source
            and np.array_equal(origin.image.array, scan.image.array, equal_nan=True)
            and np.allclose(origin.image.affine, scan.image.affine)
            and np.array_equal(layer.affine.affine_matrix, np.eye(layer.ndim + 1))
        ):
            return layer
    layer = add_layer(viewer, made)
    if scan.moved:
        order = [*range(scan.image.ndim)[::-1], scan.image.ndim]
        matrix = scan.moved.matrix[np.ix_(order, order)]
        matrix[:-1, -1] /= mm_per_unit(viewer)
        layer.affine = matrix
    return layer
