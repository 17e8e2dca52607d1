"""NumPy's broadcasting, over static and symbolic sizes."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl.arith import simplify
from tedsl.errors import ShapeError
from tedsl.ir import ONE, ZERO, Compare, Const, Expr, Select, any_of
from tedsl.lang import functions
from tedsl.lang.compute import compute, keeping_requirements
from tedsl.lang.requirements import require
from tedsl.lang.sizes import as_shape, decided
from tedsl.lang.tensor import Tensor
from tedsl.lang.value import Value, as_index, size_value


def broadcast_shapes(*shapes: Sequence[Any], name: str = "broadcast") -> tuple[Any, ...]:
    """The shape that all of these broadcast to. What cannot be decided is checked at the call."""
    message = f"{name}: cannot broadcast shapes {' and '.join(str(tuple(s)) for s in shapes)}"
    rank = max(map(len, shapes), default=0)
    result: list[Expr] = [ONE] * rank
    for shape in shapes:
        for axis, size in enumerate(as_shape(shape, name), rank - len(shape)):
            result[axis] = _join(result[axis], size, message)
    return tuple(map(size_value, result))


def _join(a: Expr, b: Expr, message: str) -> Expr:
    if a is b or ONE in (a, b):
        return b if a is ONE else a
    if isinstance(a, Const) and isinstance(b, Const):
        raise ShapeError(message)
    if decided(Value(Compare("eq", a, b))):
        return a
    fits = any_of(Compare("eq", a, b), Compare("eq", a, ONE), Compare("eq", b, ONE))
    require(Value(fits), message)
    if isinstance(a, Const) or isinstance(b, Const):
        return a if isinstance(a, Const) else b
    return simplify(Select(Compare("ne", a, ONE), a, b))


def broadcast_index(
    shape: Sequence[Any], to: Sequence[Any], index: Sequence[Any]
) -> tuple[Any, ...]:
    """Where element `index` of the broadcast shape `to` lies in an operand of shape `shape`."""
    skipped = len(to) - len(shape)
    result = []
    for given, target, position in zip(shape, to[skipped:], index[skipped:], strict=True):
        size, at = as_index(given, "a size"), as_index(position, "an index")
        if size is ONE:
            at = ZERO
        elif not isinstance(size, Const) and size is not as_index(target, "a size"):
            at = Select(Compare("ne", size, ONE), at, ZERO)
        result.append(Value(at, "index"))
    return tuple(result)


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "elementwise") -> Tensor:
    """Apply a function of scalars to tensors, broadcast together. Other operands pass through."""
    shape = broadcast_shapes(*(x.shape for x in operands if isinstance(x, Tensor)), name=name)

    def element(operand: Any, index: tuple[Any, ...]) -> Any:
        if isinstance(operand, Tensor):
            return operand[broadcast_index(operand.shape, shape, index)]
        return operand

    return compute(shape, lambda *index: function(*(element(x, index) for x in operands)), name)


@keeping_requirements
def compare(a: Tensor, b: object, equal: bool) -> Tensor:
    """`a == b` if `equal`, and otherwise `a != b`, element by element."""
    return (functions.equal if equal else functions.not_equal)(a, b)
