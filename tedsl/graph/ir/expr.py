"""The nodes of a graph. They are never changed once made, and hash by identity.

A node used twice is computed once, in the innermost branch or function that holds all its uses.
Every node has `children` and `with_children`, and works with `match`. A node has no truth value,
so write `node is None`. The exception is the result of `==` or `!=`: as a value it is element-wise,
and as a truth value it says whether two nodes are one, which is what dicts and `in` ask.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from tedsl.errors import DTypeError, TedslError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.arrays import copied
from tedsl.graph.ir.attrs import frozen_attrs
from tedsl.graph.ir.types import GlobalTypeVar, TensorType, Type, TypeVar, as_type
from tedsl.graph.lazy import lookup
from tedsl.lang import Value
from tedsl.lang.numpy_syntax import NumPySyntax, syntax
from tedsl.lang.sizes import check_name

if TYPE_CHECKING:
    from tedsl.graph.ir.module import Module
    from tedsl.graph.ops.op import Op


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Expr, *other: Any) -> Any:
        return lookup("get_op")(name)(*((*other, self) if reflected else (self, *other)))

    return method


def _comparison(name: str, when_same: bool) -> Callable[[Expr, Any], Any]:
    def method(self: Expr, other: Any) -> Any:
        if self.is_function or not isinstance(other, _COMPARABLE):
            return NotImplemented
        op = lookup("get_op")(name)
        try:
            call = op(self, other) if isinstance(other, _SCALARS) else Call(op, (self, other))
        except TedslError:
            return NotImplemented
        same = self is other or (self.truth is not None and self.truth is other)
        call.truth = same is when_same
        return call

    return method


def _connective(name: str, on_truths: Callable[[bool, bool], bool]) -> Callable[[Expr, Any], Call]:
    def method(self: Expr, other: Any) -> Call:
        call, theirs = lookup("get_op")(name)(self, other), getattr(other, "truth", other)
        if self.truth is not None and isinstance(theirs, bool):
            call.truth = on_truths(self.truth, theirs)
        return call

    return method


class Expr(NumPySyntax):
    """A graph value: a tensor, a tuple, a function, or a value of an algebraic data type."""

    children: tuple[Expr, ...] = ()
    cached_type: Type | None = None
    """Kept by `type_of`, for a node whose type does not depend on where it is used."""
    truth: bool | None = None
    """What `bool` gives, for a call that `==` or `!=` made."""
    is_function = False

    def with_children(self, children: Sequence[Any]) -> Expr:
        """A node like this one, with other `children`."""
        return self

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _connective("bitwise_and", operator.and_)
    __or__ = __ror__ = _connective("bitwise_or", operator.or_)
    __xor__ = __rxor__ = _connective("bitwise_xor", operator.xor)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __eq__, __ne__ = _comparison("equal", True), _comparison("not_equal", False)
    __hash__ = object.__hash__
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("bitwise_not"), _operator("abs")
    astype = _operator("cast")

    @property
    def checked_type(self) -> Type:
        """The same as `graph.type_of(self)`."""
        return lookup("type_of")(self)

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._tensor_type("shape").shape

    @property
    def dtype(self) -> str:
        return self._tensor_type("dtype").dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _tensor_type(self, wanted: str) -> TensorType:
        if not isinstance(found := self.checked_type, TensorType):
            raise DTypeError(f"a value of type {found} is not a tensor, so it has no {wanted}")
        return found

    def _is_tensor(self) -> bool:
        """False also where the type is not known yet, as for a parameter with no annotation."""
        with suppress(TedslError):
            return not isinstance(self, Tuple) and isinstance(self.checked_type, TensorType)
        return False

    def __len__(self) -> int:
        return syntax("length")(self) if self._is_tensor() else lookup("field_count")(self)

    def __getitem__(self, key: object) -> Expr:
        """A field of a tuple, or what NumPy's index takes from a tensor."""
        if not isinstance(key, int | np.integer) or self._is_tensor():
            return syntax("getitem")(self, key)
        return TupleGetItem(self, int(key) + len(self) if key < 0 else int(key))

    def __iter__(self) -> Iterator[Expr]:
        return iter([self[index] for index in range(len(self))])

    def __bool__(self) -> bool:
        if self.truth is not None:
            return self.truth
        raise DTypeError(
            "a graph value has no truth value until the graph runs, so Python's if, and, or and "
            "not cannot use it; write graph.If(condition, a, b) or graph.where"
        )

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __repr__(self) -> str:
        return lookup("show_expr")(self)

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay's name for `repr`."""
        return repr(self)


