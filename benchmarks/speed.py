"""Time every feature, with its peak memory, through the API, the command and the viewer, and beside the peers.

    python benchmarks/speed.py [--sizes 2d 1 5 50 | --table PAIRS.csv] [--groups stages warping ...]

Each group runs in a process of its own, whose whole resident memory is reported. The viewer needs a display
(`xvfb-run -a` will do). Use a quiet machine, and run twice after installing: the first run compiles. At the end come a
table of all sizes, and the jobs whose cost grew over 1.2 times as fast as the voxels.
"""

import argparse
import itertools
import json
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
from timing import HEADER, Row, measure, show, shown, watched_memory

import napari_mmreg as mmreg
from napari_mmreg import Run, overlays, registration
from napari_mmreg.io import write_table
from napari_mmreg.io.clinical.writing.folders import REGISTRATION, SEGMENTS, STRUCTURES
from napari_mmreg.registration.settings import SITUATIONS, STAGES
from napari_mmreg.similarity import NAMES, named
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.workflows.demo import phantom_case
from napari_mmreg.workflows.runs.cases import CaseFiles, read_cases
from napari_mmreg.workflows.runs.dicom_export import save_labels_as_dicom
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
    if labels := run.case.fixed_labels:
        measure("write labels", partial(mmreg.write_labels, labels, work / "labels.seg.nrrd"))
        measure("read labels", partial(mmreg.read_labels, work / "labels.seg.nrrd"))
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


def trust(run: Run, folder: Path, work: Path) -> None:
    case, transform = run.case, run.result.transform
    measure("judge a transform", partial(mmreg.judge, case.fixed, case.moving, transform))
    bound = measure("estimate the error bound", partial(mmreg.uncertainty, case.fixed, case.moving, transform))
    measure("figures", partial(case.evaluate, transform))
    if case.moving_labels:
        measure(
            "table of structures", partial(mmreg.structures, transform, case.fixed_labels, case.moving_labels, bound)
        )
    measure("Jacobian determinants", partial(mmreg.jacobian_determinants, transform, case.fixed.grid))
    measure("report", partial(mmreg.write_report, run, work / "report.html"))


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
    time_registration("register by strokes", run, outlines=(painted(case.fixed_labels), painted(case.moving_labels)))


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
    landmark = grid.centre[None], transform.map_points(grid.centre[None]) + 3
    measure("correct by a pair of points", partial(mmreg.correct, *images, transform, landmark))


def time_command(name: str, *words: object, **environment: str) -> None:
    """From start to exit. A folder that it writes is removed first, so that no work is found done."""
    line = [Path(sys.executable).with_name("mmreg"), *map(str, words)]

    def action() -> None:
        if "-o" in line:
            shutil.rmtree(line[line.index("-o") + 1], ignore_errors=True)
        subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)

    measure(f"mmreg {name}", action, children=True)


def command(run: Run, folder: Path, work: Path) -> None:
    given, model = run.case.files, work / "model.mmreg"
    for words in (
        ["--help"],
        ["register", given.fixed, given.moving, "-o", work / "run"],
        ["apply", folder, given.moving, "-o", work / "warped.nii.gz"],
        ["export", folder, "--inverse", "-o", work / "inverse.h5"],
        ["evaluate", folder],
        ["report", folder, "-o", work / "report.html"],
    ):
        time_command(words[0], *words)
    transform, images = folder / "transform.h5", ["--fixed", given.fixed, "--moving", given.moving]
    time_command("evaluate, with a verdict", "evaluate", transform, *images)
    if given.fixed_labels and given.moving_labels:
        guides = ["--fixed-outlines", given.fixed_labels, "--moving-outlines", given.moving_labels]
        time_command("register, by outlines", "register", given.fixed, given.moving, *guides, "-o", work / "run")
    for method, table in tables(run, folder, work).items():
        if method in ("histogram", "segmentation"):
            time_command(f"train {method}", "train", method, table, "-o", model)
        if method == "segmentation":
            time_command("segment", "segment", model, given.fixed, "-o", work / "labels.nii.gz")


def as_dicom(run: Run, work: Path) -> CaseFiles | None:
    """Both scans as series, and the moving labels as contours. None for a picture."""
    from dicom import write_scan

    if run.case.fixed.ndim == 2 or not run.case.moving_labels:
        return None
    fixed, moving = (write_scan(getattr(run.case, side), work / side) for side in ("fixed", "moving"))
    (source,) = mmreg.list_images(moving)
    contours = save_labels_as_dicom(run.case.moving_labels, source, source.read(), work / "contours")[0]
    return CaseFiles(fixed=fixed, moving=moving, moving_labels=contours)


