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


def write_scan(image: mmreg.Image, folder: Path) -> Path:
    """An axial volume as a series of pydicom's example CT."""
    file, (dz, dy, dx) = pydicom.dcmread(pydicom.examples.get_path("ct")), image.grid.spacing_mm.round(5).tolist()
    file.SeriesInstanceUID, file.FrameOfReferenceUID = pydicom.uid.generate_uid(), pydicom.uid.generate_uid()
    file.PixelSpacing, file.SliceThickness, file.RescaleIntercept = [dy, dx], dz, 0
    folder.mkdir()
    for number, plane in enumerate(image.array):
        file.set_pixel_data(plane.astype(np.int16), "MONOCHROME2", 16)
        file.ImagePositionPatient = image.grid.to_world([number, 0, 0]).round(5).tolist()
        file.save_as(folder / f"{number}.dcm")
    return folder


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
