"""Register all: each scan to its target in turn, and then the chains."""

from functools import partial

from napari import layers

from napari_mmreg.errors import Cancelled, InputError
from napari_mmreg.overlays import Overlaid
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.proposing import FUNCTIONAL
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.register.running import from_points, start_run, summary


class AllScans:
    """A scan that is refused does not stop the others. Cancel does, and keeps the runs that are finished."""

    def __init__(self, panel: Panel, settings: RegistrationSettings) -> None:
        self._panel, self._workspace, self._settings = panel, panel.workspace, settings
        self._waiting = chains.to_register(panel.workspace)
        self._said, self._all_well = list[str](), True
        if not self._waiting:
            raise InputError("There is nothing to register; open a reference and at least one other scan.")

    def go_on(self) -> None:
        workspace = self._workspace
        while self._waiting:
            scan = self._waiting.pop(0)
            if scan not in workspace.viewer.layers or (target := workspace.study.target_of(scan)) is None:
                continue
            if any(run.verdict == "accepted" for run in chains.runs_between(workspace, target, scan)):
                self._said.append(f"{scan.name} keeps its accepted run.")
                continue
            workspace.choose(target, scan, run_follows=True)
            outcomes = partial(self._on_run, scan), partial(self._on_refusal, scan)
            start_run(self._panel, self._settings, from_points(workspace), *outcomes)
            return
        self._list_chains()

    def _on_run(self, scan: layers.Layer, run: Alignment) -> None:
        self._said.append(f"{scan.name}: {summary(self._workspace, run)}")
        self._all_well &= not run.warnings
        self.go_on()

    def _on_refusal(self, scan: layers.Layer, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self._said.append("Cancelled. The runs that were finished are kept.")
            self._waiting.clear()
        else:
            self._said.append(f"{scan.name} was not registered: {error}")
            self._all_well = False
        self.go_on()

    def _list_chains(self) -> None:
        """Make a run of each chain, so that it can be reviewed. End on a doubtful run, or else an anatomical one."""
        workspace, pair_of = self._workspace, self._workspace.pairing()
        unlisted = [run for run in chains.alignments(workspace) if not run.number]

        def done(pairs: list[Overlaid]) -> None:
            for run, pair in zip(unlisted, pairs, strict=True):
                workspace.add_run(run, pair, show=False)
            if listed := [run for run in chains.alignments(workspace) if run.number]:
                workspace.restore_run(
                    min(listed, key=lambda run: (not run.warnings, run.moving.image.modality in FUNCTIONAL))
                )
            elif workspace.shown and not workspace.is_current(workspace.shown):
                workspace.show(None)
            self._panel.runner.say("\n".join(self._said), "info" if self._all_well else "warning")

        if unlisted:
            self._panel.runner.start("Joining the chains", lambda job: [pair_of(run) for run in unlisted], done)
        else:
            done([])
