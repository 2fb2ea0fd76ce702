"""Reviewing a batch's cases one after another, with results.csv, the index and the reports following."""

from pathlib import Path

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Transform
from napari_mmreg.workflows.cohorts.outcomes import Outcome, most_doubtful_first
from napari_mmreg.workflows.cohorts.summary import MARKS, RESULTS, read_outcomes, write_summary
from napari_mmreg.workflows.runs.destinations import is_marked
from napari_mmreg.workflows.runs.facts import Assessment, Decision
from napari_mmreg.workflows.runs.record import save_review
from napari_mmreg.workflows.runs.report_review import update_review


def is_batch(folder: StrPath) -> bool:
    return is_marked(Path(folder, RESULTS), MARKS[RESULTS])


class Cohort:
    """The finished cases of a batch's folder, as they are now. Reviewing one does not change their order."""

    def __init__(self, folder: StrPath) -> None:
        if not is_batch(folder):
            raise InputError(f"{folder} holds no {RESULTS}; choose a folder that `mmreg batch` wrote")
        self.folder = Path(folder).absolute()
        outcomes = most_doubtful_first(read_outcomes(self.folder))
        self.cases = [outcome for outcome in outcomes if outcome.status == "ok"]
        """The most doubtful first. `load_run` opens a case's `folder`."""
        self.failed = [outcome for outcome in outcomes if outcome.error]

    def index(self, case_folder: StrPath | None) -> int | None:
        folder = case_folder and Path(case_folder).resolve()
        return next((index for index, case in enumerate(self.cases) if case.folder.resolve() == folder), None)

    def after(self, case_folder: StrPath | None = None) -> Outcome | None:
        """The next other case that has no verdict, coming round to the first again; None once all have one."""
        at = self.index(case_folder)
        others = self.cases if at is None else self.cases[at + 1 :] + self.cases[:at]
        return next((case for case in others if not case.verdict), None)


def record_review(
    folder: StrPath,
    verdict: Decision | None,
    note: str,
    assessment: Assessment | None = None,
    *,
    of: Transform | None = None,
) -> None:
    """Store a review in a saved run, in its report and, if it is a case of a batch, in results.csv and the index.

    With `of`, it is refused if the folder no longer holds that transform. It reads no image.
    """
    folder = Path(folder).resolve()
    update_review(folder, save_review(folder, verdict, note, assessment, of=of))
    if is_batch(folder.parent):
        write_summary(None, folder.parent)
