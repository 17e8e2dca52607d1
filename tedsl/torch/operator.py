"""`tedsl.torch.op`.

Wherever PyTorch traces or transforms, a call goes through its dispatcher: to an operator with the
function's own parameters or, for other arguments and for backward passes, to one that takes any
call. A plain eager call skips the dispatcher, which costs more than a small kernel.
"""

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, overload

import torch
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.library import CustomOpDef

from tedsl.errors import ArgumentError, DTypeError
from tedsl.lang import Tensor
from tedsl.torch.calls import Call, backward_of, split
from tedsl.torch.memory import Strides, as_array, as_tensor, dense
from tedsl.torch.schemas import Schema
from tedsl.torch.shapes import fake_results
from tedsl.tracing.jit import MOST_KERNELS, Jit, Scheduler, jit
from tedsl.tracing.trace import Function

Tensors = Sequence[torch.Tensor]
Context = Any  # PyTorch's own classes for it declare none of the attributes that it has.

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_uses_of_name: dict[str, "itertools.count[int]"] = defaultdict(itertools.count)


class Operator(CustomOpDef):
    """A function of tensors that PyTorch can call, differentiate and compile."""

    def __init__(self, jitted: Jit, backward: Function | None) -> None:
        self.jitted, self.backward, self.schema = jitted, backward, Schema(jitted.function)
        self.__name__, self.__doc__ = getattr(jitted, "__name__", "operator"), jitted.__doc__
        self.__module__ = jitted.__module__
        name = re.sub(r"\W", "_", self.__name__, flags=re.ASCII).strip("_")
        name = f"op_{name}" if not name[:1].isalpha() or name == "lambda" else name
        name += f"_{n}" if (n := next(_uses_of_name[name])) else ""
        self._function_for = lru_cache(MOST_KERNELS)(self._function)

        def typed(run: Callable[..., list[torch.Tensor]]) -> Callable[..., list[torch.Tensor]]:
            return lambda *values: run(*split(*self.schema.call(values)))

        super().__init__("tedsl", name, str(self.schema), typed(self.run))
        self.register_kernel(None)(typed(self.run))
        self.register_fake(typed(self._fake))
        self.register_autograd(self._backward_typed, setup_context=self._save_typed)

        schema = "(Tensor[] tensors, str call) -> Tensor[]"
        self.general = torch.library.custom_op(
            f"tedsl::{name}__call", self.run, mutates_args=(), schema=schema
        )
        self.general.register_fake(self._fake)
        self.general.register_autograd(
            lambda ctx, heads: (self.gradients(ctx, heads, ctx.needs_input_grad[0]), None),
            setup_context=lambda ctx, inputs, output: _save(ctx, inputs[0], inputs[1], output),
        )

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if args and not kwargs and _is_eager(args):
            results = self._eagerly(args, _of_tensors_alone(len(args)))
        else:
            results = self._in_general(args, kwargs)
        return results[0] if len(results) == 1 else tuple(results)

    def _in_general(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Tensors:
        if kwargs and (values := self.schema.values(args, kwargs)):
            args, kwargs = self.schema.call(values)  # In the order that `backward` expects.
        tensors, text = split(args, kwargs)
        if not tensors:
            raise ArgumentError(f"{self.__name__} needs at least one of PyTorch's tensors")
        if forward_ad._current_level >= 0:
            if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
                raise ArgumentError(f"{self.__name__} has a backward pass, but no forward mode")
        is_direct = _is_eager(tensors) or _is_transformed()
        if is_direct or (values := self.schema.values(args, kwargs)) is None:
            return self._apply(tensors, text)
        return self._opoverload(*values)

    def _apply(self, tensors: Tensors, text: str) -> Tensors:
        if _is_transformed():
            return _Transformed.apply(self, text, *tensors)
        return (self._eagerly if _is_eager(tensors) else self.general)(tensors, text)

    def _eagerly(self, tensors: Tensors, text: str) -> Tensors:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
            return _Eager.apply(self, text, *tensors)
        return self.run(tensors, text)

    def run(self, tensors: Tensors, text: str) -> list[torch.Tensor]:
        """Run a call's kernel, on the tensors' own memory."""
        arrays, layouts = list[object](), list[Strides | None]()
        for tensor in tensors:
            # One kernel for all sizes cannot have strides compiled in.
            plain = (
                self.jitted.dynamic or tensor.layout is not torch.strided or tensor.is_contiguous()
            )
            memory, strides = (tensor, None) if plain else dense(tensor)
            arrays.append(memory.detach().resolve_neg() if memory.is_cuda else as_array(memory))
            layouts.append(strides)
        results = self._function_for(text, *layouts)(*arrays)
        return list(map(as_tensor, results)) if type(results) is tuple else [as_tensor(results)]

    def _function(self, text: str, *layouts: Strides | None) -> Jit:
        jitted, call = self.jitted, Call.of(self.jitted.function, self.backward, text)

        def function(*input: Tensor) -> Tensor | tuple[Tensor, ...]:
            pairs = zip(input, layouts, strict=True)
            results = call.results([strides.read(x) if strides else x for x, strides in pairs])
            return results[0] if len(results) == 1 else tuple(results)

        function.__name__ = self.__name__ + "_backward" * len(call.masks)
        schedule = None if call.masks else jitted.schedule
        return Jit(function, schedule, jitted.dynamic, jitted.log, jitted.target)

    def _fake(self, tensors: Tensors, text: str) -> list[torch.Tensor]:
        return fake_results(Call.of(self.jitted.function, self.backward, text), tensors)

    def gradients(
        self, ctx: Context, heads: Tensors, wanted: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        """The gradient for each tensor of a saved call."""
        given = [*ctx.saved_tensors, *itertools.compress(heads, ctx.floats)]
        found = iter(self._apply(given, backward_of(ctx.text, tuple(wanted))))
        results = (next(found) if is_wanted else None for is_wanted in wanted)
        return [None if x is None or x.dtype is torch.bool else x for x in results]

    def _save_typed(self, ctx: Context, inputs: Sequence[object], output: Tensors) -> None:
        ctx.places = [n for n, value in enumerate(inputs) if isinstance(value, torch.Tensor)]
        _save(ctx, *split(*self.schema.call(inputs)), output)

    def _backward_typed(self, ctx: Context, heads: Tensors) -> tuple[torch.Tensor | None, ...]:
        found = self.gradients(ctx, heads, [ctx.needs_input_grad[n] for n in ctx.places])
        by_place = dict(zip(ctx.places, found, strict=True))
        return tuple(map(by_place.get, range(len(ctx.needs_input_grad))))

    def __reduce__(self) -> str | tuple[object, ...]:
        # As a decorator, this has taken the name under which the function would be pickled.
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            return self.__name__
        return Operator, (self.jitted, self.backward)

    def __deepcopy__(self, memo: object) -> "Operator":
        return self

    def __repr__(self) -> str:
        return f"tedsl.torch.op({self.__name__})"


def _is_eager(tensors: Tensors) -> bool:
    """Whether nothing is watching the call, and its tensors hold values."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.is_meta:
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _is_transformed() -> bool:
    """Whether the call is inside `torch.vmap`, or one of `torch.func`'s gradients."""
    if torch.compiler.is_compiling() or not (top := _functorch.peek_interpreter_stack()):
        return False
    return top.key() in (_functorch.TransformType.Vmap, _functorch.TransformType.Grad)


@cache
def _of_tensors_alone(count: int) -> str:
    return split((torch.empty(0),) * count, {})[1]


def _save(ctx: Context, tensors: Tensors, text: str, results: Tensors) -> None:
    ctx.save_for_backward(*tensors)
    ctx.text, ctx.floats = text, [result.is_floating_point() for result in results]


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, operator: Operator, text: str, *tensors: torch.Tensor) -> Tensors:
        ctx.operator, results = operator, operator.run(tensors, text)
        _save(ctx, tensors, text, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Context, *heads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.operator.gradients(ctx, heads, ctx.needs_input_grad[2:])


class _Transformed(_Eager):
    """The form that `torch.func` needs, which costs more for each call."""

    @staticmethod
    def forward(operator: Operator, text: str, *tensors: torch.Tensor) -> Tensors:  # type: ignore[override]
        return tuple(operator._apply(tensors, text))

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.operator, text, *tensors = inputs
        _save(ctx, tensors, text, output)

    @staticmethod
    def vmap(
        info: Context,
        axes: Sequence[int | None],
        operator: Operator,
        text: str,
        *tensors: torch.Tensor,
    ) -> tuple[Tensors, int]:
        """Run the kernel once for each sample."""
        count = info.batch_size
        samples = map(partial(_samples, count), tensors, axes[2:])
        results = [operator._apply(sample, text) for sample in zip(*samples, strict=True)]
        return tuple(torch.stack(each)[:count] for each in zip(*results, strict=True)), 0


def _samples(count: int, batch: torch.Tensor, axis: int | None) -> Tensors:
    """An empty batch gets one sample of zeros, which tells the shapes of the results."""
    if axis is None:
        return [batch] * max(count, 1)
    batch = batch.movedim(axis, 0)
    return batch.contiguous().unbind() if count else [batch.new_zeros(batch.shape[1:])]


@overload
def op(
    fn: Function, backward: Function | None = ..., schedule: Scheduler | None = ...
) -> Operator: ...
@overload
def op(
    fn: None = ..., backward: Function | None = ..., schedule: Scheduler | None = ...
) -> Callable[[Function], Operator]: ...
def op(
    fn: Function | None = None, backward: Function | None = None, schedule: Scheduler | None = None
) -> Operator | Callable[[Function], Operator]:
    """Make `fn`, a function of tensors, a differentiable PyTorch operator. It is also a decorator.

    `backward(head, *inputs)` is a function of tensors too, and gives a gradient or None for each
    input; by default `te.gradient` derives it. `schedule` is as for `jit`, for the forward pass.
    If `fn` is jitted, its options hold: `op(jit(fn, log=path))` runs tuned schedules.

    >>> import torch, tedsl
    >>> cube = tedsl.torch.op(lambda x: x * x * x)
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> cube(x).sum().backward()
    >>> x.grad
    tensor([ 3., 12.])
    """
    if fn is None:
        return partial(op, backward=backward, schedule=schedule)
    if not (backward is None or callable(backward)):
        raise DTypeError(f"backward must be a function (head, *inputs), but got {backward!r}")
    if not isinstance(fn, Jit):
        return Operator(jit(fn, schedule), backward)
    if fn.inplace:
        raise ArgumentError("an operator cannot assign into its arguments; return the new values")
    return Operator(jit(fn, schedule or fn.schedule, fn.dynamic, fn.log, fn.target), backward)
