"""Sixteen float32 values that numba kernels treat as one number.

LLVM maps the type onto whatever vector registers the processor has. Kernels use + - * / and `abs` on it, with plain
numbers broadcast. Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # untyped, as callers do not pass an intrinsic's first parameter

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_FAST = ("contract", "reassoc", "arcp", "nsz", "nnan")


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    return _shuffle(builder, builder.insert_element(_VECTOR(ir.Undefined), number, _INT(0)), [0] * LANES)


def _call(builder: Any, name: str, vector: Any) -> Any:
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v16f32"
    )
    return builder.call(function, [vector])


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    element = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(element, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())


def _is_storage(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in (types.float32, types.int8)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Sixteen consecutive elements of a float32 or int8 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_pointer(context, builder, array, *arguments), align=1)
        return vector if array.dtype == types.float32 else builder.sitofp(vector, _VECTOR)

    return (_lanes(array, types.intp), generate) if _is_storage(array) else None


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write sixteen consecutive elements. For an int8 array the values are rounded, and must be within its range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[2]
        if array.dtype == types.int8:
            whole = builder.fptosi(_call(builder, "rint", vector), ir.VectorType(_INT, LANES))
            vector = builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
        builder.store(vector, _pointer(context, builder, array, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return (types.void(array, types.intp, _lanes), generate) if _is_storage(array) else None


def _unary(operation: Callable[[Any, Any], Any], result: Any = _lanes) -> Any:
    def define(typing: Any, a: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, _broadcast(context, builder, arguments[0], a))

        return result(a), generate

    return intrinsic(define)


def _binary(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def define(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, *(_broadcast(context, builder, *x) for x in zip(arguments, (a, b), strict=True)))

        return _lanes(a, b), generate

    return intrinsic(define)


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST)


def _select(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _halve(builder: Any, vector: Any, operation: Callable[[Any, Any, Any], Any], down_to: int) -> Any:
    while (half := vector.type.count // 2) >= down_to:
        low, high = (_shuffle(builder, vector, list(range(start, start + half))) for start in (0, half))
        vector = operation(builder, low, high)
    return vector


def _reduction(operation: Callable[[Any, Any, Any], Any]) -> Any:
    return _unary(lambda builder, a: builder.extract_element(_halve(builder, a, operation, 1), _INT(0)), types.float32)


splat = _unary(lambda builder, a: a)
"""One number in every lane."""
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a))
floor = _unary(lambda builder, a: _call(builder, "floor", a))
minimum = _binary(_select("<"))
maximum = _binary(_select(">"))
total = _reduction(_arithmetic("fadd"))
"""The sum of the lanes."""
least = _reduction(_select("<"))
"""The smallest lane."""


def _sum_fours(builder: Any, vector: Any) -> Any:
    for partner in (1, 2):
        vector = builder.fadd(vector, _shuffle(builder, vector, [lane ^ partner for lane in range(LANES)]))
    return vector


sum_fours = _unary(_sum_fours)
"""In each lane, the sum of its run of four."""


@intrinsic
def sum_vectors(typing: Any, value: Any) -> Any:
    """Read the lanes as four vectors (x, y, z, unused), and return their sum as (x, y, z)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        summed = _halve(builder, arguments[0], _arithmetic("fadd"), 4)
        parts = [builder.extract_element(summed, _INT(axis)) for axis in range(3)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float32, 3)(_lanes), generate


@intrinsic
def repeat_vector(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """The vector (x, y, z, 0), four times over."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _VECTOR([0.0] * LANES)
        for axis, part in enumerate(arguments):
            vector = builder.insert_element(vector, part, _INT(axis))
        return _shuffle(builder, vector, [0, 1, 2, 3] * 4)

    return _lanes(types.float32, types.float32, types.float32), generate


def _teach(python_operator: Any, operation: Callable[..., Any]) -> None:
    """Unlike `overload`, this compiles no function of its own for each mix of types."""

    class Typing(templates.AbstractTemplate):
        def generic(self, kinds: Any, keywords: Any) -> Any:
            return _lanes(*kinds) if _lanes in kinds else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = zip(arguments, signature.args, strict=True)
        return operation(builder, *(_broadcast(context, builder, *value) for value in values))

    templates.infer_global(python_operator)(Typing)
    binary = (_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)
    for kinds in [(_lanes,)] if python_operator is abs else binary:
        extending.lower_builtin(python_operator, *kinds)(generate)


_teach(abs, lambda builder, a: _call(builder, "fabs", a))
for _name, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    for _operator in _operators:
        _teach(_operator, _arithmetic(_name))
