"""Time every feature, with its peak memory, through the API, the command and the viewer, and beside the peers.

    python benchmarks/speed.py [--sizes 2d 1 5 50 | --table PAIRS.csv] [--groups stages warping ...]

Each group runs in a process of its own, whose whole resident memory is reported. The viewer needs a display
(`xvfb-run -a` will do). Use a quiet machine, and run twice after installing: the first run compiles.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from strokes import strokes_on
from timing import HEADER, measure, show, watched_memory

import napari_mmreg as mmreg
from napari_mmreg import Run, overlays
from napari_mmreg.io import write_table
from napari_mmreg.registration.settings import SITUATIONS, STAGES
from napari_mmreg.similarity import NAMES, named
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.workflows.demo import phantom_case
from napari_mmreg.workflows.runs.cases import CaseFiles, read_cases
from napari_mmreg.workflows.runs.record import WARPED, is_run
from napari_mmreg.workflows.runs.run import run_case
from napari_mmreg.workflows.training.methods import METHODS

PEERS = {  # the module or program that each needs
    "greedy-nmi": "picsl_greedy",
    "ants": "ants",
    "elastix": "itk",
    "niftyreg": "reg_f3d",
    "convexadam": "convexAdam",
    "deeds": "deedsBCV",
}


def error_of(run: Run, map_points: Callable[[np.ndarray], np.ndarray]) -> str:
    if run.case.fixed_points is None:
        return ""
    errors = np.linalg.norm(map_points(run.case.fixed_points) - run.case.moving_points, axis=1)
    return f"error {errors.mean():.2f} mm"


def time_registration(name: str, run: Run, **options: object) -> None:
    measure(name, partial(run.case.register, **options), lambda result: error_of(run, result.transform.map_points))


def tables(run: Run, folder: Path, work: Path) -> dict[str, Path]:
    """What each training method learns from: the registered pair or, if there are any, its labels."""
    files, pairs, labelled = run.case.files, work / "pairs.csv", work / "labelled.csv"
    write_table([{"fixed": files.fixed, "moving": folder / WARPED}], ["fixed", "moving"], pairs)
    found = {method: pairs for method in METHODS if method != "segmentation"}
    if files.fixed_labels and files.moving_labels:
        sides = [(files.fixed, files.fixed_labels, "fixed"), (files.moving, files.moving_labels, "moving")]
        columns = ["image", "labels", "side"]
        write_table([dict(zip(columns, side, strict=True)) for side in sides], columns, labelled)
        found["segmentation"] = labelled
    return found


def files(run: Run, folder: Path, work: Path) -> None:
    for suffix in (".nii", ".nii.gz", ".nrrd", ".mha"):
        measure(f"write {suffix}", partial(mmreg.write_image, run.case.fixed, work / f"image{suffix}"))
        measure(f"read {suffix}", partial(mmreg.read_image, work / f"image{suffix}"))
    measure("save a run", partial(mmreg.save_run, run, work / "run"))
    measure("load a run", partial(mmreg.load_run, work / "run"))


def stages(run: Run, folder: Path, work: Path) -> None:
    time_registration("all stages", run, stages=STAGES)
    for stage in STAGES:
        time_registration(f"{stage} alone", run, stages=(stage,))
    time_registration("all stages, Fast-PD", run, stages=STAGES, solver="fastpd")
    time_registration("all stages, cosine grids", run, stages=STAGES, deformation="cosine")
    mmreg.set_threads(1)
    time_registration("all stages, one thread", run, stages=STAGES)


def situations(run: Run, folder: Path, work: Path) -> None:
    for situation in SITUATIONS:
        time_registration(situation, run, situation=situation)
    measure("judge a transform", partial(mmreg.judge, run.case.fixed, run.case.moving, run.result.transform))


def similarities(run: Run, folder: Path, work: Path) -> None:
    for name in NAMES:
        if name != "labels":
            time_registration(name, run, similarity=name)
    if run.case.fixed_labels and run.case.moving_labels:
        case = replace(run.case, fixed=run.case.fixed_labels, moving=run.case.moving_labels)
        time_registration("labels", replace(run, case=case), similarity="labels")


def painted(labels: mmreg.Image) -> mmreg.Labels:
    """Strokes on three slices of a volume, or on a 2D image's only one."""
    stack = mmreg.Image(labels.array.reshape(-1, *labels.array.shape[-2:]), np.eye(4))
    strokes = strokes_on(stack, 3)
    return mmreg.Labels(strokes.array.reshape(labels.array.shape), labels.affine, names=strokes.names)


