"""Does a misused or badly trained model do harm? Each is scored against `auto` on a task's mean.

python benchmarks/misuse.py DATA OUT

Models are trained into OUT, unless they are there already.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from accuracy import score
from tasks import TASKS
from thesis import image

import napari_mmreg as mmreg
from napari_mmreg.workflows.training.training_set import read_pairs

SETS = {"brain": "brain_t1_flair", "pet": "pet_ct", "abdomen": "abdomen"}
FAULTS = {
    "": lambda rows: rows,
    "one-pair": lambda rows: rows[:1],
    "mismatched": lambda rows: [laid_over(a[0], b[1]) for a, b in zip(rows, rows[1:] + rows[:1], strict=True)],
    "half-exchanged": lambda rows: [row[:: (-1) ** number] for number, row in enumerate(rows)],
}
# A model is its training set, then any fault. "exchanged" registers a task's moving scans to its fixed ones.
TRIALS = {
    "brain-inter": ("pet", "abdomen", "brain one-pair", "brain mismatched", "brain half-exchanged"),
    "brain-inter exchanged": ("brain",),
    "brain-warp": ("brain",),
    "pet-ct": ("brain", "abdomen", "pet one-pair", "pet mismatched"),
    "pet-ct exchanged": ("pet",),
    "abdomen": ("brain", "pet"),
}


def laid_over(*paths):
    """Two people's scans with one origin, since training refuses scans that do not overlap."""
    fixed, moving = map(mmreg.read_image, paths)
    return fixed, replace(moving, affine=fixed.affine)


def trained(name, data, folder):
    if not (path := folder / f"{name.replace(' ', '-')}.mmreg").exists():
        source, _, fault = name.partition(" ")
        table = data / SETS[source] / "train.csv"
        if source == "abdomen":
            mmreg.train("segmentation", table).save(path)
        else:
            mmreg.train("embedding", FAULTS[fault](read_pairs(table))).save(path)
    return mmreg.load_model(path)


def exchanged(case):
    labels, points = (pair and pair[::-1] for pair in (case.labels, case.points))
    return replace(case, fixed=case.moving, moving=case.fixed, labels=labels, points=points)


@cache
def cases(trial, data):
    task, _, turn = trial.partition(" ")
    return [exchanged(case) if turn else case for case in TASKS[task](data, np.random.default_rng(0))]


def judged(trial, data, similarity):
    """The task's mean Dice or error, and on how many cases the model stepped aside."""
    values, aside = [], 0
    for case in cases(trial, data):
        result = mmreg.register(image(case.fixed), image(case.moving), similarity=similarity, stages=case.stages)
        values.append(score(case, result.transform.to_sitk())["dice" if case.labels else "error_mm"])
        aside += bool(result.notes)
    return np.mean(values), aside


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("trials", nargs="*", default=list(TRIALS))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.trials:
        print(f"{chosen}: auto {judged(chosen, arguments.data, 'auto')[0]:.3f}", flush=True)
        for model in TRIALS[chosen]:
            mean, stepped = judged(chosen, arguments.data, trained(model, arguments.data, arguments.out))
            print(
                f"  {model:22}{mean:.3f}, stepped aside on {stepped} of {len(cases(chosen, arguments.data))}",
                flush=True,
            )
