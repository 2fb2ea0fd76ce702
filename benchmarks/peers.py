"""napari-mmreg and its peers, called alike. Each returns an ITK transform and its seconds.

The clock covers the registration and excludes imports. For mmreg it includes to_sitk(); for greedy,
NiftyReg and ANTs it includes the files that their calls read or write.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from tasks import Case

THREADS = os.cpu_count() or 1
Outcome = tuple[sitk.Transform, float]


def timed(call: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*args, **kwargs), time.perf_counter() - start


def save(case: Case, work: Path, suffix: str = ".nii") -> list[str]:
    paths = [str(work / f"{role}{suffix}") for role in ("fixed", "moving")]
    sitk.WriteImage(case.fixed, paths[0])
    sitk.WriteImage(case.moving, paths[1])
    return paths


def run(*command: object, limit_s: float = 600) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, timeout=limit_s).stdout


def field(vectors: np.ndarray, like: sitk.Image) -> sitk.Transform:
    image = sitk.GetImageFromArray(vectors.astype(np.float64), isVector=True)
    image.CopyInformation(like)
    return sitk.DisplacementFieldTransform(image)


def ras_matrix(path: Path, n: int) -> sitk.Transform:
    matrix = np.loadtxt(path)
    matrix = matrix[np.ix_(*[[*range(n), -1]] * 2)]  # NiftyReg writes 4 x 4 in 2D too
    flip = np.diag([-1.0, -1.0] + [1.0] * (n - 1))
    matrix = flip @ matrix @ flip
    return sitk.AffineTransform(matrix[:n, :n].ravel().tolist(), matrix[:n, n].tolist())


def unregistered(case: Case, work: Path) -> Outcome:
    return sitk.Transform(case.fixed.GetDimension(), sitk.sitkIdentity), 0.0


def mmreg(case: Case, work: Path, model: Path | None = None, hands_off: bool = False, **options: Any) -> Outcome:
    import napari_mmreg

    fixed, moving = map(napari_mmreg.read_image, case.files or save(case, work))
    if model:
        options["similarity"] = napari_mmreg.load_model(model)
    if not (hands_off or case.hands_off):
        options.setdefault("stages", case.stages)
    return timed(lambda: napari_mmreg.register(fixed, moving, **options).transform.to_sitk())


def ants(case: Case, work: Path) -> Outcome:
    import ants

    fixed, moving = map(ants.image_read, save(case, work))
    common = {"outprefix": str(work / "ants"), "random_seed": 1}
    if case.hands_off and "deformable" not in case.stages:
        start = {"initial_transform": "identity"} if case.stages == ("rigid",) else {}
        out, seconds = timed(ants.registration, fixed, moving, case.stages[0].title(), **start, **common)
        return sitk.ReadTransform(out["fwdtransforms"][0]), seconds
    if case.stages == ("rigid",):
        start, search = timed(
            ants.affine_initializer, fixed, moving, search_factor=60, radian_fraction=1.0, txfn=str(work / "start.mat")
        )
        out, seconds = timed(ants.registration, fixed, moving, "Rigid", initial_transform=start, **common)
        return sitk.ReadTransform(out["fwdtransforms"][0]), search + seconds
    kind = (
        {"type_of_transform": "SyN"}
        if "affine" in case.stages
        else {"type_of_transform": "SyNOnly", "initial_transform": "identity"}
    )
    out, seconds = timed(ants.registration, fixed, moving, **kind, **common)
    parts = [
        sitk.ReadTransform(p)
        if p.endswith(".mat")
        else sitk.DisplacementFieldTransform(sitk.ReadImage(p, sitk.sitkVectorFloat64))
        for p in reversed(out["fwdtransforms"])
    ]
    return sitk.CompositeTransform(parts), seconds


def elastix(case: Case, work: Path) -> Outcome:
    import itk

    fixed, moving = (itk.imread(p, itk.F) for p in save(case, work))
    maps = itk.ParameterObject.New()
    for stage in case.stages:
        settings = maps.GetDefaultParameterMap("bspline" if stage == "deformable" else stage)
        settings["WriteResultImage"] = ["false"]
        if stage != "deformable" and not (case.hands_off and stage == "rigid"):
            settings["AutomaticTransformInitialization"] = ["true"]
        maps.AddParameterMap(settings)
    job = itk.ElastixRegistrationMethod.New(fixed, moving, parameter_object=maps, log_to_console=False)
    _, seconds = timed(job.Update)
    vectors = itk.transformix_deformation_field(moving, job.GetTransformParameterObject(), output_directory=str(work))
    return field(itk.array_from_image(vectors), case.fixed), seconds


def greedy(case: Case, work: Path, metric: str) -> Outcome:
    """Each stage runs in a child with a time limit, because greedy can hang, above all on NCC in single precision."""
    n = case.fixed.GetDimension()
    fixed, moving = save(case, work)

    def execute(engine: str, metric: str, words: str) -> float:
        child = (
            f"import picsl_greedy, sys, time; t = time.perf_counter(); picsl_greedy.{engine}{n}D()"
            ".execute(sys.argv[1]); print('seconds', time.perf_counter() - t)"
        )
        radius = " " + "x".join("2" * n) if metric == "WNCC" else ""
        command = f"-V 0 -threads {THREADS} -i {fixed} {moving} -m {metric}{radius} -n 100x50x10 {words}"
        return float(re.findall(r"seconds ([\d.]+)", run(sys.executable, "-c", child, command, limit_s=150))[0])

    matrix, warp, parts, seconds = work / "linear.mat", work / "warp.nii", [], 0.0
    if "rigid" in case.stages:
        start = "-ia-identity" if case.hands_off else "-ia-image-centers -search 1000 any 30"
        seconds += execute("Greedy", metric, f"-a -dof 6 {start} -o {matrix}")
    if "affine" in case.stages:  # in 3D always by NCC: its affine NMI diverges on the abdomen
        linear = metric if case.hands_off and n == 2 else "WNCC"
        seconds += execute("Greedy", linear, f"-a -dof 12 -ia-identity -o {matrix}")
    if case.stages != ("deformable",):
        parts.append(ras_matrix(matrix, n))
    if "deformable" in case.stages:
        seconds += execute(
            "GreedyFloat" if metric == "NMI" else "Greedy", metric, f"-it {matrix} " * len(parts) + f"-o {warp} -wp 0"
        )
        parts.append(sitk.DisplacementFieldTransform(sitk.ReadImage(warp, sitk.sitkVectorFloat64)))
    return sitk.CompositeTransform(parts), seconds


def niftyreg(case: Case, work: Path, grid_mm: float = -5) -> Outcome:
    fixed, moving = save(case, work)
    common = ["-ref", fixed, "-flo", moving, "-res", work / "out.nii", "-omp", THREADS, "-voff"]
    matrix, grid, start, seconds = work / "linear.txt", work / "grid.nii", [], 0.0
    if case.stages != ("deformable",):
        seconds += timed(run, "reg_aladin", *common, "-aff", matrix, *["-rigOnly"] * (case.stages == ("rigid",)))[1]
        start = ["-aff", matrix]
    if "deformable" not in case.stages:
        return ras_matrix(matrix, case.fixed.GetDimension()), seconds
    seconds += timed(run, "reg_f3d", *common, *start, "-sx", grid_mm, "-cpp", grid)[1]
    run("reg_transform", "-ref", fixed, "-disp", grid, work / "field.nii")
    import nibabel

    vectors = np.squeeze(nibabel.load(work / "field.nii").get_fdata())
    vectors[..., :2] *= -1
    return field(np.moveaxis(vectors.T, 0, -1), case.fixed), seconds


def convexadam(case: Case, work: Path, **options: Any) -> Outcome:
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    volumes = [torch.from_numpy(sitk.GetArrayFromImage(image)) for image in (case.fixed, case.moving)]
    voxels, seconds = timed(convex_adam_pt, *volumes, dtype=torch.float32, device=torch.device("cpu"), **options)
    return field(voxels[..., ::-1] * case.fixed.GetSpacing(), case.fixed), seconds


def deeds(case: Case, work: Path) -> Outcome:
    """Needs deedsBCV, linearBCV and applyBCVfloat on PATH. The field is read off warped coordinate ramps."""
    fixed, moving = save(case, work, ".nii.gz")
    stem, start, seconds = work / "deeds", [], 0.0
    if "affine" in case.stages:
        seconds += timed(run, "linearBCV", "-F", fixed, "-M", moving, "-O", stem)[1]
        start = ["-A", f"{stem}_matrix.txt"]
    log = run("deedsBCV", "-F", fixed, "-M", moving, "-O", stem, *start)
    seconds += float(re.findall(r"Total time: ([\d.]+)", log)[0])
    shifts = []
    for ramp in np.indices(case.fixed.GetSize()[::-1], np.float32)[::-1]:
        sitk.WriteImage(sitk.GetImageFromArray(ramp), work / "ramp.nii.gz")
        run("applyBCVfloat", "-M", work / "ramp.nii.gz", "-O", stem, "-D", work / "moved.nii.gz", *start)
        shifts.append(sitk.GetArrayFromImage(sitk.ReadImage(work / "moved.nii.gz")) - ramp)
    return field(np.stack(shifts, -1) * case.fixed.GetSpacing(), case.fixed), seconds


METHODS: dict[str, Callable[..., Outcome]] = {
    "unregistered": unregistered,
    "mmreg": mmreg,
    "ants": ants,
    "elastix": elastix,
    "greedy-nmi": partial(greedy, metric="NMI"),
    "greedy-ncc": partial(greedy, metric="WNCC"),
    "niftyreg": niftyreg,  # a negative grid size, its default, counts voxels
    "niftyreg-80mm": partial(niftyreg, grid_mm=80),
    "convexadam": convexadam,
    # The settings of its winning Learn2Reg MR-CT entry, with the search cut from 8 to 6 cells for 3 mm voxels.
    "convexadam-wide": partial(convexadam, grid_sp=4, disp_hw=6, grid_sp_adam=3, lambda_weight=0.6, selected_niter=40),
    "deeds": deeds,
}
