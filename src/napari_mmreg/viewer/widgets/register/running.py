"""One registration of the chosen pair, drawn as it converges."""

import threading
from collections.abc import Callable
from dataclasses import replace

from qtpy.QtCore import QTimer

from napari_mmreg.errors import Cancelled, InputError
from napari_mmreg.geometry import Transform
from napari_mmreg.overlays import Overlaid
from napari_mmreg.parallel import Progress, check_cancelled
from napari_mmreg.registration import RegistrationProgress, RegistrationSettings
from napari_mmreg.registration.linear.start import fitted_pose
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.cost_maps import CostMap, CostMaps
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.study import names_of
from napari_mmreg.viewer.state.view import Compare, Map
from napari_mmreg.viewer.state.workspace import SIDES, Workspace
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job

Start = Callable[[Alignment], Transform | None]
"""Gives a worker the transform to start from."""


def from_points(workspace: Workspace) -> Start:
    points = workspace.points_for("start")
    return lambda run: fitted_pose(*points) if points else None


def start_run(
    panel: Panel,
    settings: RegistrationSettings,
    initial: Start,
    then: Callable[[Alignment], object],
    refused: Callable[[Exception], object] | None = None,
    prepared: Callable[[Alignment], Alignment] = lambda run: run,
) -> None:
    """`then` gets the listed run. `refused` gets an `InputError` or `Cancelled`, in place of the panel's message.

    The worker passes the run through `prepared` before it starts.
    """
    workspace = panel.workspace
    read, masks = workspace.unregistered(), workspace.owned([workspace.roles[side] for side in SIDES], "mask")
    measure = workspace.models.get(settings.similarity, settings.similarity)
    landmarks, names = workspace.points_for("constraint"), names_of(workspace.points, "constraint")
    previous, pair_of, begun = workspace.shown, workspace.pairing(), list[tuple[Alignment, Overlaid]]()
    drawn, needs_layers = threading.Event(), workspace.part(Display).compare.layer is None

    def register(job: Job) -> Alignment:
        run = replace(read(), similarity=measure, settings=settings, landmarks=landmarks)
        run = prepared(replace(run, masks=masks(run), initial=initial(run)))
        kernels.wait_until_compiled(job.report)
        begun.append((run, pair_of(run)))
        job.report(RegistrationProgress("preparing the images", 0, transform=run.initial or run.transform))
        if needs_layers:  # napari takes so long to add and first paint them that half of a run would go unseen
            _wait_briefly(drawn)
        options = settings.model_dump() | {"similarity": measure}
        return run.with_result(run.case(landmark_names=names).register(progress=job.report, **options))

    def work(job: Job) -> Alignment | Exception:
        try:
            return register(job)
        except (InputError, Cancelled) as error:
            if refused is None:
                raise
            return error.with_traceback(None)

    def done(run: Alignment | Exception) -> None:
        if isinstance(run, Alignment):
            then(_listed(workspace, run, begun[0][1], measure))
        elif refused:
            failed()
            refused(run)

    def watch(progress: Progress) -> None:
        if transform := getattr(progress, "transform", None):
            workspace.show(replace(begun[0][0], transform=transform), begun[0][1])
            QTimer.singleShot(20, drawn.set)

    def failed() -> None:
        if workspace.shown and not workspace.shown.number and workspace.shown is not previous:
            kept = {run.number: run for run in workspace.runs}
            workspace.show(kept.get(previous.number) if previous and previous.number else previous)

    _prepare_view(workspace)
    panel.runner.start("Reading the images", work, done, watch=watch, failed=failed)


def summary(workspace: Workspace, run: Alignment) -> str:
    said = f"Run {run.number} took {run.seconds:.1f} s{', and is doubtful' * bool(run.warnings)}."
    if (name := _learned_name(run)) in workspace.models:
        said += f" Its similarity is now listed as '{name}'; the Train widget can save it."
    return said


def _learned_name(run: Alignment) -> str:
    return f"learned in run {run.number}"


def _listed(workspace: Workspace, run: Alignment, pair: Overlaid, asked_for: object) -> Alignment:
    run = workspace.add_run(run, pair)
    if isinstance(run.similarity, Model) and run.similarity is not asked_for:
        workspace.add_model(_learned_name(run), replace(run.similarity, name=_learned_name(run)))
    return run


def _wait_briefly(event: threading.Event) -> None:
    """For two seconds at most."""
    for _ in range(40):
        event.wait(0.05)
        check_cancelled()


def _prepare_view(workspace: Workspace) -> None:
    view = workspace.part(Display).view
    view.before = False
    if (moving := workspace.roles["moving"]) is not None and (strokes := workspace.study.scan(moving).strokes):
        strokes.visible = False  # they would stay behind, and invite more in the wrong place
    is_watching_a_map = view.map != Map.OFF or workspace.part(CostMaps).kind != CostMap.OFF
    if view.compare in (Compare.OFF, Compare.FIXED) and not is_watching_a_map:
        view.compare = Compare.FUSION
