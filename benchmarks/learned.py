"""Time the learned similarities, and score them on real scans.

python benchmarks/learned.py              the Gabor bank and max margin, on generated arrays
python benchmarks/learned.py DATA TASK    also train each method, and score it as accuracy.py does
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from accuracy import judge, summary

import napari_mmreg as mmreg
from napari_mmreg.features.gabor import gabor_features
from napari_mmreg.learning.max_margin import Triplets, fit_metric
from napari_mmreg.parallel import job
from napari_mmreg.similarity.models.verdict import comparison, doubts

SETS = {"brain-inter": "brain_t1_flair", "brain-warp": "brain_t1_t2", "pet-ct": "pet_ct"}
METHODS = ("histogram", "regression", "hashing", "lmca", "bmm", "distance", "embedding")


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    with job():
        yield
    print(f"{what}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU", flush=True)


def triplets(count: int, rng: np.random.Generator) -> Triplets:
    x, noise = rng.standard_normal((2, count, 120), np.float32)
    y = np.tanh(x) + noise * np.linspace(0.7, 6, 120, dtype=np.float32)
    return Triplets(x, y, y[::-1].copy())


def on_arrays() -> None:
    rng = np.random.default_rng(0)
    volume, data, validation = rng.random((48, 256, 256), np.float32), triplets(200_000, rng), triplets(10_000, rng)
    with timed("40 Gabor features of 256×256×48 voxels"):
        gabor_features(volume)
    for name in ("lmca", "bmm"):
        with timed(f"{name}, 200,000 triplets of 120 features, rank 64"):
            list(fit_metric(data, validation, boosted=name == "bmm", rank=64))


def on_scans(data: Path, task: str) -> None:
    for name in ("nmi", "auto", "adaptive"):
        print(name, summary(judge(task, "mmreg", data, similarity=name)), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for method in METHODS:
            with timed(f"training {method}"):
                model = mmreg.train(method, data / SETS[task] / "train.csv", insist=True)
            model.save(path := Path(folder, f"{method}.mmreg"))
            print(comparison(model.info), *doubts(model.insisting(False)))
            print(method, summary(judge(task, "mmreg", data, model=path)), flush=True)


if __name__ == "__main__":
    on_arrays()
    if sys.argv[1:]:
        on_scans(Path(sys.argv[1]), sys.argv[2])
