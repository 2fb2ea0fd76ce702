"""Trained similarities, and their file: a ZIP archive of JSON and plain arrays, so opening it runs no code."""

import json
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from tokenize import TokenError
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.geometry import Image
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Measure, Side, Similarity
from napari_mmreg.similarity.models.modalities import SIGNATURE_LENGTH, sidedness, signature

SUFFIX = ".mmreg"
FORMAT_VERSION = 3
MAX_BYTES = 256 << 20
SIDES: tuple[Side, Side] = ("fixed", "moving")

_HEADER = "model.json"
_CLASSES = {
    "embedding": "learned:EmbeddingModel",
    "regression": "regression:RegressionModel",
    "hashing": "learned:HashingModel",
    "lmca": "learned:MaxMarginModel",
    "bmm": "learned:MaxMarginModel",
    "distance": "learned:DistanceModel",
    "organs": "organs:OrganModel",
    "histogram": "histogram:HistogramModel",
    "segmentation": "segmentation:SegmentationModel",
}


class ModelInfo(BaseModel):
    """A model's header."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str
    ndim: int = Field(ge=2, le=3)
    spacing_mm: float = Field(ge=1e-6, le=1e6)
    """Of the grid that the features are computed on."""
    smoothness: float = Field(default=1.0, ge=1e-3, le=1e3)
    """Multiplies the user's smoothness."""
    modalities: tuple[str | None, str | None] = (None, None)
    """The DICOM codes of the fixed and the moving side, where the training files gave them."""
    parameters: dict[str, Any] = {}
    """What the method needs beside its arrays."""
    scores: dict[str, float] = {}
    """Validation figures, by a name fit to show."""
    validated_on: str = ""
    """What the scores were measured on, in words."""
    unmatched: tuple[PositiveInt, ...] = ()
    """The numbers, from 1, of the training pairs whose scans did not belong together."""
    left_out: bool = False
    """Whether training did without those pairs. It cannot if too few others remain."""
    labels_seen: tuple[str, ...] = ()
    """The digests of the label maps that it was trained on, which are no independent check of it."""
    insists: bool = False
    """Whether the model is used even where it would step aside for `auto`."""


@dataclass(eq=False)
class Model(Similarity):
    """A similarity that was trained for two modalities. `arrays["sides"]` holds `side_statistics`."""

    info: ModelInfo
    arrays: dict[str, np.ndarray]
    name: str = "model"
    swapped: bool | None = None
    """Whether the fixed scan is in the modality that was moving in training. None decides it for each pair."""

    def __post_init__(self) -> None:
        self.spacing_mm, self.smoothness = self.info.spacing_mm, self.info.smoothness

    def __repr__(self) -> str:
        return f"<{self.info.ndim}D {self.info.method} model {self.name!r}>"

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError or KeyError unless the parameters and arrays fit together. Kernels check no index."""

    @abstractmethod
    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        """`measures`, once it is known which scan is which. See `trained_side`."""

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        self.check_dimensions(fixed)
        return self.sided_measures(fixed, moving, self.is_swapped(fixed, moving))

    def check_dimensions(self, volume: Volume) -> None:
        if volume.grid.ndim != self.info.ndim:
            raise InputError(
                f"{self.name} was trained on {self.info.ndim}D images, but {volume.name} is {volume.grid.ndim}D; "
                "train a model on images like it"
            )

    def is_swapped(self, fixed: Volume, moving: Volume) -> bool:
        """The user's choice, else what the files' modalities say, else which scan is in colour, else statistics."""
        if self.swapped is not None:
            return self.swapped
        given, trained = (fixed.modality, moving.modality), self.info.modalities
        if None not in given and given[0] != given[1] and set(given) == set(trained):
            return given != trained
        if (lacking := self.lacks_colour(fixed, moving)) != self.lacks_colour(moving, fixed):
            return lacking
        return sidedness(self.arrays["sides"], signature(fixed), signature(moving)) < 0

    def lacks_colour(self, fixed: Volume, moving: Volume) -> bool:
        """Whether a scan is grey where the model learned from colour. The scans are in the order of training."""
        return False

    def recognises(self, fixed: Image, moving: Image) -> bool:
        """Whether it has evidence of its own that it knows these scans, which outweighs that of their intensities."""
        return False

    def insisting(self, insists: bool = True) -> Self:
        """The same model, which is used even where `auto` seems safer."""
        return self.with_info(insists=insists)

    def with_sides(self, *, swapped: bool | None) -> Self:
        """The same model, told whether fixed and moving are the other way round than in training."""
        return replace(self, swapped=swapped)

    def with_info(self, **changes: Any) -> Self:
        return replace(self, info=self.info.model_copy(update=changes))

    def save(self, path: StrPath) -> None:
        """Write the model. It holds no scan and no file name."""
        header = {"format": "mmreg-model", "version": FORMAT_VERSION, **self.info.model_dump(mode="json")}
        with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=2))
            for key, array in self.arrays.items():
                with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)


def trained_side(side: Side, swapped: bool) -> Side:
    """The side of the training pairs that a registration's `side` corresponds to."""
    return SIDES[SIDES.index(side) ^ swapped]


def require_shape(arrays: dict[str, np.ndarray], key: str, *shape: int | None) -> tuple[int, ...]:
    """The shape of `arrays[key]`, or a ValueError if it is not `shape`. None stands for any length but 0."""
    found = arrays[key].shape
    if len(found) != len(shape) or not all(n and wanted in (None, n) for n, wanted in zip(found, shape, strict=True)):
        raise ValueError(f"{key} has shape {found}")
    return found


def load_model(path: StrPath) -> Model:
    """Read a model that `Model.save` or `mmreg train` wrote."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
                raise InputError(
                    f"{path} unpacks to {size >> 20} MB, and a model may take {MAX_BYTES >> 20} MB at most"
                )
            info = _read_header(path, json.loads(archive.read(_HEADER)))
            arrays = {name[:-4]: _read_array(archive, name) for name in archive.namelist() if name.endswith(".npy")}
        model = resolve_name(f"{__package__}.{_CLASSES[info.method]}")(info, arrays, Path(path).stem)
        require_shape(arrays, "sides", 2, 2, SIGNATURE_LENGTH)
        model.check()
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}); choose a {SUFFIX} model file") from None
    except ValidationError as error:
        raise _damaged(path, "{loc}: {msg}".format_map(error.errors()[0])) from None
    except KeyError as error:
        raise _damaged(path, f"a part is missing: {error.args[0]}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        TypeError,
        OSError,
        EOFError,
        TokenError,  # from an array's header, which is parsed before its checksum is known
        MemoryError,
        RuntimeError,
    ) as error:
        raise _damaged(path, str(error)) from None
    return model


def _damaged(path: StrPath, cause: str) -> InputError:
    return InputError(f"{path} is damaged or is not a model ({' '.join(cause.split())[:120]}); copy or train it again")


def _read_header(path: StrPath, header: Any) -> ModelInfo:
    if not isinstance(header, dict) or header.pop("format") != "mmreg-model":
        raise ValueError("its header is of another format")
    if (version := header.pop("version")) > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, and this version reads up to {FORMAT_VERSION}; upgrade napari-mmreg"
        )
    if header["method"] not in _CLASSES:
        raise InputError(f"{path} uses the method {header['method']!r}, which this version lacks; upgrade napari-mmreg")
    return ModelInfo(**header)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        file.read()  # the checksum is compared at the end of the entry
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds something other than finite numbers")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
