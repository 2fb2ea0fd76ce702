"""A generated abdomen in contrast CT and T2 MR, with organ labels and a known deformation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, Transform
from napari_mmreg.parallel import map_chunks

ORGANS = {1: "liver", 2: "right kidney", 3: "left kidney", 4: "spleen", 5: "spine"}
EXTENT_MM = (256.0, 256.0, 320.0)
"""The field of view along (z, y, x), whatever the shape."""

_SLICE_Z_MM = 8.0  # the plane of the 2D phantom, which cuts every organ
_TISSUES = {  # Hounsfield units, MR signal, and the strength of the texture in each
    "fat": (-100, 820, 25, 60),
    "muscle": (45, 170, 20, -35),
    "lung": (-820, 40, 70, 15),
    "liver": (115, 260, 14, -25),
    "vessel": (240, 60, 0, 0),
    "spleen": (140, 500, 14, -45),
    "cortex": (210, 540, 18, -40),
    "medulla": (95, 700, 18, -40),
    "fluid": (10, 1100, 0, 0),
    "bowel": (70, 400, 40, -110),
    "gas": (-900, 15, 0, 0),
    "bone": (750, 50, 80, 0),
    "marrow": (290, 360, 70, -60),
    "disc": (85, 700, 0, 0),
}


@dataclass(frozen=True)
class Phantom:
    """One person, scanned twice. All five images share a grid."""

    fixed: Image
    """CT, in Hounsfield units."""
    moving: Image
    """MR, in another pose."""
    aligned: Image
    """MR in the CT's pose: what a perfect registration gives, with its own noise."""
    fixed_labels: Image
    moving_labels: Image
    transform: Transform
    """The truth: it maps fixed points to moving points, and does not fold."""

    def organ_points(self) -> np.ndarray:
        """The fixed points of all labelled voxels, at which to compare a result with `transform`."""
        return self.fixed.grid.to_world(np.argwhere(self.fixed_labels.array))


def phantom(shape: Sequence[int] = (64, 64, 80), *, seed: int = 0, bend: float = 1.0, pose: float = 1.0) -> Phantom:
    """Generate a 2D or 3D phantom. Shapes in the proportions 4:5 and 4:4:5 have isotropic voxels.

    Each `seed` is another person. `bend`, from 0 to 1, scales the deformation (about 7 mm on average), and `pose`
    the rigid motion (about 4° and 8 mm).
    """
    ndim = len(shape)
    if ndim not in (2, 3) or not 0 <= bend <= 1:
        raise InputError(f"a phantom needs a 2D or 3D shape and a bend from 0 to 1, not {shape} and {bend}")
    spacing = np.array(EXTENT_MM[-ndim:]) / shape
    grid = Grid.aligned(shape, spacing, (spacing - EXTENT_MM[-ndim:])[::-1] / 2)
    rng = np.random.default_rng(seed)
    person = _Person(rng)
    turn, shift = rng.normal(size=3 if ndim == 3 else 1), rng.normal(size=ndim)
    motion = LinearTransform.rigid(pose * 0.07 * turn / np.linalg.norm(turn), pose * 8 * shift / np.linalg.norm(shift))
    # Control points that move by less than 0.4 of their spacing cannot fold space.
    truth = _random_spline(rng, ndim, 60.0, 22.0 * bend).then(motion)
    ct, aligned, fixed_labels = _scan(person, grid, truth, (seed, 0))
    _, mr, moving_labels = _scan(person, grid, LinearTransform.identity(ndim), (seed, 1))
    return Phantom(
        Image(ct, grid.affine, "phantom CT", "CT"),
        Image(mr, grid.affine, "phantom MR", "MR"),
        Image(aligned, grid.affine, "phantom MR aligned", "MR"),
        Image(fixed_labels, grid.affine, "phantom CT organs"),
        Image(moving_labels, grid.affine, "phantom MR organs"),
        truth,
    )


def _random_spline(rng: np.random.Generator, ndim: int, spacing_mm: float, bound: float) -> BSplineTransform:
    reach = np.full(ndim, 200 + 2 * spacing_mm)
    lattice = Grid.covering(np.array([-reach, reach]), spacing_mm)
    return BSplineTransform(Image(rng.uniform(-bound, bound, (*lattice.shape, ndim)), lattice.affine), voxel_mm=4.0)


def _displacement(spline: BSplineTransform, points: np.ndarray) -> np.ndarray:
    """Three smooth random fields, shaped (3, count)."""
    return (spline.map_chunk(points) - points).T.astype(np.float32, order="C")


