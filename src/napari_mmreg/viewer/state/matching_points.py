"""What matching points do: give a start, or correct a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.registration import correct
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.by_hand import edited, is_settled, judged_by_hand
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.workflows.guides import guides_of

_MET_WITHIN = 0.25  # voxels


def residuals_mm(pairs: Sequence[PointPair], run: Alignment | None) -> np.ndarray:
    """How far apart each pair is as the images lie, and under a run, shaped (count, 2)."""
    if not pairs:
        return np.empty((0, 2))
    fixed, moving = np.array([(pair.fixed, pair.moving) for pair in pairs]).swapaxes(0, 1)
    return np.linalg.norm(np.array([fixed, run.transform.map_points(fixed) if run else fixed]) - moving, axis=-1).T


def corrected(run: Alignment, before: Sequence[PointPair], after: Sequence[PointPair]) -> Alignment:
    """The run with the pairs in `after` pulled together, given that those in `before` already are.

    A pair that was moved or removed must stop pulling, so then the work starts again from the uncorrected transform.
    """
    uncorrected = run.uncorrected or run.transform
    only_added = run.uncorrected is not None and set(before) <= set(after)
    transform, fixed, moving = run.transform if only_added else uncorrected, run.fixed.image, run.moving.image
    options: dict[str, Any] = {"similarity": run.similarity, "smoothness": run.result.settings.smoothness}
    met = [pair for pair in before if only_added]
    for pair in after:
        if pair in met:
            continue
        met.append(pair)
        if np.linalg.norm(transform.map_points(pair.fixed) - pair.moving) > _MET_WITHIN * fixed.grid.spacing_mm.min():
            landmarks = np.array([x.fixed for x in met]), np.array([x.moving for x in met])
            transform = correct(fixed, moving, transform, landmarks, **options)
    if transform is run.transform:
        return run
    source = replace(run, transform=uncorrected, edits=run.edits[:-1] if run.uncorrected else run.edits)
    how = f"corrected with {len(after)} pair{'s' * (len(after) != 1)} of points"
    better = edited(source, transform, how)
    if transform is uncorrected:
        return judged_by_hand(replace(better, edits=source.edits))
    guides = {**run.result.guides, **guides_of(np.array([pair.fixed for pair in after]))}
    return judged_by_hand(replace(better, uncorrected=uncorrected, findings={**better.findings, "guides": guides}))


@dataclass(frozen=True)
class _Step:
    before: tuple[PointPair, ...]
    after: tuple[PointPair, ...]
    shown: Alignment | None = None
    """The run that was corrected."""
    made: Alignment | None = None


class History:
    """Changes of the points, each with the correction that it made, so that they can be undone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._steps: list[_Step] = []
        workspace.runs_changed.connect(self._let_go)

    def _let_go(self) -> None:
        """Of deleted corrections, and so of their scans."""
        self._steps = [step if self._listed(step.made) else _Step(step.before, step.after) for step in self._steps]

    def _listed(self, run: Alignment | None) -> Alignment | None:
        return next((other for other in self._workspace.runs if run and other.number == run.number), None)

    def record(
        self, pairs: tuple[PointPair, ...], run: Alignment | None = None, better: Alignment | None = None
    ) -> Alignment | None:
        """List the correction of a run as a new one. That of a correction replaces it, unless it is settled."""
        workspace, before, earlier, made = self._workspace, self._workspace.points, self._listed(run), None
        workspace.points = pairs
        if earlier and better and better is not run:
            if earlier.uncorrected and not is_settled(earlier):
                workspace.update_run(made := replace(better, number=earlier.number))
            else:
                made = workspace.add_run(better)
        if pairs != before:
            self._steps.append(_Step(before, pairs, earlier, made))
        return made

    def undo(self) -> None:
        """A corrected run that has been reviewed or saved since stays in the list."""
        workspace = self._workspace
        if not self._steps or self._steps[-1].after != workspace.points:
            raise InputError("There is nothing to undo for these images.")
        step = self._steps.pop()
        workspace.points, made = step.before, self._listed(step.made)
        if not (made and step.shown):
            return
        if made.number == step.shown.number:
            if is_settled(made):
                workspace.add_run(step.shown)
            else:
                workspace.update_run(step.shown)
            return
        if earlier := self._listed(step.shown):
            workspace.show(earlier)
        if not is_settled(made):
            workspace.delete_run(made)
