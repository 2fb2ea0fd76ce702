"""Decoding the pixels of one DICOM file."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array
from pydicom.uid import UID, MultiFrameGrayscaleWordSecondaryCaptureImageStorage, RLELossless

from napari_mmreg.errors import InputError
from napari_mmreg.files import named_for_itk
from napari_mmreg.io.source import reading

LAYOUT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")


@dataclass(frozen=True)
class Pixels:
    """Where a file keeps its pixels, and in what form."""

    path: Path
    offset: int
    """In bytes; 0 if the whole file is deflated."""
    syntax: UID
    photometric: str
    frames: int
    layout: tuple[int, ...]
    """The values of `LAYOUT`."""
    tiles: tuple[int, int] = (1, 1)
    """The rows and columns of slices in a mosaic."""
    floats: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """Of one slice."""
        return self.layout[0] // self.tiles[0], self.layout[1] // self.tiles[1]

    @property
    def is_grey(self) -> bool:
        return self.photometric.startswith("MONOCHROME")

    def read(self) -> tuple[np.ndarray, bool]:
        """All slices, shaped (slices, rows, columns[, 3]), and whether they are rescaled already."""
        rows, columns, samples, allocated, stored, signed = self.layout
        grey, rescaled = self.is_grey, False
        with reading(self.path):
            if grey and not self.syntax.is_compressed and self.offset and allocated in (8, 16, 32, 64):
                kind = "f" if self.floats else "i" if signed else "u"
                dtype = f"{'<' if self.syntax.is_little_endian else '>'}{kind}{allocated // 8}"
                array = np.fromfile(self.path, dtype, self.frames * rows * columns, offset=self.offset)
                if stored < allocated:  # the unused high bits may hold anything
                    array <<= allocated - stored
                    array >>= allocated - stored
            elif grey and self.syntax.is_compressed and self.syntax != RLELossless:
                rescaled = self.frames == 1 and self.photometric == "MONOCHROME2"
                array = _decode_with_itk(self.path) if rescaled else self._decode_bare()
            elif get_decoder(self.syntax).is_available:
                file = pydicom.dcmread(self.path, force=True)
                file.file_meta.TransferSyntaxUID = self.syntax
                array = apply_color_lut(pixel_array(file), file) if samples == 1 and not grey else pixel_array(file)
            elif self.photometric == "RGB":
                array = _decode_with_itk(self.path)
            else:
                raise InputError(f"{self.path} is {self.photometric} in {self.syntax.name}; export it uncompressed")
            (height, width), colour = self.shape, array.shape[-1:] * (not grey)
            tiled = array.reshape(self.frames * self.tiles[0], height, self.tiles[1], width, *colour)
            return tiled.swapaxes(1, 2).reshape(-1, height, width, *colour), rescaled

    def _decode_bare(self) -> np.ndarray:
        """ITK would scale all frames by one slope, and invert MONOCHROME1. So it gets a file of pixels alone."""
        file, bare = pydicom.dcmread(self.path, force=True), pydicom.Dataset()
        for keyword in (*LAYOUT, "HighBit", "PixelData"):
            bare[keyword] = file[keyword]
        bare.PhotometricInterpretation, bare.NumberOfFrames = "MONOCHROME2", self.frames
        bare.SOPClassUID, bare.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.1"
        bare.file_meta = pydicom.dataset.FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = self.syntax
        with tempfile.TemporaryDirectory() as scratch:
            bare.save_as(Path(scratch, "pixels.dcm"), enforce_file_format=True)
            return _decode_with_itk(Path(scratch, "pixels.dcm"))


def _decode_with_itk(path: Path) -> np.ndarray:
    """ITK has the JPEG codecs that pydicom leaves to other packages."""
    import SimpleITK as sitk

    with named_for_itk(path) as name:
        return sitk.GetArrayFromImage(sitk.ReadImage(str(name), imageIO="GDCMImageIO"))