class _Person:
    """Anatomy as signed distances in millimetres, so that edges have partial volume at any resolution."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.build = _random_spline(rng, 3, 55.0, 16.0)
        self.loops, self.grain = _random_spline(rng, 3, 15.0, 5.0), _random_spline(rng, 3, 8.0, 5.0)
        self.size = rng.uniform(0.97, 1.06, 3)
        self.offsets_mm, self.scales = rng.uniform(-4, 4, (6, 3)), rng.uniform(0.9, 1.1, (6, 3))

    def tissues(self, points: np.ndarray) -> Iterator[tuple[str, int, np.ndarray]]:
        """Each tissue, its label and its distance (negative inside). Later ones cover earlier ones."""
        x, y, z = (points * self.size).T.astype(np.float32) + _displacement(self.build, points)
        loops = _displacement(self.loops, points)

        def ellipsoid(centre: Sequence[float], radii: Sequence[float], organ: int | None = None) -> np.ndarray:
            if organ is not None:
                centre, radii = (centre + self.offsets_mm[organ]).tolist(), (radii * self.scales[organ]).tolist()
            squares = [((at - c) / r) ** 2 for at, c, r in zip((x, y, z), centre, radii, strict=True)]
            radius = np.sqrt(sum(squares)) + 1e-6
            slope = np.sqrt(sum(square / r**2 for square, r in zip(squares, radii, strict=True))) + 1e-6
            return (radius - 1) * radius / slope

        body = ellipsoid((0, 0, 0), (140, 100, 900))
        back = np.minimum(ellipsoid((28, 66, 0), (27, 20, 900)), ellipsoid((-28, 66, 0), (27, 20, 900)))
        cavity = np.maximum(body + 25, -back)
        yield "fat", 0, body
        yield "muscle", 0, np.minimum(body + 13, back)
        yield "fat", 0, cavity
        ribs = np.hypot(body + 19, np.abs((z - 0.35 * y) % 30 - 15)) - 5
        yield "bone", 0, np.maximum.reduce([ribs, -25 - z + 0.35 * y, -y - 60, -back])
        gut = np.maximum.reduce([cavity + 3, y - 5, z - 40, 4 * (0.1 - loops[0])])
        yield "bowel", 0, gut
        yield "gas", 0, np.maximum(gut + 3, 4 * (1.0 - loops[1]))
        lungs = np.minimum(ellipsoid((62, 12, 140), (56, 80, 68)), ellipsoid((-62, 12, 140), (56, 80, 68)))
        yield "lung", 0, np.maximum(lungs, cavity)
        yield "muscle", 0, ellipsoid((18, -25, 125), (48, 40, 45))
        lobes = np.minimum(ellipsoid((-68, -10, 38), (52, 62, 68), 0), ellipsoid((-15, -42, 42), (55, 24, 44), 0))
        liver = np.maximum(lobes, cavity + 2)
        yield "liver", 1, liver
        yield "vessel", 1, np.maximum(liver + 8, 5 * np.hypot(loops[1], loops[2]) - 2)
        yield "fluid", 0, ellipsoid((-42, -46, -12), (12, 16, 22), 1)
        stomach = ellipsoid((58, -28, 35), (28, 25, 42), 2)
        yield "bowel", 0, stomach
        yield "fluid", 0, stomach + 6
        yield "gas", 0, np.maximum(stomach + 6, y + 36)
        yield "spleen", 4, np.maximum(ellipsoid((92, 22, 32), (23, 38, 48), 3), cavity + 2)
        for label, side, height in ((2, -1, -22), (3, 1, -12)):
            kidney = ellipsoid((side * 54, 28, height), (22, 24, 52), label + 2)
            yield "fat", 0, np.maximum(kidney - 4, cavity)
            yield "cortex", label, kidney
            yield "medulla", label, np.maximum(kidney + 7, 4 * (loops[2] - 0.5))
            yield "fluid", label, np.maximum(kidney + 3, ellipsoid((side * 45, 22, height), (10, 7, 20), label + 2))
        yield "vessel", 0, ellipsoid((11, 3, 0), (10, 10, 900))
        yield "vessel", 0, ellipsoid((-17, 4, 0), (11, 8, 900))
        column, canal = ellipsoid((0, 33, 0), (21, 17, 900)), ellipsoid((0, 57, 0), (8, 7, 900))
        level = np.abs((z + 8) % 34 - 17)
        arch = np.maximum(np.minimum(canal - 6, ellipsoid((0, 72, 0), (4, 14, 900))), level - 10)
        yield "bone", 5, np.minimum(column, arch)
        yield "marrow", 5, column + 3
        yield "disc", 5, np.maximum(column, 13 - level)
        yield "fluid", 0, canal


def _scan(person: _Person, grid: Grid, to_body: Transform, seed: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """The CT, MR and labels of the person in one pose."""
    ct, mr = np.empty(grid.shape, np.float32), np.empty(grid.shape, np.float32)
    labels = np.empty(grid.shape, np.uint8)
    edge_mm = 1.2 * float(grid.spacing_mm.mean())
    coil = _random_spline(np.random.default_rng(seed), grid.ndim, 150.0, 0.4)

    def work(start: int, stop: int) -> None:
        scanner = grid[start:stop].points().reshape(-1, grid.ndim)
        points = np.pad(to_body.map_chunk(scanner), ((0, 0), (0, 3 - grid.ndim)), constant_values=_SLICE_Z_MM)
        grain = _displacement(person.grain, points)[0]
        density, signal, ids = np.full_like(grain, -1000), np.zeros_like(grain), np.zeros(len(grain), np.uint8)
        for tissue, label, distance in person.tissues(points):
            hounsfield, brightness, ct_texture, mr_texture = _TISSUES[tissue]
            share = np.clip(0.5 - distance / edge_mm, 0, 1)
            density += share * (hounsfield + ct_texture * grain - density)
            signal += share * (brightness + mr_texture * grain - signal)
            ids[distance < 0] = label
        noise = np.random.default_rng((*seed, start)).standard_normal((3, len(ids)), np.float32)
        rician = np.hypot(signal * np.exp(_displacement(coil, scanner)[0]) + 12 * noise[1], 12 * noise[2])
        for array, values in ((ct, density + 8 * noise[0]), (mr, rician), (labels, ids)):
            array[start:stop] = values.reshape(-1, *grid.shape[1:])

    map_chunks(work, grid.shape[0], 32768 * grid.shape[0] // grid.size)
    return ct, mr, labels
