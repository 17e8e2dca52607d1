"""Tensors and the operations that produce them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tedsl.errors import BoundsError, DTypeError, ShapeError
from tedsl.ir import Buffer, Check, Expr, Load, dtypes
from tedsl.lang.definition import Definition, buffers_read, main_reduction, recurrent_reduction
from tedsl.lang.numpy_syntax import NumPySyntax, is_in_formula, syntax
from tedsl.lang.value import Array, Axis, Operand, Value, as_index, size_value

_MOST_UNPACKED = 64


class Output(Buffer):
    """The buffer behind a tensor."""

    op: Operation
    tensor: Tensor


class Operation:
    """What produces one or more tensors: a definition, or for a placeholder none."""

    serials = itertools.count()

    def __init__(
        self,
        name: str,
        buffers: Iterable[Output],
        definition: Definition | None = None,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.serial = next(self.serials)
        self.buffers = tuple(buffers)
        self.definition = definition
        self.tag = tag
        self.attrs = dict(attrs or {})
        self.requirements: tuple[Check, ...] = ()
        self._read: tuple[Sequence[object], Sequence[Buffer]] = [], []
        for buffer in self.buffers:
            buffer.op, buffer.tensor = self, Tensor(buffer)

    def redefined(self, definition: Definition) -> Operation:
        """A stand-in for this operation, with the same tensors, as a schedule has rewritten it."""
        if definition is self.definition:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), definition=definition)
        return twin

    def __deepcopy__(self, memo: object = None) -> Operation:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> Any:
        raise DTypeError(
            f"cannot pickle {self.name}: tensors and schedules belong to the process that made "
            "them; pickle the built kernel, or a function that defines the computation"
        )

    @property
    def axis(self) -> tuple[Axis, ...]:
        """The loops of the definition, outermost first."""
        return tuple(map(Axis, self.definition.axes)) if self.definition else ()

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        """The axes of a compute's only outer reduction, or of the main one of a recurrence."""
        own = self.definition
        reduction = own and (main_reduction(own) or recurrent_reduction(own))
        return tuple(map(Axis, reduction.ranges)) if reduction else ()

    @property
    def inputs(self) -> list[Output]:
        """The buffers that must exist before this runs."""
        sizes = [size for buffer in self.buffers for size in buffer.shape]
        roots = [*filter(None, [self.definition]), *sizes, *self.requirements]
        if roots != self._read[0]:
            self._read = roots, buffers_read(*roots)
        return [b for b in self._read[1] if isinstance(b, Output) and b.op is not self]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [buffer.tensor for buffer in self.inputs]

    @property
    def num_outputs(self) -> int:
        return len(self.buffers)

    def output(self, index: int) -> Tensor:
        if not -len(self.buffers) <= index < len(self.buffers):
            raise BoundsError(f"{self.name} has {len(self.buffers)} outputs, so none is {index}")
        return self.buffers[index].tensor

    def __repr__(self) -> str:
        return f"{self.definition.kind if self.definition else 'placeholder'}({self.name!r})"


