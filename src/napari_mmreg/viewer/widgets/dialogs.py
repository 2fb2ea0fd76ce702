"""Asking the user for files. Each function returns None, or nothing, if they cancel."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

Kinds = Mapping[str, Sequence[str]]
"""The suffixes of each kind of file, by its name."""


def _filters(kinds: Kinds) -> list[str]:
    return [f"{name} ({' '.join('*' + suffix for suffix in suffixes)})" for name, suffixes in kinds.items()]


def ask_files(parent: QWidget, title: str, kinds: Kinds) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, "", ";;".join([*_filters(kinds), "All files (*)"]))
    return [Path(name) for name in names]


def ask_file(parent: QWidget, title: str, kinds: Kinds) -> Path | None:
    name, _ = QFileDialog.getOpenFileName(parent, title, "", ";;".join([*_filters(kinds), "All files (*)"]))
    return Path(name) if name else None


def ask_folder(parent: QWidget, title: str) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title)
    return Path(name) if name else None


def ask_save(parent: QWidget, title: str, stem: str, kinds: Kinds) -> Path | None:
    """A path that ends in one of the suffixes, and that is free or that the user agreed to replace."""
    # The dialog's own question would miss a file whose suffix is added here.
    filters, unasked = _filters(kinds), QFileDialog.Option.DontConfirmOverwrite
    name, chosen = QFileDialog.getSaveFileName(parent, title, stem, ";;".join(filters), options=unasked)
    if not name:
        return None
    groups = list(kinds.values())
    if not name.lower().endswith(tuple(suffix for group in groups for suffix in group)):
        name += groups[filters.index(chosen) if chosen in filters else 0][0]
    return Path(name) if may_replace(parent, Path(name)) else None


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
