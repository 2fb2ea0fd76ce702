"""Reporting a job that consists of other jobs."""

from collections.abc import Callable
from dataclasses import replace

from napari_mmreg.parallel import Progress

Report = Callable[[Progress], None]


def within(progress: Report | None, start: float, stop: float) -> Report:
    """A callback that squeezes a step's reports into its part of the whole job."""
    return lambda report: (
        progress(replace(report, fraction=start + (stop - start) * report.fraction)) if progress else None
    )
