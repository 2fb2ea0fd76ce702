"""Runs that the user derives from another by hand. Each is a run of its own, and records what was done."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Pose
from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.registration import RegistrationSettings, Result
from napari_mmreg.similarity import NAMES
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.workflows.runs.facts import Edit

_MOVED = "shifted or turned by hand"
_REFINED, _IN_REGION = "refined from there", "registered again in a region that was drawn by hand"


def edited(run: Alignment, transform: Transform, how: str) -> Alignment:
    """A new run with another transform."""
    edit = Edit.between(how, run.transform, transform, run.fixed.image.grid)
    return replace(run.as_new(), transform=transform, edits=(*run.edits, edit))


def refined(start: Alignment, run: Alignment, *, in_region: bool) -> tuple[Alignment, Edit]:
    """A run that went on from `start`, with that one's guides and edits, and how far it went."""
    edit = Edit.between(_IN_REGION if in_region else _REFINED, start.transform, run.transform, run.fixed.image.grid)
    return replace(
        run,
        title=f"{f'run {start.number} ' * bool(start.number)}refined{' in a region' * in_region}",
        edits=start.edits + (edit,) * bool(in_region or start.edits),
        findings={**run.findings, "guides": start.result.guides | run.result.guides},
    ), edit


def repeated(run: Alignment, result: Result) -> Alignment:
    """A new run from the same start. It lacks the edits that were made after the run was registered."""
    before = max((count for count, edit in enumerate(run.edits, 1) if edit.how in (_REFINED, _IN_REGION)), default=0)
    return replace(run.as_new(), edits=run.edits[:before]).with_result(result)


def judged_by_hand(run: Alignment) -> Alignment:
    """`Alignment.judged`, also for images that were moved clear of each other."""
    try:
        return run.judged()
    except InputError as error:
        return replace(run, warnings=(str(error),))


def is_settled(run: Alignment) -> bool:
    """Whether it was reviewed or saved, after which further changes go to a new run."""
    return bool(run.verdict or run.note or run.folder or run.assessment != run.assessment.withdrawn())


def refining(run: Alignment, models: Collection[str], *, rigid: bool) -> RegistrationSettings:
    """The settings to go on from a run, without a search that could leave the user's start behind.

    If its model is not among those at hand, `auto` stands in.
    """
    settings = run.settings or RegistrationSettings()
    similarity = settings.similarity if settings.similarity in (*NAMES, *models) else "auto"
    kept: dict[str, Any] = {"stages": ("rigid",)} if rigid else settings.model_dump()
    situation = run.result.situation if run.settings else None
    kept |= {"similarity": similarity, "situation": situation or "auto", "global_search": False}
    return RegistrationSettings(**kept)


class Nudges:
    """The first nudge of the run on display lists a new run, and later ones change that."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._source: Alignment | None = None
        self._made: Transform | None = None
        workspace.runs_changed.connect(self._let_go)

    def _let_go(self) -> None:
        if not any(run.transform is self._made for run in self._workspace.runs):
            self._source = self._made = None

    def _shown(self) -> Alignment:
        run = self._workspace.shown
        if run is None or run.is_live:
            raise InputError("A run is under way; wait for it, or cancel it." if run else "No images are on display.")
        return run

    @property
    def is_under_way(self) -> bool:
        run = self._workspace.shown
        return run is not None and run.transform is self._made and not is_settled(run)

    @property
    def pose(self) -> Pose:
        run = self._shown()
        return Pose.of(run.transform, run.fixed.image.grid)

    def set_pose(self, wanted: Pose) -> None:
        run = self._shown()
        transform, grid = run.transform, run.fixed.image.grid
        for _ in range(4):  # a deformation moves along, which changes the pose that is nearest to it a little
            transform = wanted.transform().then(Pose.of(transform, grid).transform().inverse()).then(transform)
        self._show(transform)

    def shift(self, by_mm: np.ndarray) -> None:
        """Move the picture of the moving image by an LPS vector."""
        self._show(LinearTransform.affine(np.eye(len(by_mm)), -by_mm).then(self._shown().transform))

    def turn(self, radians: float, start: np.ndarray, towards: np.ndarray, centre: np.ndarray) -> None:
        """Turn it about a point, in the sense that takes one unit vector towards another, perpendicular one."""
        axis = np.cross(np.append(start, 0)[:3], np.append(towards, 0)[:3])[-1 if len(centre) == 2 else 0 :]
        self._show(LinearTransform.rigid(-radians * axis, 0.0, centre).then(self._shown().transform))

    def _show(self, transform: Transform) -> None:
        shown, goes_on = self._shown(), self.is_under_way
        source = self._source if goes_on and self._source else shown
        title = f"run {source.number} moved by hand" if source.number else "moved by hand"
        run = replace(edited(source, transform, _MOVED), title=title)
        self._source, self._made = source, transform
        if goes_on:
            self._workspace.update_run(replace(run, number=shown.number, assessment=shown.assessment))
        else:
            self._workspace.add_run(run)

    def unjudged(self) -> list[Alignment]:
        return [run for run in self._workspace.runs if run.edits and not run.is_judged]

    def take_back(self) -> None:
        """Delete the run that the nudges made, and show what it was made from."""
        workspace, source = self._workspace, self._source
        if not (self.is_under_way and source):
            raise InputError("The run on display was not just moved by hand; choose another run in the list.")
        made = self._shown()
        workspace.show(
            next(
                (run for run in workspace.runs if run.number == source.number), replace(source, number=0, settings=None)
            )
        )
        workspace.delete_run(made)
