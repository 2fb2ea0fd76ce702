"""Sending results back as DICOM. Unlike all else that we write, these files name the patient and the study."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Image, resample
from napari_mmreg.io import Labels, Source
from napari_mmreg.io.identity import same_place
from napari_mmreg.io.source import Notify
from napari_mmreg.parallel import job
from napari_mmreg.warping import looks_like_labels, warp
from napari_mmreg.workflows.runs.destinations import check_folder
from napari_mmreg.workflows.runs.run import Run

if TYPE_CHECKING:
    from napari_mmreg.io.clinical.writing.originals import Original

IDENTITY = "The files carry the patient's name, id and study, copied from {}. They are marked as for research only."


class DifferentPatients(InputError):
    """The two scans' patient ids differ, and the user has yet to confirm that this is meant."""


def export_dicom(
    run: Run, folder: StrPath, *, different_patients: bool = False, notify: Notify = warnings.warn
) -> list[Path]:
    """Write a run for a planning system or a PACS, into the fixed scan's study, and return the files.

    They are the warped image as a series, the carried labels as an RT structure set and a segmentation, and the
    transform as a registration object. Scans of two patient ids are refused, unless `different_patients` confirms it.
    """
    return DicomExport.of(run).write(Path(folder), different_patients, notify)


@dataclass(frozen=True, eq=False)
class DicomExport:
    """A run whose source files have been checked, so that any question can be asked before the long work."""

    run: Run
    fixed: "Original"
    moving: "Original | None"

    @classmethod
    def of(cls, run: Run) -> "DicomExport":
        from napari_mmreg.io.clinical.writing.folders import reference_scan
        from napari_mmreg.io.clinical.writing.originals import Original

        scan = reference_scan(run.case.sources.get("fixed"), run.case.fixed)
        if not same_place(scan.grid, run.result.fixed_grid):
            raise InputError(f"{scan.name} no longer has the voxels that it was registered with; register it again")
        return cls(run, scan, Original.of(run.case.sources.get("moving"), run.case.moving))

    @property
    def patients_differ(self) -> bool:
        return self.moving is not None and not self.fixed.same_patient(self.moving)

    def write(self, folder: Path, different_patients: bool, notify: Notify) -> list[Path]:
        from napari_mmreg.io.clinical.structure_sets import interpreted_types
        from napari_mmreg.io.clinical.writing import folders
        from napari_mmreg.io.clinical.writing.encoding import save
        from napari_mmreg.io.clinical.writing.registrations import registration
        from napari_mmreg.io.clinical.writing.series import slices

        case, transform, grid = self.run.case, self.run.result.transform, self.fixed.grid
        if self.patients_differ and not different_patients:
            raise DifferentPatients(
                f"{case.fixed.name} and {case.moving.name} have different patient ids, so one patient's scan would be "
                "filed under the other's; if that is meant, confirm it with --different-patients"
            )
        check_folder(folder)
        folders.check_destination(folder, case.sources.values())
        notes = self._cautions()
        with job(), folders.new_files(folder) as scratch:
            save(registration(transform, self.fixed, self.moving), scratch / folders.REGISTRATION)
            if case.moving_labels is not None:
                labels = Labels.of(resample(case.moving_labels, grid, transform, labels=True))
                kinds = interpreted_types(case.files.moving_labels) if case.files.moving_labels else {}
                if not folders.write_structures(labels, self.fixed, scratch, kinds):
                    notes.append(f"No voxel of {labels.name} lands in {case.fixed.name}, so no contours were written.")
                elif lost := sorted({*Labels.of(case.moving_labels).ids()} - {*labels.ids()}):
                    names = ", ".join(labels.names.get(label, f"label {label}") for label in lost)
                    notes.append(f"These structures land on no voxel of {case.fixed.name}, and are empty: {names}.")
            warped = warp(case.moving, transform, grid, labels=looks_like_labels(case.moving), may_miss=True)
            for file in slices(warped, _in_whole_steps(case.moving), transform, self.fixed, self.moving):
                save(file, scratch / f"IMG{file.InstanceNumber:05}.dcm")
            written = [folder / file.name for file in sorted(scratch.iterdir())]
        for note in notes:
            notify(note)
        return written

    def _cautions(self) -> list[str]:
        run, notes = self.run, []
        if run.verdict == "rejected":
            notes.append("This run was rejected in review.")
        if run.result.warnings:
            notes.append(f"This run is not reliable. {' '.join(run.result.warnings)}")
        if self.moving is None:
            notes.append(
                f"{run.case.moving.name} is not DICOM, so it could not be checked to be of the same patient, "
                "and its series is a secondary capture."
            )
        return notes


def _in_whole_steps(image: Image) -> bool:
    """Whether rounding to whole numbers keeps the precision that an image has, as it does Hounsfield units."""
    return image.array.dtype.kind in "iub" or (image.modality == "CT" and np.ptp(image.array) > 1000)


def save_labels_as_dicom(labels: Image, source: Source | None, image: Image, folder: StrPath) -> list[Path]:
    """Write labels as an RT structure set and a segmentation of `image`, which was read from `source`."""
    from napari_mmreg.io.clinical.writing import folders

    folder, scan = Path(folder), folders.reference_scan(source, image)
    check_folder(folder)
    folders.check_destination(folder, [source])
    with job(), folders.new_files(folder) as scratch:
        placed = labels if same_place(labels.grid, scan.grid) else resample(labels, scan.grid, labels=True)
        if not folders.write_structures(Labels.of(placed), scan, scratch, {}):
            raise InputError(f"{labels.name} has no voxel in {image.name}, so there is nothing to save; paint it first")
    return [folder / folders.STRUCTURES, folder / folders.SEGMENTS]
