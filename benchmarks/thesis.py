"""Repeat the comparisons of Michel 2013 (sections 4.5, 5.6 and 6.4) at equal harmonic energy.

python benchmarks/thesis.py DATA OUT [brain-inter] [pet-ct] [abdomen]

Models are trained into OUT/TASK, unless they are there already. The sweep's table and plot are written beside them.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from tasks import TASKS, load

import napari_mmreg as mmreg
from napari_mmreg.workflows.cohorts.curves import curves, measured
from napari_mmreg.workflows.runs.truth import KnownPair

FROM_PAIRS = ("histogram", "regression", "hashing", "lmca", "bmm", "embedding")
EXPERIMENTS = {
    "brain-inter": ("brain_t1_flair", FROM_PAIRS),
    "pet-ct": ("pet_ct", FROM_PAIRS),
    "abdomen": ("abdomen", ("segmentation",)),
}


def image(scan):
    return mmreg.Image(sitk.GetArrayFromImage(scan), mmreg.Grid.from_sitk(scan).affine)


def trials(task, data):
    for case in TASKS[task](data, np.random.default_rng(0)):
        truth = dict(zip(("fixed_points", "moving_points"), case.points or (), strict=False))
        truth |= dict(zip(("fixed_labels", "moving_labels"), map(image, case.labels or ()), strict=False))
        reference = image(load(data / "brain_t1_flair/test", case.name[-3:], "t1")) if task == "brain-inter" else None
        yield KnownPair(mmreg.Case(image(case.fixed), image(case.moving), **truth), reference), case.stages


def experiment(task, data, folder, limit):
    name, methods = EXPERIMENTS[task]
    for method in methods:
        if not (path := folder / f"{method}.mmreg").exists():
            mmreg.train(method, data / name / "train.csv").save(path)
    pairs, stages = zip(*list(trials(task, data))[:limit], strict=True)
    similarities = ["nmi", "cr", "mind", "auto", *(str(folder / f"{method}.mmreg") for method in methods)]
    similarities += ["unimodal"] * (pairs[0].reference is not None)
    points = mmreg.sweep(pairs, similarities, (0.25, 1, 4), stages=stages[0])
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
            f"  {similarity:13}{value:7.3f}{mark}",
            *(f"({e:.3f}, {v:.3f})" for e, v in zip(curve.energy, curve.mean, strict=True)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--limit", type=int, help="use only this many pairs")
    arguments = parser.parse_args()
    for chosen in arguments.tasks:
        experiment(chosen, arguments.data, arguments.out / chosen, arguments.limit)
