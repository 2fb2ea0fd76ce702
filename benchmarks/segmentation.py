"""The segmentation method: training cost, segmentation, absent organs, each similarity's Dice, and two latencies.

    python benchmarks/segmentation.py FOLDER [--model FILE]

FOLDER holds train.csv, and test/ with PERSON_mr.nii.gz (the fixed side), PERSON_ct.nii.gz (the moving side) and
PERSON_labels.nii.gz. FILE is used if it exists, and is written if not. The stroke's latency needs a display.
"""

import argparse
import resource
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg import overlays
from napari_mmreg.evaluation.overlap import dice, label_counts
from napari_mmreg.learning.segmenter_training import hand_set_weights
from napari_mmreg.mrf.smoothing import Bias, most_likely
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.similarity.models.segmentation import Cost, levels_of
from napari_mmreg.viewer import launch
from napari_mmreg.workflows.phantom import phantom

MODALITIES = {"fixed": "mr", "moving": "ct"}
STRENGTHS = (2, 4, 8, 16)


def overlap(truth, found):
    return statistics.mean(dice(truth, found, list(label_counts(truth))).values())


def people(folder, side):
    suffix = f"{MODALITIES[side]}.nii.gz"
    for path in sorted((folder / "test").glob(f"*_{suffix}")):
        yield mmreg.read_image(path), mmreg.read_labels(str(path).removesuffix(suffix) + "labels.nii.gz")


def trained(folder, path):
    if path and path.exists():
        return mmreg.load_model(path)
    start, cpu = time.perf_counter(), time.process_time()
    model = mmreg.train("segmentation", folder / "train.csv")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"training: {time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} s of CPU, {peak:.1f} GB")
    if path:
        model.save(path)
    return model


def variants(segmenter, ndim):
    """The trained MRF, each of its two parts without the other, and the hand-set ones."""
    circles, classes, _ = segmenter.weights.pairwise.shape
    unbiased = replace(segmenter, bias=Bias.none(classes))
    hand_set = {strength: hand_set_weights(classes, ndim, circles, strength) for strength in STRENGTHS}
    return {
        **{f"one weight, {strength}": replace(unbiased, weights=weights) for strength, weights in hand_set.items()},
        "one weight, 8, with the trained bias": replace(segmenter, weights=hand_set[8]),
        "trained weights, without their bias": unbiased,
        "trained weights": segmenter,
    }


def three_figures(folder, model):
    """Mean Dice and wrong voxels per scan, as in figures 6.11 and 6.12 of Michel (2013)."""
    ids, rows = np.array(model.parameters.ids), defaultdict(list)
    for side, segmenter in model.segmenters.items():
        for image, labels in people(folder, side):
            volume = to_volume(image, model.spacing_mm)
            levels = levels_of(volume, ct=side in model.parameters.ct)
            truth = mmreg.resample(labels, volume.grid, labels=True).array
            probabilities = segmenter.without_strays(segmenter.probabilities(levels))
            found = {"boosting alone": most_likely(probabilities)}
            for name, variant in variants(segmenter, image.ndim).items():
                found[name] = variant.labels(levels, probabilities)
            for name, classes in found.items():
                rows[name].append((overlap(truth, ids[classes]), np.count_nonzero(truth != ids[classes])))
    for name, scans in rows.items():
        print("{}: Dice {:.4f}, {:.0f} wrong voxels".format(name, *np.mean(scans, 0)))


def absent(folder, model):
    """Cut each scan so that an organ lies outside it, in three ways. How often is it found anyway, or another lost?"""
    invented, lost = [], []
    for side in MODALITIES:
        for image, labels in people(folder, side):
            _, right, left, spleen = ndimage.find_objects(labels.array)
            above = np.s_[max(right[0].stop, left[0].stop) + 1 :, :, :]
            for box in (
                above,
                np.s_[: spleen[0].start - 1, :, :],
                np.s_[:, :, : min(left[2].start, spleen[2].start) - 1],
            ):
                part = mmreg.Image(image.array[box], image.grid[box].affine)
                truth, whole, found = map(
                    label_counts, (labels.array[box], labels.array, model.segment(part, side).array)
                )
                invented += [found.get(organ, 0) > 0.01 * size for organ, size in whole.items() if organ not in truth]
                lost += [organ not in found for organ, size in truth.items() if size > whole[organ] / 4]
    print(
        f"outside the scan, yet found: {sum(invented)} of {len(invented)}; inside, yet lost: {sum(lost)} of {len(lost)}"
    )


def similarities(folder, model):
    pairs = list(zip(people(folder, "fixed"), people(folder, "moving"), strict=True))
    for cost in get_args(Cost):
        overlaps, seconds = [], []
        for (fixed, truth), (moving, labels) in pairs:
            result = mmreg.register(
                fixed, moving, similarity=model.with_cost(cost).insisting(), stages=("affine", "deformable")
            )
            overlaps.append(
                overlap(truth.array, mmreg.resample(labels, truth.grid, result.transform, labels=True).array)
            )
            seconds.append(result.seconds)
        print(f"registered by {cost}: Dice {np.mean(overlaps):.3f}, {np.median(seconds):.1f} s")


def slice_pair():
    *others, new = (phantom((512, 512), seed=seed) for seed in range(4))
    examples = [(getattr(x, side), getattr(x, f"{side}_labels"), side) for x in others for side in MODALITIES]
    model = mmreg.train("segmentation", examples, copies=24)
    result = min((mmreg.register(new.fixed, new.moving, similarity=model) for _ in range(3)), key=lambda x: x.seconds)
    warped = mmreg.resample(new.moving_labels, new.fixed.grid, result.transform, labels=True)
    print(f"512×512 pair: {result.seconds:.2f} s, Dice {overlap(new.fixed_labels.array, warped.array):.3f}")


def stroke(folder):
    import napari
    from qtpy.QtWidgets import QApplication

    from napari_mmreg.viewer.layers.images import add_image
    from napari_mmreg.viewer.state.classes import BACKGROUND_ID
    from napari_mmreg.viewer.storage.autosave import Autosave

    def wait(until):
        QApplication.processEvents()
        while not until():
            time.sleep(0.002)
            QApplication.processEvents()

    image, labels = next(people(folder, "moving"))
    grid = overlays.resized(overlays.aligned_grid(image.grid), (100, 256, 256))
    truth, viewer, seconds = mmreg.resample(labels, grid, labels=True).array, napari.Viewer(), []
    add_image(viewer, mmreg.resample(image, grid))
    widget = launch.open_widget(viewer, "Segment")
    widget.new()
    for z in range(30, 70, 5):
        wait(lambda: not widget.runner.busy and not widget.predicting)
        viewer.dims.set_current_step(0, z)
        y, x = np.mgrid[4:256:24, :256].reshape(2, -1)
        earlier, start = widget.prediction, time.perf_counter()
        widget.labels_layer().data_setitem((0 * y + z, y, x), np.where(truth[z, y, x], truth[z, y, x], BACKGROUND_ID))
        wait(lambda earlier=earlier: widget.prediction is not earlier or not widget.predicting)
        seconds.append(time.perf_counter() - start)
    print(f"stroke to slice, 256×256×100: median {np.median(seconds):.2f} s, longest {max(seconds):.2f} s")
    widget.workspace.part(Autosave).saved(widget.labels_layer())
    viewer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    model = trained(arguments.folder, arguments.model)
    three_figures(arguments.folder, model)
    absent(arguments.folder, model)
    similarities(arguments.folder, model)
    slice_pair()
    if launch.has_display():
        stroke(arguments.folder)


if __name__ == "__main__":
    main()
