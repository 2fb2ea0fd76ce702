"""Asking the user for files. Each function returns None, or nothing, if they cancel."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from qtpy.QtCore import QDir, Qt
from qtpy.QtWidgets import QDialog, QFileDialog, QMessageBox, QWidget

from napari_mmreg.errors import InputError

Kinds = Mapping[str, Sequence[str]]
"""The suffixes of each kind of file, by its name."""
_folders: dict[str, Path] = {}
"""Where the user last went to "open", and to "save"."""


def _filters(kinds: Kinds) -> list[str]:
    return [f"{name} ({' '.join('*' + suffix for suffix in suffixes)})" for name, suffixes in kinds.items()]


def _start(purpose: str) -> Path:
    return _folders.get(purpose) or _folders.get("open") or Path()


def _chosen(purpose: str, name: str) -> Path | None:
    """Also notes where the next dialog starts."""
    if not name:
        return None
    _folders[purpose] = Path(name).absolute().parent
    return Path(name)


def ask_files(parent: QWidget, title: str, kinds: Kinds) -> list[Path]:
    filters = ";;".join([*_filters(kinds), "All files (*)"])
    names, _ = QFileDialog.getOpenFileNames(parent, title, str(_start("open")), filters)
    return [path for name in names if (path := _chosen("open", name))]


def ask_file(parent: QWidget, title: str, kinds: Kinds) -> Path | None:
    filters = ";;".join([*_filters(kinds), "All files (*)"])
    return _chosen("open", QFileDialog.getOpenFileName(parent, title, str(_start("open")), filters)[0])


def ask_folder(parent: QWidget, title: str) -> Path | None:
    return _chosen("open", QFileDialog.getExistingDirectory(parent, title, str(_start("open"))))


class FolderDialog(QFileDialog):
    """Takes a folder or the name of a new one, which Qt's dialog for folders refuses."""

    def __init__(self, parent: QWidget, title: str, proposed: Path) -> None:
        super().__init__(parent, title, str(proposed.parent))
        self.setOptions(QFileDialog.Option.DontUseNativeDialog)
        self.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        self.setFilter(QDir.Filter.AllDirs | QDir.Filter.Drives | QDir.Filter.NoDotAndDotDot)
        self.setLabelText(QFileDialog.DialogLabel.FileName, "Folder, or a new name:")
        self.setLabelText(QFileDialog.DialogLabel.Accept, "Choose")
        self.selectFile(proposed.name)

    def accept(self) -> None:
        QDialog.accept(self)

    def ask(self) -> str:
        name = self.selectedFiles()[0] if self.exec() else ""
        self.deleteLater()
        return name


def ask_save_folder(parent: QWidget, title: str, name: str) -> Path | None:
    """A folder to write into, which may have yet to be made."""
    return _chosen("save", FolderDialog(parent, title, _start("save") / name).ask())


def ask_save(parent: QWidget, title: str, stem: str, kinds: Kinds) -> Path | None:
    """A path that ends in one of the suffixes, and that is free or that the user agreed to replace."""
    # The dialog's own question would miss a file whose suffix is added here.
    filters, unasked = _filters(kinds), QFileDialog.Option.DontConfirmOverwrite
    proposed = str(_start("save") / stem)
    name, chosen = QFileDialog.getSaveFileName(parent, title, proposed, ";;".join(filters), options=unasked)
    if (path := _chosen("save", name)) is None:
        return None
    groups = list(kinds.values())
    suffixes = tuple(suffix for group in groups for suffix in group)
    if not name.lower().endswith(suffixes):
        if path.name != stem and re.fullmatch(r"\.[a-z]{2,5}", path.suffix.lower()):
            raise InputError(f"This cannot be saved as {path.suffix}; end its name with {', '.join(suffixes)}")
        path = Path(name + groups[filters.index(chosen) if chosen in filters else 0][0])
    return path if may_replace(parent, path) else None


def may_replace(parent: QWidget, *paths: Path) -> bool:
    """Whether all the paths are free, or the user agrees to replace what is there."""
    taken = ", ".join(path.name for path in paths if path.exists())
    return not taken or confirm(parent, "Replace?", f"{paths[0].parent} already holds {taken}. Replace it?")


def confirm(parent: QWidget, title: str, question: str) -> bool:
    yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
    box = QMessageBox(QMessageBox.Icon.Question, title, question, yes | no, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(no)
    return box.exec() == yes
