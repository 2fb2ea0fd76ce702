"""Three numbers as a tuple, for kernels."""

from typing import Any

from napari_mmreg.parallel import inline

Vector = tuple[Any, Any, Any]


@inline
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def times(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def _scaled(a: Vector, factor: Any) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def inverted(a: Vector, b: Vector, c: Vector) -> tuple[Any, tuple[Vector, Vector, Vector]]:
    """The determinant of the matrix with these columns, and the rows of its inverse."""
    determinant = dot(a, cross(b, c))
    factor = 1 / determinant
    return determinant, (_scaled(cross(b, c), factor), _scaled(cross(c, a), factor), _scaled(cross(a, b), factor))
