"""NumPy's syntax on tensors and graph values. `lang/numpy_syntax.py` is what leads here.

Each module named in `_MODULES` holds functions with the names and parameters of NumPy's. To support
another, write it there, from topi's operators: `ops` in operands.py serves graph values too.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

import numpy as np

from tedsl.errors import DTypeError
from tedsl.tracing.syntax import (
    arranging,
    creation,
    lookups,
    methods,
    pointwise,
    products,
    reductions,
    shapes,
    statistics,
    ufuncs,
)
from tedsl.tracing.syntax.methods import augmented, length
from tedsl.tracing.syntax.operands import Array, array, each
from tedsl.tracing.syntax.shapes import unstack
from tedsl.tracing.syntax.subscripts import getitem, setitem

_MODULES = (arranging, creation, lookups, pointwise, products, reductions, shapes, statistics)
_HOMES = {
    "matrix_power": "numpy.linalg",
    "multi_dot": "numpy.linalg",
    "norm": "numpy.linalg",
    "sliding_window_view": "numpy.lib.stride_tricks",
    "vector_norm": "numpy.linalg",
}
_ADVICE = {
    "numpy.fft": "tensors hold no complex numbers, but topi.dft takes them as pairs of floats",
    "numpy.linalg": "call it outside jit and pass its result in, or write it with te.recurrence",
}
# Options that change nothing here. NumPy passes some of them on even where its caller did not.
_HARMLESS = {"device": (None, "cpu"), "order": (None, "C", "K"), "subok": (False, True)}
FUNCTIONS: dict[str, Callable[..., object]] = {
    f"{_HOMES.get(name, 'numpy')}.{name}": function
    for module in _MODULES
    for name, function in vars(module).items()
    if not name.startswith("_") and inspect.isfunction(function)
    if function.__module__ == module.__name__
}
FUNCTIONS |= {"numpy.linalg.matmul": products.matmul, "numpy.linalg.outer": products.outer}


def _called(
    name: str,
    function: Callable[..., object],
    args: tuple[object, ...],
    named: Mapping[str, object],
) -> object:
    """Call one of ours as NumPy's `name` was called, `out=` included."""
    options = {key: value for key, value in named.items() if value is not np._NoValue}
    out = options.pop("out", None)
    signature = inspect.signature(function)
    for key, harmless in _HARMLESS.items():
        if key in options and key not in signature.parameters and options[key] in harmless:
            del options[key]
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise DTypeError(f"{name} cannot be traced with these arguments: {error}") from None
    result = function(*args, **options)
    return result if out is None else methods.write_result(out, result, name)  # type: ignore[arg-type]


def array_function(
    like: Array,
    function: Callable[..., object],
    args: tuple[object, ...],
    named: Mapping[str, object],
) -> object:
    """What a function of NumPy's gives when one of its arguments, or `like=`, is ours."""
    name = f"{function.__module__}.{function.__name__}"
    if name not in FUNCTIONS:
        usual = (
            "write it from other functions, from topi's operators, or as a formula with te.compute"
        )
        raise DTypeError(f"{name} cannot be traced; {_ADVICE.get(function.__module__, usual)}")
    if "like" in inspect.signature(FUNCTIONS[name]).parameters:
        named = {**named, "like": like}
    return _called(name, FUNCTIONS[name], args, named)


def array_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: Mapping[str, object]
) -> object:
    """What a ufunc, or one of its methods, gives when one of its operands is ours."""
    name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    if method not in ufuncs.METHODS:
        raise DTypeError(f"{name} cannot be traced; write it as a formula with te.compute")
    options = dict(named)
    out, *more = cast(tuple[Array | None, ...], options.pop("out", (None,)))
    if more:
        raise DTypeError(f"{name} cannot be traced with out=; use the results that it returns")
    mask = options.pop("where", True) if method == "__call__" else True
    result = _called(name, partial(ufuncs.METHODS[method], ufunc), inputs, options)
    if out is None:
        return result
    if mask is not True:
        result = each.where(mask, result, out)
    return methods.write_result(out, result, name)  # type: ignore[arg-type]


def attribute(x: Array, name: str) -> object:
    """A method or attribute that NumPy's arrays have."""
    if name in methods.ATTRIBUTES:
        return methods.ATTRIBUTES[name](x)
    if name not in methods.METHODS and name not in methods.AS_FUNCTIONS:
        raise AttributeError(
            f"NumPy's .{name} cannot be traced: a tensor has no memory or values until its kernel "
            "runs. Return the tensor, and use it on the array that the call gives"
        )
    function = methods.METHODS.get(name) or FUNCTIONS[f"numpy.{name}"]
    return lambda *args, **named: _called(f".{name}", function, (x, *args), named)
