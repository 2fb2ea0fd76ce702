"""A workspace as plain data, apart from any viewer: what is saved to a file, and what opening one gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers
from napari.utils.colormaps import AVAILABLE_COLORMAPS

from napari_mmreg import io
from napari_mmreg.io.source import Notify
from napari_mmreg.similarity import NAMES, Similarity
from napari_mmreg.similarity.models.model import load_model
from napari_mmreg.viewer.layers.images import Input, LayerData, add_layer, layer_data, origin_of, snapshot
from napari_mmreg.viewer.layers.world import mm_per_unit
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.workspace import ROLES, SIDES, Workspace, is_input
from napari_mmreg.workflows.adaptive import ADAPTIVE
from napari_mmreg.workflows.runs.run import (
    LEARNED,
    load_run,
)

Adder = Callable[[Workspace], list[layers.Layer]]
"""Adds a snapshot to a workspace, and returns its layers."""


@dataclass(frozen=True)
class Shown:
    """An image that has a layer."""

    scan: Input
    style: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    layers: Sequence[Shown] = ()
    roles: dict[str, int] = field(default_factory=dict)
    """Each role's index in `layers`."""
    points: tuple[PointPair, ...] = ()
    models: dict[str, Similarity] = field(default_factory=dict)
    runs: Sequence[tuple[Alignment, Sequence[int | None]]] = ()
    """Each with the indices of its fixed and its moving layer."""
    shown: int | None = None
    """An index in `runs`."""


def _style(layer: layers.Layer) -> dict[str, Any]:
    style = {"visible": layer.visible, "opacity": layer.opacity, "blending": str(layer.blending)}
    if isinstance(layer, layers.Image) and not layer.rgb:
        colormap = layer.colormap.name if layer.colormap.name in AVAILABLE_COLORMAPS else "gray"
        style |= {"contrast_limits": [float(limit) for limit in layer.contrast_limits], "colormap": colormap}
    return style


def capture(workspace: Workspace, only: Sequence[layers.Layer] | None = None) -> Callable[[], Snapshot]:
    """Note the workspace's state or, to autosave, `only` some layers. Returns the function for a worker to read it."""
    kept = [layer for layer in workspace.viewer.layers if is_input(layer)] if only is None else list(only)
    readers = [(snapshot(workspace.viewer, layer, repeated=only is not None), _style(layer)) for layer in kept]
    captured = Snapshot(roles={role: kept.index(layer) for role, layer in workspace.roles.items() if layer in kept})
    if only is None:
        places = {id(layer): index for index, layer in enumerate(kept)}
        captured = replace(
            captured,
            points=workspace.points,
            models=dict(workspace.models),
            runs=[(run, [places.get(id(getattr(run, side).layer())) for side in SIDES]) for run in workspace.runs],
            shown=workspace.runs.index(workspace.shown) if workspace.shown in workspace.runs else None,
        )
    return lambda: replace(captured, layers=[Shown(read(), style) for read, style in readers])


def from_run_folder(folder: Path, notify: Notify) -> Snapshot:
    """A run that `mmreg register` or a batch wrote, with its images, masks, labels and points."""
    saved = load_run(folder)
    case, shown, roles = saved.case, list[Shown](), {}
    for role in ROLES:
        if (image := getattr(case, role)) is None:
            continue
        roles[role] = len(shown)
        if role in SIDES:
            choice = getattr(case.files, f"{role}_series"), getattr(case.files, f"{role}_volume")
            shown.append(Shown(Input(image, find_source(getattr(case.files, role), *choice))))
        else:
            labels = (
                image
                if isinstance(image, io.Labels)
                else io.Labels((image.array != 0).view(np.uint8), image.affine, image.name)
            )
            shown.append(Shown(Input(labels), {"visible": False}))
    points = [
        PointPair(fixed, moving, use)  # type: ignore[arg-type]
        for kind, use in (("landmarks", "constraint"), ("points", "check"))
        if getattr(case, f"fixed_{kind}") is not None
        for fixed, moving in zip(getattr(case, f"fixed_{kind}"), getattr(case, f"moving_{kind}"), strict=True)
    ]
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
        initial=case.initial,
        landmarks=None if case.fixed_landmarks is None else (case.fixed_landmarks, np.asarray(case.moving_landmarks)),
        verdict=saved.verdict,
        note=saved.note,
        folder=folder,
    )
    return Snapshot(shown, roles, tuple(points), models, runs=[(run, (0, 1))], shown=0)


def find_source(path: Path, series: int | None, volume: int | None) -> io.Source | None:
    found = (x for x in io.list_images(path) if (x.series or 1, x.volume or 1) == (series or 1, volume or 1))
    return next(found, None)


def prepare(snapshot: Snapshot) -> Adder:
    """Do the slow part of opening a snapshot, on a worker, and return the function that adds it to a workspace."""
    made = [layer_data(shown.scan.unmoved(), shown.scan.source, **shown.style) for shown in snapshot.layers]
    pair = None if snapshot.shown is None else snapshot.runs[snapshot.shown][0].pair()

    def add(workspace: Workspace) -> list[layers.Layer]:
        added = [_layer(workspace, shown.scan, data) for shown, data in zip(snapshot.layers, made, strict=True)]
        for role in ROLES:
            if role in snapshot.roles:
                workspace.assign(role, added[snapshot.roles[role]])
        if snapshot.points:
            workspace.points = snapshot.points
        for name, model in snapshot.models.items():
            workspace.add_model(name, model)
        for index, (run, places) in enumerate(snapshot.runs):
            fixed, moving = (
                scan if place is None else scan.in_layer(added[place])
                for scan, place in zip((run.fixed, run.moving), places, strict=True)
            )
            workspace.add_run(replace(run, fixed=fixed, moving=moving), pair, show=index == snapshot.shown)
        return added

    return add


def _layer(workspace: Workspace, scan: Input, made: LayerData) -> layers.Layer:
    """A new layer, unless the same image file is open already, in the same place."""
    viewer = workspace.viewer
    for layer in viewer.layers:
        origin = origin_of(layer) if isinstance(layer, layers.Image) and not scan.moved else None
        if (
            origin
            and scan.source
            and origin.source == scan.source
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
