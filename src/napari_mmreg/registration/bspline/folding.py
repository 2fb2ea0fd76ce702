"""Keeping the deformation invertible, by the Jacobians at the corners of the control lattice's cells.

The spline's own Jacobian is a local average of these, so it keeps further from 0 than they do.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from napari_mmreg.geometry.vectors import Vector, cross, dot
from napari_mmreg.parallel import check_cancelled, inline, kernel, map_chunks
from napari_mmreg.preparation.lookup import SAMPLES_PER_CHUNK
from napari_mmreg.registration.bspline.lattice import Lattice

_RESISTED = np.float32(0.25)  # refinement pushes back on determinants below this
_ALLOWED = 0.05
_RIM = 3  # control points at rest, so that ITK's spline ends smoothly


@inline
def _edge(c: np.ndarray, at: int, step: int, per_voxel: np.float32) -> Vector:
    return (
        (c[at + step] - c[at]) * per_voxel,
        (c[at + step + 1] - c[at + 1]) * per_voxel,
        (c[at + step + 2] - c[at + 2]) * per_voxel,
    )


@inline
def _push(gradient: np.ndarray, at: int, step: int, direction: Vector, size: np.float32) -> None:
    for axis in range(3):
        gradient[at + step + axis] += size * direction[axis]
        gradient[at + axis] -= size * direction[axis]


@kernel
def resist_folds(
    controls: np.ndarray, spacing: float, weight: float, gradient: np.ndarray, lowest: np.ndarray, start: int, stop: int
) -> float:
    """A penalty on small determinants in some planes. Adds its gradient, and lowers `lowest` to each point's least."""
    nz, ny, nx, _ = controls.shape
    c, g, low = controls.ravel(), gradient.ravel(), lowest.ravel()
    k, one, penalty = np.float32(1 / spacing), np.float32(1), 0.0
    for z in range(start, stop):
        steps_z = (4 * ny * nx * (z < nz - 1), -4 * ny * nx * (z > 0))
        for y in range(ny):
            steps_y = (4 * nx * (y < ny - 1), -4 * nx * (y > 0))
            for x in range(nx):
                steps_x, at = (4 * (x < nx - 1), -4 * (x > 0)), 4 * ((z * ny + y) * nx + x)
                ez = _edge(c, at, steps_z[0], k), _edge(c, at, steps_z[1], -k)
                ey = _edge(c, at, steps_y[0], k), _edge(c, at, steps_y[1], -k)
                ex = _edge(c, at, steps_x[0], k), _edge(c, at, steps_x[1], -k)
                bound = max(dot(ez[0], ez[0]), dot(ez[1], ez[1])) + max(dot(ey[0], ey[0]), dot(ey[1], ey[1]))
                if bound + max(dot(ex[0], ex[0]), dot(ex[1], ex[1])) < 0.4:  # then no determinant is below 0.25
                    continue
                for i in range(2):
                    a = ez[i][0] + one, ez[i][1], ez[i][2]
                    for j in range(2):
                        b = ey[j][0], ey[j][1] + one, ey[j][2]
                        ab = cross(a, b)
                        for m in range(2):
                            d = ex[m][0], ex[m][1], ex[m][2] + one
                            lack = _RESISTED - dot(ab, d)
                            if lack > 0:
                                low[at // 4] = min(low[at // 4], _RESISTED - lack)
                                penalty += weight * lack * lack
                                size = np.float32(-2 * weight) * lack * k
                                _push(g, at, steps_z[i], cross(b, d), size * (1 - 2 * i))
                                _push(g, at, steps_y[j], cross(d, a), size * (1 - 2 * j))
                                _push(g, at, steps_x[m], ab, size * (1 - 2 * m))
    return penalty


def unfolded(lattice: Lattice, rim: int = 0) -> Lattice:
    """Smooth the control points around every near-fold until none is left. The outermost `rim` stay as they are."""
    controls, unused = lattice.controls.copy(), np.zeros_like(lattice.controls)
    last = np.array(controls.shape[:3])[:, None] - 1
    margin = np.minimum(rim, last)
    around = np.argwhere(ndimage.generate_binary_structure(3, 1)).T[:, :, None] - 1
    for attempt in range(1, 100_000):
        lowest = np.ones(controls.shape[:3], np.float32)
        map_chunks(
            partial(resist_folds, controls, lattice.spacing, 0.0, unused, lowest),
            len(controls),
            2 * SAMPLES_PER_CHUNK // lowest[0].size,
        )
        if not len(bad := np.flatnonzero(lowest < _ALLOWED)):
            break
        check_cancelled()
        near = np.clip(
            np.array(np.unravel_index(bad, lowest.shape))[:, None] + around, margin[:, None], (last - margin)[:, None]
        )
        near = near.reshape(3, -1)
        for _ in range(1 + attempt // 2):
            mean = controls[tuple(np.clip(near[:, None] + around, 0, last[:, None]))].mean(0)
            controls[tuple(near)] = (controls[tuple(near)] + mean) / 2
        if attempt > 20:  # smoothing nearly always suffices; shrinking always does
            controls *= 0.97
    return replace(lattice, controls=controls)


def faded_out(lattice: Lattice) -> Lattice:
    """Add control points that bring the deformation to rest outside the working grid, and unfold the whole.

    The result is invertible everywhere, not only over the fixed scan.
    """
    controls = lattice.controls
    for axis in range(3 - lattice.ndim, 3):
        faces = controls.take([0, -1], axis)
        width = int(
            2.5 * np.abs(faces[..., axis]).max() / lattice.spacing + 0.5 * np.abs(faces).max() / lattice.spacing
        )
        ramp = np.append(np.zeros(_RIM), np.arange(1, width + 1) / (width + 1)).astype(np.float32)
        ramp = ramp.reshape([-1 if other == axis else 1 for other in range(4)])
        before, after = np.split(faces, 2, axis)
        controls = np.concatenate([before * ramp, controls, after * np.flip(ramp)], axis)
    return unfolded(replace(lattice, controls=controls), _RIM)
