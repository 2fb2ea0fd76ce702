"""The Load widget's list of what a folder holds that was not opened."""

from collections.abc import Sequence

from qtpy.QtWidgets import QPlainTextEdit


class Unopened(QPlainTextEdit):
    """It stays while series are chosen, which a message would not, and takes no room while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.setReadOnly(True)
        self.setToolTip("Files that were passed over, and why.")
        self.setFixedHeight(5 * self.fontMetrics().lineSpacing())
        self.hide()

    def clear(self) -> None:
        super().clear()
        self.hide()

    def add(self, lines: Sequence[str]) -> None:
        if lines:
            self.setPlainText("\n".join([self.toPlainText() or "Not opened:", *lines]))
            self.show()