def outlines(run: Run, folder: Path, work: Path) -> None:
    case = run.case
    if not (case.fixed_labels and case.moving_labels):
        print("  skipped: there are no labels")
        return
    measure("fill strokes", partial(mmreg.segment_strokes, case.fixed, painted(case.fixed_labels)))
    time_registration("register by outlines", run, outlines=(case.fixed_labels, case.moving_labels))


def training(run: Run, folder: Path, work: Path) -> None:
    for method, table in tables(run, folder, work).items():
        model = measure(f"train {method}", partial(mmreg.train, method, table))
        time_registration(f"register by {method}", run, similarity=model)
        if method == "segmentation":
            measure("segment", partial(model.segment, run.case.fixed))


def warping(run: Run, folder: Path, work: Path) -> None:
    case, result, inverse = run.case, run.result, run.result.transform.inverse()
    measure("warp the image", partial(result.warp, case.moving))
    if case.moving_labels:
        measure("warp the labels", partial(result.warp, case.moving_labels, labels=True))
    measure("warp by the inverse", partial(mmreg.resample, case.fixed, case.moving.grid, inverse))
    measure("export a field", partial(mmreg.write_transform, result.transform, work / "field.nii", case.fixed.grid))
    measure("export the inverse", partial(mmreg.write_transform, inverse, work / "inverse.h5", case.moving.grid))


def review(run: Run, folder: Path, work: Path) -> None:
    """Each overlay's axial slice, and what else Review computes."""
    images, transform, grid = (run.case.fixed, run.case.moving), run.result.transform, run.case.fixed.grid
    pair, block = overlays.Overlaid.of(*images, transform), overlays.plane_through(grid, "axial")
    for name in ("fusion", "checkerboard", "edges", "deformed_grid", "arrows", "magnitude", "jacobian"):
        measure(name.replace("_", " "), partial(getattr(overlays, name), pair, block))
    measure("swipe", partial(overlays.swipe, pair, block, grid.centre))
    measure("spyglass", partial(overlays.spyglass, pair, block, grid.centre, pair.extent_mm / 8))
    comparison = measure("prepare the cost maps", partial(Comparison, *images, named("auto"), transform))
    measure("mismatch map", lambda: comparison.costs(block.points(), transform.map_points(block.points())))
    measure("distance map", lambda: comparison.costs(grid.centre, block.points()))
    measure("estimate the uncertainty", partial(mmreg.uncertainty, *images, transform))
    landmark = grid.centre[None], transform.map_points(grid.centre[None]) + 3
    measure("correct by a pair of points", partial(mmreg.correct, *images, transform, landmark))
    measure("figures", partial(run.case.evaluate, transform))
    measure("report", partial(mmreg.write_report, run, work / "report.html"))


def command(run: Run, folder: Path, work: Path) -> None:
    """From start to exit."""

    def time_words(name: str, *words: object) -> None:
        measure(name, partial(subprocess.run, list(map(str, words)), check=True, capture_output=True), children=True)

    program, given, model = Path(sys.executable).with_name("mmreg"), run.case.files, work / "model.mmreg"
    time_words("import napari_mmreg", sys.executable, "-c", "import napari_mmreg")
    for words in (
        ["--help"],
        ["register", given.fixed, given.moving, "-o", work / "run"],
        ["apply", folder, given.moving, "-o", work / "warped.nii.gz"],
        ["export", folder, "--inverse", "-o", work / "inverse.h5"],
        ["evaluate", folder],
        ["report", folder, "-o", work / "report.html"],
    ):
        time_words(f"mmreg {words[0]}", program, *words)
    for method, table in tables(run, folder, work).items():
        if method in ("embedding", "segmentation"):
            time_words(f"mmreg train {method}", program, "train", method, table, "-o", model)
        if method == "segmentation":
            time_words("mmreg segment", program, "segment", model, given.fixed, "-o", work / "labels.nii.gz")


