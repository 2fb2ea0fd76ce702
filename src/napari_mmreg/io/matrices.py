"""The matrices of FreeSurfer and FSL, through nitransforms, and bare RAS matrices."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, LinearTransform
from napari_mmreg.io.nifti import FLIP

SUFFIXES = (".lta", ".fsl", ".ras")


def is_matrix(path: Path) -> bool:
    """Whether its name says so, or it holds nothing but the 16 numbers."""
    with path.open("rb") as file:
        bare = re.fullmatch(rb"\s*(?:[-+.\deE]+\s+){16}", file.read(4096) + b"\n")
    return path.suffix.lower() in SUFFIXES or bool(bare)


def read_matrix(path: Path, between: tuple[Image, Image] | None) -> LinearTransform:
    text, suffix = path.read_text(encoding="utf-8-sig", errors="replace"), path.suffix.lower()
    if suffix == ".lta":
        in_ras = _freesurfer(path, text)
    elif suffix == ".ras":
        in_ras = np.array(text.split(), float).reshape(4, 4)
    elif suffix == ".fsl" or _is_fsls(text, suffix):
        in_ras = _fsl(path, text, between)
    else:
        raise InputError(
            f"{path} is a bare matrix, which tools mean differently; end its name with .fsl if it is a matrix of FSL, "
            "or with .ras if it is greedy's or NiftyReg's"
        )
    if not (np.isfinite(in_ras).all() and np.allclose(in_ras[3], [0, 0, 0, 1], atol=1e-4) and np.linalg.det(in_ras)):
        raise InputError(f"{path} is no affine matrix: its last row must be 0 0 0 1, and it must have an inverse")
    matrix = FLIP @ in_ras @ FLIP
    return LinearTransform.affine(matrix[:3, :3], matrix[:3, 3])


def _is_fsls(text: str, suffix: str) -> bool:
    """FLIRT puts two spaces after each number. greedy, which also writes .mat, puts one."""
    first = text.lstrip("\r\n").splitlines()[0]
    return bool(re.fullmatch(r"(\S+  ){4}", first) or (suffix == ".mat" and not re.fullmatch(r"(\S+ ){4}", first)))


def _freesurfer(path: Path, text: str) -> np.ndarray:
    from nitransforms.io.lta import FSLinearTransformArray

    stored = FSLinearTransformArray.from_string(text)
    if stored["nxforms"] != 1 or stored["type"] not in (0, 1):
        raise InputError(f"{path} is not one matrix between voxels or RAS points; convert it with lta_convert")
    return stored.to_ras()[0]


def _fsl(path: Path, text: str, between: tuple[Image, Image] | None) -> np.ndarray:
    """FSL's coordinates are voxel indices times the spacing, so they follow the order in which each file is stored."""
    from nitransforms.io.fsl import FSLLinearTransform

    if between is None:
        raise InputError(
            f"{path} is a matrix of FSL, which means nothing without both of its images; "
            "give the fixed and the moving NIfTI that FLIRT was given"
        )
    if any(image.ndim != 3 or image.frame for image in between):
        raise InputError(f"{path} is a matrix of FSL, which fits only the NIfTI volumes given to FLIRT; use those")
    reference, floating = (
        SimpleNamespace(shape=image.grid.shape[::-1], affine=FLIP @ image.affine[:, [2, 1, 0, 3]]) for image in between
    )
    return FSLLinearTransform.from_string(text).to_ras(moving=floating, reference=reference)
