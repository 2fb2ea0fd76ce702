"""How well the uncertainty map ranks the true errors, and how long a correction by hand takes.

python benchmarks/uncertainty.py DATA
"""

import sys
import time
from pathlib import Path

import numpy as np
from tasks import TASKS
from thesis import image

import napari_mmreg as mmreg
from napari_mmreg.geometry import sample

for task in ("pet-ct", "brain-warp"):
    rows = []
    for case in TASKS[task](Path(sys.argv[1]), np.random.default_rng(0)):
        fixed, moving, (points, partners) = image(case.fixed), image(case.moving), case.points
        transform = mmreg.register(fixed, moving, stages=case.stages).transform
        doubts = sample(mmreg.uncertainty(fixed, moving, transform), points, fill=np.nan)
        errors = np.linalg.norm(transform.map_points(points) - partners, axis=1)
        fifths = np.array_split(errors[np.argsort(doubts)[: np.isfinite(doubts).sum()]], 5)
        started = time.perf_counter()
        mmreg.correct(fixed, moving, transform, (points[:1], partners[:1] + 3))
        rows.append((fifths[0].mean(), fifths[-1].mean(), np.nanmedian(doubts), time.perf_counter() - started))
    best, worst, doubt, _ = np.mean(rows, 0)
    print(
        f"{task}: error {best:.2f} mm in the most certain fifth and {worst:.2f} mm in the least ({worst / best:.2f}×);",
        f"median uncertainty {doubt:.2f} mm; a correction takes {np.median(rows, 0)[-1]:.2f} s",
    )