_SCALARS = (int, float, np.generic, Value)
_COMPARABLE = (Expr, np.ndarray, list, tuple, *_SCALARS)


class Var(Expr):
    """A parameter, or a name bound by `Let` or a pattern. Two of one name are still two."""

    __match_args__ = ("name", "type_annotation")

    def __init__(self, name: str, type_annotation: Type | None = None) -> None:
        self.name = self.name_hint = check_name(name)
        self.type_annotation = None if type_annotation is None else as_type(type_annotation)


class Constant(Expr):
    """A tensor whose value is known: `data`, a read-only C-ordered copy. See `const`."""

    __match_args__ = ("data",)

    def __init__(self, data: Any) -> None:
        self._hold(copied(data))

    def _hold(self, data: np.ndarray) -> None:
        self.cached_type = TensorType(np.shape(data), data.dtype)
        self.data = np.asarray(data, self.cached_type.dtype, order="C").view()
        self.data.flags.writeable = False


def adopted(data: np.ndarray) -> Constant:
    """A constant that holds this very array, to which nothing may write afterwards."""
    constant = object.__new__(Constant)
    constant._hold(data)
    return constant


class Literal(Constant):
    """A Python number as an operand, like the 2 of `x * 2`. It is weak, as in NumPy.

    The operator is given `number` itself and not a tensor, so a pass must leave a literal in its
    call, and never turn it into a parameter. `data` is what `const(number)` would hold.
    """

    def __init__(self, number: bool | int | float) -> None:
        self._hold(copied(number, "uint64" if _needs_uint64(number) else None))
        self.number = number


def _needs_uint64(number: float) -> bool:
    return isinstance(number, int) and number >= 2**63


class Tuple(Expr):
    """Several values as one."""

    __match_args__ = ("fields",)

    def __init__(self, fields: Iterable[Any]) -> None:
        self.fields = self.children = tuple(map(as_expr, fields))

    def with_children(self, children: Sequence[Any]) -> Expr:
        return Tuple(children)


class TupleGetItem(Expr):
    """Field `index` of a tuple, counted from 0."""

    __match_args__ = ("tuple_value", "index")

    def __init__(self, tuple_value: Expr, index: int) -> None:
        if not isinstance(index, int | np.integer) or index < 0:
            raise DTypeError(f"the index of a field must be an int from 0 up, but got {index!r}")
        self.tuple_value, self.index = as_expr(tuple_value), int(index)
        self.children = (self.tuple_value,)

    def with_children(self, children: Sequence[Any]) -> Expr:
        return TupleGetItem(children[0], self.index)


class Call(Expr):
    """A call to an operator, a constructor, or any value that is a function.

    For an operator, `attrs` holds each argument that is not a graph value, defaults included, and
    `args` holds the others, in the order of the signature. A list of tensors is one `Tuple`.
    """

    __match_args__ = ("op", "args", "attrs")

    def __init__(
        self, op: Op | Expr, args: Iterable[Any], attrs: Mapping[str, Any] | None = None
    ) -> None:
        self.op: Any = op
        self.args = tuple(map(as_expr, args))
        if isinstance(op, Expr):
            if attrs:
                raise GraphError("only a call to an operator can have attributes")
            self.children = (op, *self.args)
        elif hasattr(op, "complete_attrs"):
            self.children, attrs = self.args, op.complete_attrs(len(self.args), attrs or {})
        else:
            raise DTypeError(f"cannot call {op!r}; graph.register_op makes a function an operator")
        self.attrs = frozen_attrs(attrs)

    def with_children(self, children: Sequence[Any]) -> Expr:
        if isinstance(self.op, Expr):
            return Call(children[0], children[1:])
        call = object.__new__(Call)
        call.op, call.attrs = self.op, self.attrs
        call.args = call.children = tuple(children)
        return call

    def with_attrs(self, **changes: Any) -> Call:
        """This call to an operator, with some attributes changed."""
        return Call(self.op, self.args, {**self.attrs, **changes})


def is_op_call(node: object, *names: str) -> TypeGuard[Call]:
    """Whether a node is a call to an operator and, if names are given, to one of those."""
    if not isinstance(node, Call) or isinstance(node.op, Expr):
        return False
    return not names or node.op.name in names


