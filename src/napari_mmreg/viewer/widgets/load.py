"""The Load widget."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari import layers
from napari.components import ViewerModel
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QListWidget, QWidget

from napari_mmreg import io, overlays
from napari_mmreg.errors import InputError
from napari_mmreg.io.source import size_text
from napari_mmreg.parallel import Progress, check_cancelled
from napari_mmreg.viewer import contributions, launch, opening, session, session_file
from napari_mmreg.viewer.autosave import Autosave
from napari_mmreg.viewer.layers import LayerData, add_layer
from napari_mmreg.viewer.orientation import Orientation
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import RoleChoice, choice, form, heading, listen, row, stack, text_label
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.view_controls import plane_buttons
from napari_mmreg.viewer.workspace import SIDES
from napari_mmreg.workflows import open_data, runs

_OPEN_AS = {"Decide from the content": None, "Images": False, "Labels": True}
_PERCENTILES = {"MR": (0.5, 99.5), "PET hot spots": (0, 99.95), "PET background": (0, 95), "Full range": (0, 100)}
_WORKSPACES = {"Workspace": (session_file.SUFFIX,)}
_Opened = tuple[list[LayerData], list[io.Source], list[Callable[..., Any]]]
"""New layers, images that the user has yet to choose among, and prepared sessions."""


class Load(Panel):
    """Opens images, runs and workspaces, and says which image is fixed and which moves."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.setAcceptDrops(True)
        self.open_as = choice("Segmentations open as labels, which can be painted and measured.", *_OPEN_AS)
        self.files_button = self.button("Open files…", "NIfTI, NRRD, MHA, MGZ, DICOM or pictures.", self._ask_files)
        self.folder_button = self.button(
            "Open folder…", "A folder of DICOM files, or of a saved run.", self._ask_folder
        )
        self.series, self._sources = QListWidget(), list[io.Source]()
        self.series.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.series.setToolTip("Hold Ctrl or Shift to choose several.")
        self.series.setFixedHeight(130)
        self.series.itemDoubleClicked.connect(lambda _: self.choose_button.click())
        self.choose_button = self.button("Open chosen", "Open the highlighted series or volumes.", self._open_chosen)
        close = self.button("Close list", "Open none of the others.", lambda: self._offer([]))
        self._chooser = stack(self.series, row(self.choose_button, close))
        self._moved: list[Path] = []
        self.locate_button = self.button("Locate…", "Choose the folder that holds the images now.", self._locate)
        self.without_button = self.button(
            "Open without", "Open the rest, painted labels included.", lambda: self._open_workspace(skip_missing=True)
        )
        self._way_on = row(self.locate_button, self.without_button)
        self.about = {side: text_label() for side in SIDES}
        self.windows = {side: choice("Brightness and contrast.", *overlays.PRESETS, *_PERCENTILES) for side in SIDES}
        self.swap_button = self.button("Swap", "Exchange fixed and moving.", self._swap)
        self.next_button = self.button("Register…", "Go on to the Register widget.", self._go_on, starts_job=False)
        self.save_button = self.button("Save…", "Image locations, painted labels, points, models and runs.", self._save)
        self.phantom_button = self.button("Phantom", "A generated CT and MR of an abdomen.", self._open_phantom)
        self.brains_button = self.button(
            "Two brains (8 MB)", f"Downloads a T1 and a T2. {open_data.CREDIT}", self._download
        )
        reopen = self.button("Open…", "Add a saved workspace to this viewer.", self._ask_workspace)
        body = column(
            row(self.files_button, self.folder_button),
            text_label("Or drop files and folders here."),
            self._chooser,
            self._way_on,
            form({"Open as": self.open_as}),
            *(self._side(side) for side in SIDES),
            row(self.swap_button, self.next_button),
            heading("Plane"),
            plane_buttons(self.workspace.part(Orientation)),
            heading("Workspace and samples"),
            form({"Workspace": row(reopen, self.save_button), "Samples": row(self.phantom_button, self.brains_button)}),
        )
        self.lay_out(body)
        self._chooser.hide()
        self._way_on.hide()
        listen(self, self.workspace.layers_changed, self._describe)
        self._describe()

    def _side(self, side: str) -> QWidget:
        window = self.windows[side]
        window.setPlaceholderText("Window…")
        window.setCurrentIndex(-1)
        window.textActivated.connect(lambda preset: self.attempt(partial(self._set_window, side, preset)))
        chosen = RoleChoice(self.workspace, side)
        chosen.currentIndexChanged.connect(lambda _: window.setCurrentIndex(-1))
        return stack(heading(f"{side.capitalize()} image"), row(chosen, window), self.about[side])

    def open(self, paths: Sequence[Path]) -> None:
        """Open whatever the paths hold. One that fails is reported, and does not stop the others."""
        self._way_on.hide()
        self._moved = [path for path in map(Path, paths) if path.suffix == session_file.SUFFIX]
        if not self._moved:
            self._read(lambda: opening.whole_series([Path(path).absolute() for path in paths]))
        elif len(paths) == 1:
            self._open_workspace()
        else:
            self.runner.say(f"{self._moved[0].name} is a workspace; open it on its own.", "error")

    def _read(self, find: Callable[[], Sequence[Path | io.Source]]) -> None:
        labels = _OPEN_AS[self.open_as.currentText()]

        def work(job: Job) -> _Opened:
            items, errors = find(), []
            opened: _Opened = [], [], []
            made, undecided, sessions = opened
            for index, item in enumerate(items):
                job.report(Progress(f"reading {item.name}", index / len(items)))
                try:
                    if isinstance(item, Path) and (runs.is_run(item) or item.name == runs.RECORD):
                        folder = item if item.is_dir() else item.parent
                        sessions.append(session.prepare(session.from_run_folder(folder, job.notify)))
                    elif len(sources := opening.sources_in(item) if isinstance(item, Path) else [item]) > 1:
                        undecided += sources
                    else:
                        made += opening.read_layers(sources[0], job.notify, labels=labels)
                except InputError as error:
                    errors.append(error)
                check_cancelled()
            if len(errors) == len(items) == 1:
                raise errors[0]
            for failure in errors:
                job.notify(str(failure))
            return opened

        self.runner.start("Opening", work, self._add)

    def _add(self, opened: _Opened) -> None:
        made, undecided, sessions = opened
        images = [layer for layer in (add_layer(self.viewer, data) for data in made) if isinstance(layer, layers.Image)]
        if len(images) > 1:
            for side, layer in zip(SIDES, images, strict=False):
                self.workspace.assign(side, layer)
        moving = self.workspace.roles["moving"]
        if moving is not None and moving in images:  # so that it does not hide the fixed image
            moving.opacity, moving.blending = (0.5, "translucent") if moving.rgb else (1.0, "additive")
            moving.colormap = "gray" if moving.rgb else "magenta"
        if images:
            self._look_at(self.workspace.roles["fixed"] if self.workspace.roles["fixed"] in images else None)
        for add in sessions:
            self._add_session(add)
        if undecided:
            self._offer(undecided)
            self.runner.say(f"There are {len(undecided)} series or volumes; choose from the list above.")

    def _look_at(self, layer: layers.Layer | None) -> None:
        if layer is not None:
            self.viewer.dims.set_point(range(-layer.ndim, 0), layer.extent.world.mean(0))
        self.viewer.fit_to_view()

    def _add_session(self, add: Callable[..., Any]) -> None:
        add(self.workspace)
        self._look_at(self.workspace.roles["fixed"])
        if self.workspace.shown:
            launch.open_widget(self.viewer, "Review")

    def _offer(self, sources: list[io.Source]) -> None:
        self._sources = sources
        self.series.clear()
        several = len({source.path for source in sources}) > 1
        for source in sources:
            number, size = f"series {source.series}" * bool(source.series), size_text(source.shape)
            parts = [source.path.name * several, number, source.description, size * (size not in source.description)]
            self.series.addItem(", ".join(filter(None, parts)))
        self._chooser.setVisible(bool(sources))

    def _open_chosen(self) -> None:
        chosen = [self._sources[index.row()] for index in self.series.selectedIndexes()]
        if not chosen:
            raise InputError("Nothing is chosen; click on a series or volume in the list.")
        self._read(lambda: chosen)

    def _ask_files(self) -> None:
        kinds = {"Images": (*io.IMAGE_SUFFIXES, ".dcm", ".ima", session_file.SUFFIX)}
        if paths := dialogs.ask_files(self, "Open images", kinds):
            self.open(paths)

    def _ask_folder(self) -> None:
        if path := dialogs.ask_folder(self, "Open a folder of DICOM files, or a run"):
            self.open([path])

    def _ask_workspace(self) -> None:
        if path := dialogs.ask_file(self, "Open a workspace", _WORKSPACES):
            self._moved = [path]
            self._open_workspace()

    def _open_workspace(self, *, skip_missing: bool = False) -> None:
        path, *look_in = self._moved

        def work(job: Job) -> Callable[..., Any] | InputError:
            try:
                return session.prepare(
                    session_file.read_session(path, job.notify, look_in=look_in, skip_missing=skip_missing)
                )
            except session_file.MissingFiles as error:
                return error

        def done(add: Callable[..., Any] | InputError) -> None:
            self._way_on.setVisible(isinstance(add, InputError))
            if isinstance(add, InputError):
                raise add
            self._add_session(add)

        self.runner.start(f"Opening {path.name}", work, done)

    def _locate(self) -> None:
        if folder := dialogs.ask_folder(self, "Where are the images now?"):
            self._moved.append(folder)
            self._open_workspace()

    def _save(self) -> None:
        if not (path := dialogs.ask_save(self, "Save the workspace", f"workspace{session_file.SUFFIX}", _WORKSPACES)):
            return
        autosave, read, kept = self.workspace.part(Autosave), session.capture(self.workspace), list(self.viewer.layers)
        strokes = dict(autosave.strokes)

        def done(_: None) -> None:
            for layer in kept:
                autosave.saved(layer, strokes)
            self.runner.say(f"Saved {path}")

        self.runner.start(f"Saving {path.name}", lambda job: session_file.write_session(read(), path), done)

    def _open_phantom(self) -> None:
        self.runner.start("Making the phantom", lambda job: (contributions.phantom_layers(), [], []), self._add)

    def _download(self) -> None:
        self._read(lambda: [open_data.fetch_sample("07", "T1"), open_data.fetch_sample("19", "T2")])

    def _swap(self) -> None:
        if None in (self.workspace.roles[side] for side in SIDES):
            raise InputError("There is nothing to swap; choose a fixed and a moving image first.")
        self.workspace.assign("fixed", self.workspace.roles["moving"])

    def _go_on(self) -> None:
        launch.open_widget(self.viewer, "Register")

    def _set_window(self, side: str, preset: str) -> None:
        read, layer = self.workspace.snapshot(side), self.workspace.roles[side]
        if not isinstance(layer, layers.Image) or layer.rgb:
            raise InputError(f"The {side} layer has its own colours, so it takes no window.")

        def work(job: Job) -> overlays.Window:
            array = read().image.array
            if preset in _PERCENTILES:
                return overlays.auto_window(array, _PERCENTILES[preset])
            if overlays.auto_window(array, (0, 100))[0] >= 0:
                job.notify("This image has no negative values, so it may not be in Hounsfield units; try Full range.")
            return overlays.PRESETS[preset]

        self.runner.start("Setting the window", work, partial(setattr, layer, "contrast_limits"))

    def _describe(self) -> None:
        for side in SIDES:
            layer = self.workspace.roles[side]
            self.about[side].setText("" if layer is None else opening.describe(layer))

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _dropped(event) and not self.runner.busy:
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        if event:
            self.open(_dropped(event))


def _dropped(event: QDropEvent) -> list[Path]:
    data = event.mimeData()
    return [Path(url.toLocalFile()) for url in (data.urls() if data else []) if url.isLocalFile()]
