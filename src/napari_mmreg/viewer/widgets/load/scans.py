"""The Load widget's list of the study's scans, and the controls of the highlighted one."""

import html
from functools import partial

from napari import layers
from qtpy.QtWidgets import QTreeWidgetItem, QVBoxLayout, QWidget
from superqt.utils import signals_blocked

from napari_mmreg import overlays
from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers import opening
from napari_mmreg.viewer.layers.images import snapshot
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.study import Scan
from napari_mmreg.viewer.widgets.controls import (
    LayerChoice,
    choice,
    fit_rows,
    form,
    listen,
    table,
    text_label,
    wrap_column,
)
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job

_PERCENTILES = {"MR": (0.5, 99.5), "PET hot spots": (0, 99.95), "PET background": (0, 95), "Full range": (0, 100)}
REFERENCE, DIRECT, LEFT_OUT = "The reference", "Align to the reference", "Leave out"
_PART_TIP = (
    "The reference stays in place, and Register all aligns the others to it.\n"
    "Align a scan through another that was taken with it, as a PET through its CT."
)


class ScanList(QWidget):
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._workspace, self._study = panel, panel.workspace, panel.workspace.study
        self._listed, self._links = list[layers.Layer](), list[layers.Layer]()
        self.layer: layers.Layer | None = None
        """The highlighted scan."""
        self.table = table("Click on a scan to see it over the one that it is aligned to.", "Scan", "Part")
        wrap_column(self.table, 0, self._fit)
        self.about, self.part = text_label(), choice(_PART_TIP)
        self.owned = {
            "labels": LayerChoice(self._workspace, "Its structures, to measure by.", layers.Labels, empty="(none)"),
            "mask": LayerChoice(self._workspace, "It is matched only where this layer is not 0.", empty="(none)"),
        }
        self.presets = choice("Brightness and contrast.", *overlays.PRESETS, *_PERCENTILES)
        self.presets.setPlaceholderText("Choose…")
        panel.idle_only.append(self.presets)
        rows = {"Part": self.part, "Labels": self.owned["labels"], "Mask": self.owned["mask"], "Window": self.presets}
        self._controls = form(rows)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.table, self.about, self._controls):
            layout.addWidget(widget)
        self.table.currentItemChanged.connect(self._on_highlighted)
        self.part.activated.connect(lambda index: panel.attempt(partial(self._set_part, index)))
        self.presets.textActivated.connect(lambda preset: panel.attempt(partial(self._set_window, preset)))
        for kind, box in self.owned.items():
            box.activated.connect(partial(self._set_owned, kind))
        for signal in (self._workspace.layers_changed, self._workspace.runs_changed):
            listen(self, signal, self._list)
        self._list()

    def highlight(self, layer: layers.Layer | None) -> None:
        self.layer = layer
        self.presets.setCurrentIndex(-1)
        self._list()

    def _part_text(self, scan: Scan) -> str:
        if scan.layer is self._study.reference or scan.left_out:
            return "left out" if scan.left_out else "reference"
        if (run := chains.alignment_of(self._workspace, scan.layer)) is None:
            return "to align" if scan.through is None else "to align by chain"
        return run.verdict or ("doubtful" if run.warnings else "aligned")

    def _list(self) -> None:
        scans = self._study.scans
        self._listed = [scan.layer for scan in scans]
        if self.layer not in self._listed:
            self.layer = next(iter(self._listed), None)
            self.presets.setCurrentIndex(-1)
        with signals_blocked(self.table):
            while self.table.topLevelItemCount() > len(scans):  # rows are reused, since a click on one leads here
                self.table.takeTopLevelItem(len(scans))
            for index, scan in enumerate(scans):
                item = self.table.topLevelItem(index) or QTreeWidgetItem(self.table)
                item.setText(0, scan.layer.name)
                item.setText(1, self._part_text(scan))
                item.setToolTip(0, f"<p>{html.escape(scan.layer.name)}</p>")
                if scan.layer is self.layer:
                    self.table.setCurrentItem(item)
        self._fit()
        for part in (self.table, self.about, self._controls):
            part.setHidden(not scans)
        self.about.setText("" if self.layer is None else opening.describe(self.layer))
        if self.layer is not None:
            self._show(self._study.scan(self.layer))

    def _fit(self) -> None:
        fit_rows(self.table, 2, 7)

    def _show(self, scan: Scan) -> None:
        study = self._study
        self._links = [x for x in self._listed if x is not study.reference and scan.layer not in study.chain(x)]
        self.part.clear()
        if scan.layer is study.reference:
            self.part.addItem(REFERENCE)
        else:
            self.part.addItems([REFERENCE, DIRECT, LEFT_OUT, *(f"Align through {x.name}" for x in self._links)])
            through = 3 + self._links.index(scan.through) if scan.through in self._links else 1
            self.part.setCurrentIndex(2 if scan.left_out else through)
        for kind, box in self.owned.items():
            box.refresh()
            box.layer = getattr(scan, kind)

    def _on_highlighted(self, item: QTreeWidgetItem | None) -> None:
        if item is not None:
            self.highlight(self._listed[self.table.indexOfTopLevelItem(item)])
            self._choose()

    def _choose(self) -> None:
        """Make the highlighted scan the moving one, and show what aligns it."""
        workspace, layer = self._workspace, self.layer
        if layer is None or layer is self._study.reference or (workspace.shown and workspace.shown.is_live):
            return
        if (run := chains.alignment_of(workspace, layer)) and run.number:
            workspace.restore_run(run)
        else:
            workspace.choose(self._study.target_of(layer), layer)

    def _set_part(self, index: int) -> None:
        if (layer := self.layer) is None or layer is self._study.reference:
            return
        if index == 0:
            self._workspace.assign("fixed", layer)
            self._study.set_reference(layer)
        else:
            self._study.update(layer, left_out=index == 2, through=self._links[index - 3] if index > 2 else None)
            self._choose()

    def _set_owned(self, kind: str, _: int) -> None:
        if self.layer is not None and kind == "labels":
            self._workspace.give_labels(self.layer, self.owned[kind].layer)
        elif self.layer is not None:
            self._study.update(self.layer, mask=self.owned[kind].layer)

    def _set_window(self, preset: str) -> None:
        if not isinstance(layer := self.layer, layers.Image) or layer.rgb:
            raise InputError("This layer has its own colours, so it takes no window.")
        read = snapshot(self._workspace.viewer, layer)

        def work(job: Job) -> overlays.Window:
            array = read().image.array
            if preset in _PERCENTILES:
                return overlays.auto_window(array, _PERCENTILES[preset])
            if overlays.auto_window(array, (0, 100))[0] >= 0:
                job.notify("This image has no negative values, so it may not be in Hounsfield units; try Full range.")
            return overlays.PRESETS[preset]

        self._panel.runner.start("Setting the window", work, partial(setattr, layer, "contrast_limits"))