class Function(Expr):
    """A function, which may use the variables around it.

    It is polymorphic in its `type_params`, and in each `te.var` that is a size of a parameter.
    `attrs` are notes for passes and executors, such as that the body is one fused group.
    """

    __match_args__ = ("params", "body")
    is_function = True

    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        ret_type: Type | None = None,
        type_params: Iterable[TypeVar] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.params = listed(params, Var, "the parameters of a function")
        if len(set(self.params)) < len(self.params):
            twice = next(p for n, p in enumerate(self.params) if p in self.params[:n])
            raise GraphError(f"{twice.name!r} is listed twice among the parameters of a function")
        self.body = as_expr(body)
        self.ret_type = None if ret_type is None else as_type(ret_type)
        self.type_params = listed(type_params or (), TypeVar, "the type parameters of a function")
        self.attrs = frozen_attrs(attrs)
        self.children = (*self.params, self.body)

    def with_children(self, children: Sequence[Any]) -> Function:
        return Function(children[:-1], children[-1], self.ret_type, self.type_params, self.attrs)

    def with_body(self, body: Expr) -> Function:
        return self.with_children((*self.params, body))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (lookup("Module").from_expr(self), "main")


GROUP = {"Primitive": 1}
"""The attributes of a function that is one fused group."""


def is_group_call(node: Expr) -> TypeGuard[Call]:
    return isinstance(node, Call) and isinstance(node.op, Function) and "Primitive" in node.op.attrs


class Let(Expr):
    """`body`, with `var` standing for `value`. If `value` is a `Function`, it may call `var`."""

    __match_args__ = ("var", "value", "body")

    def __init__(self, var: Var, value: Any, body: Any) -> None:
        (self.var,) = listed([var], Var, "what Let binds")
        self.value, self.body = as_expr(value), as_expr(body)
        self.children = (self.var, self.value, self.body)

    def with_children(self, children: Sequence[Any]) -> Expr:
        return Let(*children)


class If(Expr):
    """One of two values, chosen by a rank-0 bool. The other is not computed."""

    __match_args__ = ("cond", "true_branch", "false_branch")

    def __init__(self, cond: Any, true_branch: Any, false_branch: Any) -> None:
        self.children = (as_expr(cond), as_expr(true_branch), as_expr(false_branch))
        self.cond, self.true_branch, self.false_branch = self.children

    def with_children(self, children: Sequence[Any]) -> Expr:
        return If(*children)


class GlobalVar(Expr):
    """The name of a function of a module. `module` is the last that it was defined in."""

    __match_args__ = ("name",)
    is_function = True

    def __init__(self, name: str) -> None:
        self.name = self.name_hint = check_name(name)
        self.module: Module | None = None


def listed(items: Any, kind: type, role: str) -> tuple[Any, ...]:
    """`items` as a tuple, once it is sure that each is a `kind`."""
    if isinstance(items, Expr | str) or not isinstance(items, Iterable):
        raise DTypeError(f"{role} must be a list, but got {type(items).__name__}")
    items = tuple(items)
    for item in items:
        if not isinstance(item, kind):
            raise DTypeError(f"{role}: expected a {kind.__name__}, but got {type(item).__name__}")
    return items


def var(
    name: str, shape: Any = None, dtype: DTypeLike = "float32", type_annotation: Type | None = None
) -> Var:
    """A variable: a tensor of this shape and dtype, or a value of the type given as `shape`.

    With no shape it is untyped, and gets its type, dtype included, from how it is used.

    >>> from tedsl import graph
    >>> graph.type_of(graph.var("x", (graph.Any(), 3)))
    Tensor[(?, 3), float32]
    """
    if shape is None or isinstance(shape, Type | GlobalTypeVar):
        return Var(name, type_annotation if shape is None else as_type(shape))
    return Var(name, TensorType(shape, dtype))


def const(value: Any, dtype: DTypeLike | None = None) -> Constant:
    """A copy of an array, a number or nested lists of numbers, as a graph value.

    Without `dtype`, NumPy values keep theirs, and Python numbers are 32-bit if they fit.

    >>> from tedsl import graph
    >>> graph.type_of(graph.const([1, 2])), graph.type_of(graph.const(2**40))
    (Tensor[(2,), int32], Tensor[(), int64])
    """
    return adopted(copied(value.data if isinstance(value, Constant) else value, dtype))


def as_expr(value: Any) -> Expr:
    """A graph value as it is, a list or tuple as a `Tuple`, and a number or array as a constant."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, list | tuple):
        return Tuple(value)
    if isinstance(value, int | float | np.generic | np.ndarray):
        return const(value)
    given = type(value).__name__
    hint = '; its main function is mod["main"]' if given == "Module" else ""
    raise DTypeError(f"expected a graph value, a number or an array, but got {given}{hint}")
