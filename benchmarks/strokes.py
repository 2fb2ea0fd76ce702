"""What a few strokes achieve: Dice when filled and when registered by, and training on one painted pair.

    python benchmarks/strokes.py FOLDER [SLICES ...]

FOLDER is the abdomen set of `segmentation.py`. The strokes are simulated from the labels in its test/.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from segmentation import overlap, people
from skimage.morphology import skeletonize

import napari_mmreg as mmreg

BACKGROUND = 254


def strokes_on(labels, count):
    """On evenly spaced axial slices: each organ's midline, and a loop three voxels outside the organs.

    An organ that these slices all but miss gets its largest slice too.
    """
    truth, strokes = labels.array, np.zeros(labels.array.shape, np.uint8)
    organs = np.unique(truth)[1:]
    filled = np.flatnonzero(truth.any((1, 2)))
    slices = np.linspace(filled[0], filled[-1], count + 2)[1:-1].astype(int).tolist()
    for areas in (np.sum(truth == organ, (1, 2)) for organ in organs):
        if areas[slices].max() < 0.1 * areas.max():
            slices.append(int(areas.argmax()))
    for z in slices:
        strokes[z][np.rint(ndimage.distance_transform_edt(truth[z] == 0)) == 3] = BACKGROUND
        for organ in organs:
            strokes[z][skeletonize(ndimage.binary_erosion(truth[z] == organ))] = organ
    return mmreg.Labels(strokes, labels.affine, names={BACKGROUND: "background"})


def registered(pair, **options):
    (fixed, truth), (moving, labels) = pair
    return overlap(truth.array, mmreg.register(fixed, moving, **options).warp(labels).array)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("slices", type=int, nargs="*", default=[1, 3, 6])
    arguments = parser.parse_args()
    pairs = list(zip(people(arguments.folder, "fixed"), people(arguments.folder, "moving"), strict=True))
    print(f"no strokes: registered {np.mean([registered(pair) for pair in pairs]):.3f}")
    for count in arguments.slices:
        found, aligned = [], []
        for pair in pairs:
            outlines = [mmreg.segment_strokes(image, strokes_on(labels, count)) for image, labels in pair]
            found += [overlap(labels.array, ours.array) for (_, labels), ours in zip(pair, outlines, strict=True)]
            aligned.append(registered(pair, outlines=outlines))
        print(f"{count} slices: filled {np.mean(found):.3f}, registered {np.mean(aligned):.3f}", flush=True)
    one_painted_pair(pairs)


def one_painted_pair(pairs):
    sides = zip(pairs[0], ("fixed", "moving"), strict=True)
    examples = [(image, strokes_on(labels, 3), side) for (image, labels), side in sides]
    for effort, settings in (("by default", {}), ("with more work", {"trees": 150, "copies": 120})):
        start, cpu = time.perf_counter(), time.process_time()
        model = mmreg.train("segmentation", examples, **settings)
        print(
            f"one painted pair, {effort}: {time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} s of CPU"
        )
        found = [overlap(labels.array, model.segment(image).array) for pair in pairs[1:] for image, labels in pair]
        aligned = [registered(pair, similarity=model) for pair in pairs[1:]]
        print(f"  the other pairs: segmented {np.mean(found):.3f}, registered {np.mean(aligned):.3f}", flush=True)


if __name__ == "__main__":
    main()
