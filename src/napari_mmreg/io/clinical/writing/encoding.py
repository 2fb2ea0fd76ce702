"""Building data sets, and their bytes in implicit VR little endian (PS3.5, 7.1.3 and 7.5).

pydicom spends tens of microseconds on each value. So what repeats over thousands of contours or frames is encoded
once, and joined as bytes. Implicit VR is also the syntax in which a contour may be longer than 64 kB.
"""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import DataElement, Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

_ITEM = 0xFFFEE000


def dataset(**values: Any) -> Dataset:
    made = Dataset()
    for keyword, value in values.items():
        setattr(made, keyword, value)
    return made


def code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def decimals(values: Any) -> list[str]:
    """Numbers as decimal strings, which have at most 16 characters."""
    return [f"{value + 0.0:.10g}" for value in np.ravel(values).round(30)]


def long_string(text: str) -> str:
    """A user's text as one value of at most 64 bytes."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text.replace("\\", "/"))
    return plain.strip().encode()[:64].decode(errors="ignore")


def encoded(**values: Any) -> bytes:
    """Attributes that hold no text but ASCII."""
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = buffer.is_little_endian = True
    write_dataset(buffer, dataset(**values))
    return buffer.getvalue()


def element(keyword: str, value: bytes) -> bytes:
    return _tagged(keyword_dict[keyword], value + b" " * (len(value) % 2))


def sequence(items: Iterable[bytes]) -> bytes:
    """The value of a sequence, from each item's elements in the order of their tags."""
    return b"".join(_tagged(_ITEM, item) for item in items)


def put(holder: Dataset, keyword: str, value: bytes) -> None:
    """Set an attribute to a value that is encoded already. No VR is written, so the one given here is of no account."""
    holder.add(DataElement(keyword, "OB", value))


def _tagged(tag: int, value: bytes) -> bytes:
    return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, len(value)) + value


def save(file: Dataset, path: Path) -> None:
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    file.save_as(path, enforce_file_format=True)
