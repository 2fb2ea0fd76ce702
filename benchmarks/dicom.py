"""Time `read_image` against SimpleITK on a 300-slice series: python benchmarks/dicom.py [ONE_SLICE.dcm...]"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pydicom.examples
import SimpleITK as sitk

import napari_mmreg as mmreg


def write_series(template: str | None, folder: str) -> None:
    """Copies of one slice: by default, pydicom's example CT, tiled to 512×512."""
    file = pydicom.dcmread(template or pydicom.examples.get_path("ct"))
    if template is None:
        file.set_pixel_data(np.tile(file.pixel_array, (4, 4)), "MONOCHROME2", 16)
    start = np.array(file.ImagePositionPatient, float)
    normal = np.cross(*np.array(file.ImageOrientationPatient, float).reshape(2, 3))
    for number in range(300):
        file.ImagePositionPatient = (start + number * normal).round(5).tolist()
        file.InstanceNumber, file.SOPInstanceUID = number, pydicom.uid.generate_uid()
        file.save_as(Path(folder, f"{number}.dcm"))


def compare(template: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_series(template, folder)
        theirs, ours = (
            min(timeit.repeat(read, number=1, repeat=5))
            for read in (
                lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)),
                lambda: mmreg.read_image(folder),
            )
        )
    return f"SimpleITK {theirs:.2f} s, mmreg {ours:.2f} s, ratio {ours / theirs:.2f}"


if __name__ == "__main__":
    for template in sys.argv[1:] or [None]:
        print(f"{template or 'example CT'}: {compare(template)}")
