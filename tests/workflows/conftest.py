import numpy as np
import pydicom
import pytest
from pydicom import uid


@pytest.fixture
def write_series(phantom_2d):
    """Adds to a folder a DICOM series of one slice, the phantom's MR or its mirror image."""

    def write(folder, number, *, flipped=False):
        moving, file = phantom_2d.moving, pydicom.Dataset()
        file.SOPClassUID, file.Modality = uid.MRImageStorage, "MR"
        file.SeriesNumber, file.SeriesInstanceUID = number, f"1.2.3.{number}"
        file.ImagePositionPatient = [*moving.affine[:2, 2].round(3), 0]
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [*moving.grid.spacing_mm.round(3)]
        file.set_pixel_data((moving.array[:, :: -1 if flipped else 1] + number).astype(np.uint16), "MONOCHROME2", 16)
        folder.mkdir(parents=True, exist_ok=True)
        file.save_as(folder / f"{number}.dcm", enforce_file_format=True)

    return write