def _augmented(operate: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    return lambda self, other: syntax("augmented")(self, operate(self, other), symbol)


class Tensor(NumPySyntax, Array):
    """An array whose contents are defined, not yet computed. Index it to read an element."""

    def __init__(self, buffer: Output) -> None:
        self.buffer = buffer

    @cached_property
    def shape(self) -> tuple[Any, ...]:
        """A Python int for each static size, and an expression for each other one."""
        return tuple(map(size_value, self.buffer.shape))

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def dtype(self) -> str:
        return dtypes.NAMES[self.buffer.dtype]

    @property
    def ndim(self) -> int:
        return len(self.buffer.shape)

    @property
    def op(self) -> Operation:
        return self.buffer.op

    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple | list) else (key,)
        return self(*indices) if _is_formula(indices) else syntax("getitem")(self, key)

    def __call__(self, *indices: Any) -> Any:
        """An element, as a formula reads it."""
        return _index(self, (), indices)

    def _elementwise(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Tensor:
        return syntax("elementwise")(function, *operands, name=function.__name__)

    def __matmul__(self, other: Any) -> Any:
        return np.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, self)

    __iadd__, __isub__ = _augmented(operator.add, "+="), _augmented(operator.sub, "-=")
    __imul__, __imatmul__ = _augmented(operator.mul, "*="), _augmented(operator.matmul, "@=")
    __ipow__, __itruediv__ = _augmented(operator.pow, "**="), _augmented(operator.truediv, "/=")
    __imod__, __ifloordiv__ = _augmented(operator.mod, "%="), _augmented(operator.floordiv, "//=")
    __iand__, __ior__ = _augmented(operator.and_, "&="), _augmented(operator.or_, "|=")
    __ixor__, __ilshift__ = _augmented(operator.xor, "^="), _augmented(operator.lshift, "<<=")
    __irshift__ = _augmented(operator.rshift, ">>=")

    def __len__(self) -> int:
        return syntax("length")(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(syntax("unstack")(self))

    def __float__(self) -> float:
        return float(self.as_value())

    def __int__(self) -> int:
        return int(self.as_value())

    def as_value(self) -> Value:
        return _Row(self, ()).as_value()

    def __bool__(self) -> bool:
        if self.ndim:
            raise DTypeError(
                f"the tensor {self.name} has no truth value, so Python's if, and, or, max and min "
                "cannot use it; use np.where, np.maximum or np.minimum, or test `is None`"
            )
        return bool(self.as_value())

    def __hash__(self) -> int:
        return id(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self

    def __eq__(self, other: Any) -> Any:
        return _Comparison(self, other, True) if self._is_lookup(other) else super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        return _Comparison(self, other, False) if self._is_lookup(other) else super().__ne__(other)

    def _is_lookup(self, other: Any) -> bool:
        """Whether `==` may come from something like `tensor in tensors`, and not arithmetic."""
        if isinstance(other, Tensor):
            return bool(self.ndim or other.ndim)
        return not isinstance(other, Operand | int | float) and not hasattr(other, "dtype")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"


class _Comparison(Tensor):
    """`a == b` or `a != b`: element by element, but as a truth value, whether the two are one.

    It is defined when it is first used as a tensor, since a search of a list compares any shapes.
    """

    def __init__(self, a: Tensor, b: object, equal: bool) -> None:
        self._operands, self._equal = (a, b), equal
        # Either may be assigned to in the meantime.
        self._contents = [Tensor(x.buffer) if isinstance(x, Tensor) else x for x in (a, b)]

    @cached_property
    def buffer(self) -> Output:  # type: ignore[override]
        buffer: Output = syntax("compare")(*self._contents, self._equal).buffer
        buffer.tensor = self
        return buffer

    def __bool__(self) -> bool:
        a, b = self._operands
        return (a is b) == self._equal


class _Row(Operand):
    """A tensor with its first indices given, so that `A[i][j]` reads as `A[i, j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Expr, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, indices: Any) -> Any:
        return _index(self.tensor, self.indices, indices)

    def __iter__(self) -> Iterator[Value | _Row]:
        """For `r, g, b = image[y, x]`."""
        length = self.tensor.shape[len(self.indices)]
        if not isinstance(length, int) or length > _MOST_UNPACKED:
            raise DTypeError(
                f"a row of {self.tensor.name} has {length} items, and a formula can go through at "
                f"most {_MOST_UNPACKED} in Python; a reduction such as te.sum takes any number"
            )
        return (self[n] for n in range(length))

    def as_value(self) -> Value:
        if len(self.indices) != self.tensor.ndim:
            raise ShapeError(
                f"{self.tensor.name} has shape {self.tensor.shape}, so reading an element takes "
                f"{self.tensor.ndim} indices, but it was given {len(self.indices)}"
            )
        return Value(Load(self.tensor.buffer, self.indices))


def _is_formula(indices: Sequence[object]) -> bool:
    """Whether these are integers in a formula. Any other index has NumPy's meaning."""
    if not all(isinstance(i, Operand | int | float | np.generic) for i in indices):
        return False
    if any(isinstance(i, Tensor) and i.ndim for i in indices):
        return False
    values = (i.as_value() for i in indices if isinstance(i, Operand))
    return is_in_formula() or any(v.kind == "index" for i in values for v in i.raw.variables)


def _index(tensor: Tensor, given: tuple[Expr, ...], indices: Any) -> Value | _Row:
    indices = indices if isinstance(indices, tuple | list) else (indices,)
    given += tuple(as_index(index, f"an index of {tensor.name}") for index in indices)
    row = _Row(tensor, given)
    return row if len(given) < tensor.ndim else row.as_value()


def producers_first(ops: Iterable[Operation]) -> list[Operation]:
    """The operations and all that they depend on, each after what it reads."""
    done: dict[Operation, None] = {}
    started: set[Operation] = set()
    pending = [(op, False) for op in ops][::-1]
    while pending:
        op, ready = pending.pop()
        if ready:
            done[op] = None
        elif op not in started:
            started.add(op)
            pending += [(op, True), *((buffer.op, False) for buffer in op.inputs[::-1])]
    return list(done)
