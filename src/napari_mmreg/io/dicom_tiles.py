"""DICOM files whose one picture holds the slices of a volume side by side. Private fields say how."""

import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pydicom
from pydicom.values import convert_SQ

if TYPE_CHECKING:
    from napari_mmreg.io.dicom_frames import Frame

_UIH_COUNT, _UIH_SLICES = 0x00651050, 0x00651051


def siemens_mosaic(file: pydicom.Dataset, whole: "Frame", limit: int) -> list["Frame"]:
    """It is placed as one large slice, centred on its first."""
    with warnings.catch_warnings(action="ignore"):  # that nibabel's own DICOM reader is experimental
        from nibabel.nicom import csareader

    header = csareader.get_csa_header(file) or {"tags": {}}
    count, direction = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    if not count or count > min(limit, math.prod(whole.shape)) or direction is None:
        return [replace(whole, fault="it is a Siemens mosaic whose private header was removed or damaged")]
    pixels = replace(whole.pixels, tiles=(math.ceil(math.sqrt(count)),) * 2)
    position = whole.position + np.subtract(whole.shape, pixels.shape) / 2 @ whole.steps
    step_mm = float(file.get("SpacingBetweenSlices") or file.SliceThickness) * np.sign(direction @ whole.normal)
    return replace(whole, pixels=pixels, position=position).repeated(np.arange(count) * step_mm)


def united_imaging_grid(file: pydicom.Dataset, whole: "Frame") -> list["Frame"]:
    """It has no empty last row, and lists each slice's position (dcm2niix, UIH/README.md)."""
    count = round(float(file[_UIH_COUNT].value)) if _UIH_COUNT in file else None
    if count == 1:
        return [whole]
    slices = file[_UIH_SLICES].value if _UIH_SLICES in file else []
    if isinstance(slices, bytes):  # in implicit VR, nothing says that it is a sequence
        slices = convert_SQ(slices, True, True)
    positions = [item.ImagePositionPatient for item in slices if item.get("ImagePositionPatient")]
    if len(positions) != count or not count:
        return [replace(whole, fault="it is United Imaging's grid of slices, and does not say where they lie")]
    columns = math.ceil(math.sqrt(count))
    pixels = replace(whole.pixels, tiles=(math.ceil(count / columns), columns))
    return [
        replace(whole, pixels=pixels, index=n, position=np.fromiter(at, float, 3)) for n, at in enumerate(positions)
    ]
