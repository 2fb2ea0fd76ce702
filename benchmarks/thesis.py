"""Repeat the comparisons of Michel 2013 (sections 4.5, 5.6 and 6.4) at equal harmonic energy.

python benchmarks/thesis.py DATA OUT [brain-inter] [pet-ct] [abdomen]

Each method is trained at its defaults and, as NAME-thesis, with the thesis's features, sampling and cost. Models are
trained into OUT/TASK, unless they are there already. The sweep's table and plot are written beside them.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from tasks import TASKS, load, people

import napari_mmreg as mmreg
from napari_mmreg.workflows.cohorts.curves import curves, measured
from napari_mmreg.workflows.runs.truth import KnownPair

CHAPTER_5 = {"features": "invariant-gabor", "scales": 4, "near_voxels": 14, "far_voxels": 16, "equalisation": "midway"}
MAX_MARGIN = {**CHAPTER_5, "rank": 64, "saturate": False}
PUBLISHED = {
    "histogram": {"mutual_information": 0},
    "regression": {"features": "wide-patches", "scales": 1, "compare": "intensity"},
    "hashing": CHAPTER_5,
    "lmca": MAX_MARGIN,
    "bmm": MAX_MARGIN,
    "distance": {"target": "appearance"},
}
FROM_PAIRS = (*PUBLISHED, *(f"{method}-thesis" for method in PUBLISHED), "embedding")
EXPERIMENTS = {
    "brain-inter": ("brain_t1_flair", (*FROM_PAIRS, "organs")),
    "pet-ct": ("pet_ct", FROM_PAIRS),
    "abdomen": ("abdomen", ("segmentation",)),
}
UNTRAINED = ("nmi", "cr", "mind", "auto", "unimodal")
# The brains' regions as four organs: ventricles, cerebellum with brain stem, white matter and cortex.
BRAIN_ORGANS = ([4, 11, 49, 50, 51, 52], [35, 38, 39, 40, 41, 71, 72, 73], range(81, 96), range(100, 256))


def image(scan):
    return mmreg.Image(sitk.GetArrayFromImage(scan), mmreg.Grid.from_sitk(scan).affine)


def trials(task, data):
    for case in TASKS[task](data, np.random.default_rng(0)):
        truth = dict(zip(("fixed_points", "moving_points"), case.points or (), strict=False))
        truth |= dict(zip(("fixed_labels", "moving_labels"), map(image, case.labels or ()), strict=False))
        reference = image(load(data / "brain_t1_flair/test", case.name[-3:], "t1")) if task == "brain-inter" else None
        yield KnownPair(mmreg.Case(image(case.fixed), image(case.moving), **truth), reference), case.stages


def with_organs(folder):
    for who in people(folder, "t1"):
        regions = mmreg.read_image(folder / f"{who}_labels.nii.gz")
        organs = np.select([np.isin(regions.array, list(ids)) for ids in BRAIN_ORGANS], range(1, 5)).astype(np.uint8)
        yield folder / f"{who}_t1.nii.gz", folder / f"{who}_flair.nii.gz", regions.with_array(organs)


def trained(name, source, folder):
    """The path of the model of that name."""
    if not (path := folder / f"{name}.mmreg").exists():
        method = name.removesuffix("-thesis")
        examples = with_organs(source / "train") if method == "organs" else source / "train.csv"
        mmreg.train(method, examples, **PUBLISHED[method] if name != method else {}).save(path)
    return str(path)


def experiment(task, data, folder, limit, smoothness, only):
    source, models = EXPERIMENTS[task]
    pairs, stages = zip(*list(trials(task, data))[:limit], strict=True)
    names = [name for name in (*UNTRAINED, *models) if not only or name in only]
    similarities = [
        name if name in UNTRAINED else trained(name, data / source, folder)
        for name in names
        if name != "unimodal" or pairs[0].reference is not None
    ]
    points = mmreg.sweep(pairs, similarities, smoothness, stages=stages[0])
    mmreg.write_sweep(points, folder)

    measure = measured(points)[0]
    drawn = curves(points, measure)
    common = np.median([np.median(curve.energy) for curve in drawn.values()])
    print(f"{task}: {measure} at energy {common:.3f} (* if the curve ends short of it), then each (energy, value)")
    for similarity, curve in drawn.items():
        order = np.argsort(curve.energy)
        value = np.interp(np.log(common), np.log(curve.energy[order]), curve.mean[order])
        mark = " " if curve.energy.min() <= common <= curve.energy.max() else "*"
        print(
            f"  {similarity:18}{value:7.3f}{mark}",
            *(f"({e:.3f}, {v:.3f})" for e, v in zip(curve.energy, curve.mean, strict=True)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--limit", type=int, help="use only this many pairs")
    parser.add_argument("--smoothness", type=float, nargs="+", default=(0.25, 1, 4))
    parser.add_argument("--only", nargs="+", help="only these similarities, such as auto lmca lmca-thesis")
    arguments = parser.parse_args()
    for chosen in arguments.tasks:
        experiment(
            chosen, arguments.data, arguments.out / chosen, arguments.limit, arguments.smoothness, arguments.only
        )
