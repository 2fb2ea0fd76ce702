"""Labels from DICOM, whichever kind of object holds them."""

from pathlib import Path

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.clinical.objects import SEGMENTATION, STRUCTURE_SET, LabelObject, kind_of, listed, survey
from napari_mmreg.io.clinical.segmentations import read_segmentation
from napari_mmreg.io.clinical.structure_sets import read_structure_set
from napari_mmreg.io.images import find_image
from napari_mmreg.io.labels import Labels
from napari_mmreg.io.source import Notify


def read_clinical_labels(
    path: Path, like: Image | None, notify: Notify, series: int | None = None, volume: int | None = None
) -> Labels | None:
    """The labels of a structure set or a segmentation, or of a folder's only one. None if the path has neither."""
    if path.is_dir() and series is not None:
        path = find_image(path, series, volume).files[0]
    elif path.is_dir() and (found := survey(path).labels):
        path = _only(path, found, like).path
    read = {STRUCTURE_SET: read_structure_set, SEGMENTATION: read_segmentation}.get(kind_of(path) or "")
    return read(path, like, notify) if read else None


def _only(folder: Path, found: list[LabelObject], like: Image | None) -> LabelObject:
    fitting = [one for one in found if like and like.frame in one.frames] or found
    if len(fitting) > 1:
        choices = "; ".join(listed({one.path: one.kind for one in fitting}, folder, most=8))
        raise InputError(f"{folder} holds {len(fitting)} sets of labels; name the file of one ({choices})")
    return fitting[0]