def viewer(run: Run, folder: Path, work: Path) -> None:
    from napari_mmreg.viewer.launch import has_display

    if not has_display():
        print("  skipped: there is no display")
        return
    from viewer import time_viewer

    time_viewer([run.case.files.fixed, run.case.files.moving], tables(run, folder, work).get("segmentation"))


def peers(run: Run, folder: Path, work: Path) -> None:
    """One run each, on the clock of peers.py. Memory is that of a peer's own processes, if it has any."""
    import peers
    import tasks

    images = [image.grid.to_sitk(image.grey().array.astype(np.float32)) for image in (run.case.fixed, run.case.moving)]
    case = tasks.Case(folder.name, *images, STAGES)
    installed = [name for name, need in PEERS.items() if find_spec(need) or shutil.which(need)]
    peers.mmreg(case, work)  # which loads its kernels
    for name in ["mmreg", *installed]:
        try:
            with watched_memory() as own, watched_memory(children=True) as started:
                transform, seconds = peers.METHODS[name](case, work)
        except Exception as error:  # some peers have no 2D, and some hang
            print(f"  {name} failed: {type(error).__name__}")
            continue
        mapping = partial(np.apply_along_axis, transform.TransformPoint, 1)
        show(name, [seconds], [max(started) or max(own)], error_of(run, mapping))


def batch(run: Run, folder: Path, work: Path) -> None:
    from batch import compare

    compare([run.case.files], [24])


def dicom(run: Run, folder: Path, work: Path) -> None:
    from dicom import compare

    print(f"  300 slices of 512×512: {compare()}")


GROUPS = {
    group.__name__: group
    for group in (
        files,
        situations,
        stages,
        similarities,
        outlines,
        training,
        warping,
        review,
        command,
        viewer,
        peers,
        batch,
        dicom,
    )
}


def phantom_shape(size: str) -> tuple[int, ...]:
    side = 0 if size == "2d" else round((float(size) * 1e6 / 1.25) ** (1 / 3))
    return (side, side, round(1.25 * side)) if side else (512, 640)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["2d", "1", "5", "50"], help="2d, or millions of voxels")
    parser.add_argument("--table", type=Path, help="your own pairs, as for `mmreg batch`, in place of phantoms")
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--keep", type=Path, help="a folder in which the phantoms stay for the next time")
    parser.add_argument("--run", type=Path, help="time one group on a run's folder, in this process")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.run:
            GROUPS[options.groups[0]](mmreg.load_run(options.run), options.run.absolute(), Path(scratch))
            return
        failed, groups = False, options.groups
        print(f"napari-mmreg {mmreg.__version__} on {os.cpu_count()} cores")
        for given in read_cases(options.table) if options.table else options.sizes:
            folder = Path(scratch, f"line {given.line}") if options.table else (options.keep or Path(scratch)) / given
            if not is_run(folder):
                case = (
                    CaseFiles.from_row(given).load()
                    if options.table
                    else phantom_case(mmreg.phantom(phantom_shape(given)))
                )
                mmreg.save_run(run_case(case), folder)
                del case
            for group in groups:
                print(f"\n{folder.name}: {group}\n{HEADER}", flush=True)
                failed |= bool(
                    subprocess.run([sys.executable, __file__, "--run", folder, "--groups", group]).returncode
                )
            groups = [group for group in groups if group != "dicom"]  # which has an input of its own
    sys.exit(failed)


if __name__ == "__main__":
    main()
