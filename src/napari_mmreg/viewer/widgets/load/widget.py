"""The Load widget."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from napari import layers
from napari.components import ViewerModel
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QListWidget

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.io.source import size_text
from napari_mmreg.viewer import contributions, launch
from napari_mmreg.viewer.layers import label_objects, opening
from napari_mmreg.viewer.layers.images import add_layer, origin_of, title_of
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import look_at
from napari_mmreg.viewer.state import chains, snapshot
from napari_mmreg.viewer.state.arranging import arrange
from napari_mmreg.viewer.state.proposing import FEWEST_SLICES
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.storage import workspace_file
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import choice, form, heading, row, stack, text_label
from napari_mmreg.viewer.widgets.load.scans import ScanList
from napari_mmreg.viewer.widgets.load.unopened import Unopened
from napari_mmreg.viewer.widgets.load.workspace_files import WorkspaceFiles
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.view_controls import plane_buttons
from napari_mmreg.workflows import open_data
from napari_mmreg.workflows.cohorts.review import is_batch

_OPEN_AS = {"Decide from the content": None, "Images": False, "Labels": True}
_MOST_PROPOSED = 6
"""Of a folder with more series than this, none is highlighted at first."""


class Load(Panel):
    """Opens images, runs and workspaces, and lists the study's scans."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.setAcceptDrops(True)
        self.open_as = choice("Segmentations open as labels, which can be painted and measured.", *_OPEN_AS)
        self.files_button = self.button("Open files…", "NIfTI, NRRD, MHA, MGZ, DICOM or pictures.", self._ask_files)
        self.folder_button = self.button(
            "Open folder…", "A folder of DICOM files, a saved run or a batch.", self._ask_folder
        )
        self.series, self._sources = QListWidget(), list[io.Source]()
        self.series.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.series.setToolTip("Hold Ctrl or Shift to choose several.")
        self.series.setFixedHeight(130)
        self.series.setWordWrap(True)
        self.series.itemDoubleClicked.connect(lambda _: self.choose_button.click())
        self.choose_button = self.button("Open chosen", "Open the highlighted series or volumes.", self._open_chosen)
        close = self.button("Close list", "Open none of the others.", lambda: self._offer([]))
        self._chooser = stack(self.series, row(self.choose_button, close))
        self.workspaces = files = WorkspaceFiles(self, self._add_snapshot)
        self.scans, self.unopened = ScanList(self), Unopened()
        self.swap_button = self.button("Swap", "Exchange fixed and moving.", self._swap)
        self.all_button = self.button("Register all", "Align every scan to the reference.", self._register_all)
        self.next_button = self.button(
            "Register…", "Go on to the Register widget, and its settings.", self._go_on, starts_job=False
        )
        self.phantom_button = self.button("Phantom", "A generated CT and MR of an abdomen.", self._open_phantom)
        self.brains_button = self.button(
            "Two brains (8 MB)", f"Downloads a T1 and a T2. {open_data.CREDIT}", self._download
        )
        body = column(
            row(self.files_button, self.folder_button),
            text_label("Or drop files and folders here."),
            self._chooser,
            self.unopened,
            files.ways_on,
            form({"Open as": self.open_as}),
            self.scans,
            row(self.swap_button, self.next_button, self.all_button),
            heading("Plane"),
            plane_buttons(self.workspace.part(Orientation)),
            heading("Workspace and samples"),
            form(
                {
                    "Workspace": row(files.open_button, files.save_button),
                    "Samples": row(self.phantom_button, self.brains_button),
                }
            ),
        )
        self.lay_out(body)
        self._chooser.hide()

    def open(self, paths: Sequence[Path], *, in_order: bool = False) -> None:
        """Open whatever the paths hold. One that fails is reported, and does not stop the others.

        The sharpest anatomical scan becomes the reference or, `in_order`, the first.
        """
        if self.runner.busy:
            raise InputError("The Load widget is at work; try again when it has finished.")
        self.workspaces.ways_on.hide()
        self._offer([])
        self.unopened.clear()
        paths = [Path(path).absolute() for path in paths]
        workspaces = [path for path in paths if path.suffix == workspace_file.SUFFIX]
        if len(paths) == 1 and is_batch(paths[0]):
            launch.open_widget(self.viewer, "Review").cohort.open(paths[0])
        elif not workspaces:
            self._read(lambda: opening.whole_series(paths), in_order=in_order)
        elif len(paths) == 1:
            self.workspaces.open(paths[0])
        else:
            self.runner.say(f"{workspaces[0].name} is a workspace; open it on its own.", "error")

    def _read(self, find: Callable[[], Sequence[Path | io.Source]], *, in_order: bool = False) -> None:
        labels, add = _OPEN_AS[self.open_as.currentText()], partial(self._add, in_order=in_order)
        images = [origin.image for scan in self.workspace.study.scans if (origin := origin_of(scan.layer))]
        read = partial(opening.open_all, labels=labels, images=images, scans=label_objects.open_scans(self.viewer))
        self.runner.start("Opening", lambda job: read(find(), job.report, job.notify), add)

    def _add(self, opened: opening.Opened, *, in_order: bool = False) -> None:
        added = [add_layer(self.viewer, made) for made in opened.layers]
        self.unopened.add(opened.unopened)
        self.runner.say("\n".join(arrange(self.workspace, added, in_order=in_order)))
        label_objects.show_on_scans(self.viewer, added)
        if any(isinstance(layer, layers.Image) for layer in added):
            reference = self.workspace.study.reference
            self.scans.highlight(reference if reference in added else added[0])
            look_at(self.viewer, reference if reference in added else None)
        for add in opened.runs:
            self._add_snapshot(add)
        if opened.undecided:
            self._offer(opened.undecided)
            self.runner.say(f"There are {len(opened.undecided)} series or volumes; choose from the list above.")

    def _add_snapshot(self, add: snapshot.Adder) -> None:
        add(self.workspace)
        look_at(self.viewer, self.workspace.roles["fixed"])
        if self.workspace.shown:
            launch.open_widget(self.viewer, "Review")

    def _offer(self, sources: list[io.Source]) -> None:
        self._sources = sources
        self.series.clear()
        several = len({source.path for source in sources}) > 1
        for source in sources:
            number, size = f"series {source.series}" * bool(source.series), size_text(source.shape)
            about = title_of(source) or source.description
            self.series.addItem(
                ", ".join(filter(None, [source.path.name * several, about, size * (size not in about), number]))
            )
        if len(sources) <= _MOST_PROPOSED:
            for index, source in enumerate(sources):
                if (item := self.series.item(index)) and source.series and not source.volume:
                    item.setSelected(min(source.shape) >= FEWEST_SLICES)
        self._chooser.setVisible(bool(sources))

    def _open_chosen(self) -> None:
        chosen = [self._sources[row] for row in sorted(index.row() for index in self.series.selectedIndexes())]
        if not chosen:
            raise InputError("Nothing is chosen; click on a series or volume in the list.")
        if len(chosen) > 1:
            self._offer([])
        self._read(lambda: chosen)

    def _ask_files(self) -> None:
        kinds = {"Images": (*io.IMAGE_SUFFIXES, *io.nifti.PAIRS, ".dcm", ".ima", workspace_file.SUFFIX)}
        if paths := dialogs.ask_files(self, "Open images", kinds):
            self.open(paths)

    def _ask_folder(self) -> None:
        if path := dialogs.ask_folder(self, "Open a folder of DICOM files, or a run"):
            self.open([path])

    def _open_phantom(self) -> None:
        add = partial(self._add, in_order=True)
        self.runner.start("Making the phantom", lambda job: opening.Opened(contributions.phantom_layers()), add)

    def _download(self) -> None:
        self._read(lambda: [open_data.fetch_sample("07", "T1"), open_data.fetch_sample("19", "T2")], in_order=True)

    def _swap(self) -> None:
        if None in (self.workspace.roles[side] for side in SIDES):
            raise InputError("There is nothing to swap; choose a fixed and a moving image first.")
        self.workspace.assign("fixed", self.workspace.roles["moving"])

    def _go_on(self) -> None:
        launch.open_widget(self.viewer, "Register")

    def _register_all(self) -> None:
        if not chains.to_register(self.workspace):
            raise InputError("There is nothing to register; open a reference and at least one other scan.")
        launch.open_widget(self.viewer, "Register").all_button.click()

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _dropped(event) and not self.runner.busy:
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        if event:
            self.attempt(partial(self.open, _dropped(event)))


def _dropped(event: QDropEvent) -> list[Path]:
    data = event.mimeData()
    return [Path(url.toLocalFile()) for url in (data.urls() if data else []) if url.isLocalFile()]