def clinic(run: Run, folder: Path, work: Path) -> None:
    if not (given := as_dicom(run, work)):
        print("  skipped: it needs a volume with labels")
        return
    scan = measure("read a DICOM series", partial(mmreg.read_image, given.fixed))
    exported, folders = Run.of(given.load(), run.result), (work / f"export {n}" for n in itertools.count())
    for path in measure("export as DICOM", lambda: mmreg.export_dicom(exported, next(folders)))[::-1]:
        if path.name in (STRUCTURES, SEGMENTS):
            measure(f"read {path.name}", partial(mmreg.read_labels, path, like=scan))
        elif path.name == REGISTRATION:
            measure(f"read {path.name}", partial(mmreg.read_transform, path))
    contours = ["--moving-labels", given.moving_labels]
    time_command("register, DICOM and contours", "register", given.fixed, given.moving, *contours, "-o", work / "run")
    time_command("export --dicom", "export", work / "run", "--dicom", "-o", next(folders))


def cohorts(run: Run, folder: Path, work: Path) -> None:
    table, rows = work / "pairs.csv", [run.case.files.model_dump(mode="json")] * 4
    write_table(rows, list(CaseFiles.model_fields), table)
    folders = (work / f"batch {n}" for n in itertools.count())
    measure("batch of 4", lambda: mmreg.batch(table, next(folders)), children=True)
    measure("open a cohort", lambda: mmreg.Cohort(work / "batch 0").cases)
    measure("sweep of 2", partial(mmreg.sweep, [run.case], smoothness=(0.5, 2)))
    time_command("batch of 4", "batch", table, "-o", next(folders))


def first(run: Run, folder: Path, work: Path) -> None:
    """The first run after installing has an empty cache."""
    time_command("demo, the first time", "demo", "-o", work / "demo", NUMBA_CACHE_DIR=str(work / "cache"))
    time_command("demo", "demo", "-o", work / "demo", NUMBA_CACHE_DIR=str(work / "cache"))


def viewer(run: Run, folder: Path, work: Path) -> None:
    from napari_mmreg.viewer.launch import has_display

    if not has_display():
        print("  skipped: there is no display")
        return
    from viewer import time_viewer

    given = run.case.files
    paths = [given.fixed, given.moving, given.fixed_labels, given.moving_labels]
    time_viewer([path for path in paths if path], tables(run, folder, work).get("segmentation"))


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
        trust,
        review,
        command,
        clinic,
        cohorts,
        viewer,
        peers,
        dicom,
        first,
    )
}
_SIZELESS = ("dicom", "first")  # which have inputs of their own


def phantom_shape(size: str) -> tuple[int, ...]:
    side = 0 if size == "2d" else round((float(size) * 1e6 / 1.25) ** (1 / 3))
    return (side, side, round(1.25 * side)) if side else (512, 640)


def summarise(found: dict[str, dict[str, Row]]) -> None:
    """Each job's figures at each size, as Markdown."""
    print(f"\n| Seconds (CPU seconds), GB | {' | '.join(found)} |\n|{' --- |' * (1 + len(found))}")
    for name in dict.fromkeys(name for rows in found.values() for name in rows):
        cells = [
            f"{row.seconds:.2f} ({row.cpu_seconds:.2f}), {row.megabytes / 1000:.1f}" if (row := rows.get(name)) else ""
            for rows in found.values()
        ]
        print(f"| {name} | {' | '.join(cells).replace(' (nan)', '')} |")
    for small, large in itertools.pairwise(size for size in found if size.replace(".", "").isdigit()):
        for name in found[small].keys() & found[large].keys():
            growth = np.divide(found[large][name][1:], np.maximum(found[small][name][1:], 0.01))
            if np.fmin(growth[0], growth[1]) > (allowed := 1.2 * float(large) / float(small)) or growth[2] > allowed:
                print(f"From {small} to {large}, {name}: {growth[0]:.0f} times the time, {growth[2]:.0f} the memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["2d", "0.5", "5", "50"], help="2d, or millions of voxels")
    parser.add_argument("--table", type=Path, help="your own pairs, as for `mmreg batch`, in place of phantoms")
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--keep", type=Path, help="a folder in which the phantoms stay for the next time")
    parser.add_argument("--run", type=Path, help="time one group on a run's folder, in this process")
    parser.add_argument("--rows", type=Path, help="and write its lines to this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.run:
            registration.warm_up()
            GROUPS[options.groups[0]](mmreg.load_run(options.run), options.run.absolute(), Path(scratch))
            if options.rows:
                options.rows.write_text(json.dumps(shown))
            return
        failed, groups, found, lines = False, options.groups, dict[str, dict[str, Row]](), Path(scratch, "rows.json")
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
                lines.write_text("[]")
                words = [sys.executable, __file__, "--run", folder, "--groups", group, "--rows", lines]
                failed |= bool(subprocess.run(words).returncode)
                found.setdefault(folder.name, {}).update({row[0]: Row(*row) for row in json.loads(lines.read_text())})
            groups = [group for group in groups if group not in _SIZELESS]
    summarise(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
