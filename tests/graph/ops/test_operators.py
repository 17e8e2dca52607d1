"""The example in each operator's docstring, with a graph in the place of `tedsl.jit`."""

import doctest

import numpy as np
import pytest

import tedsl
from tedsl import graph
from tedsl.graph.ir.types import tensor_types
from tedsl.graph.ops.registry import FAMILIES, operator_names

NAMES = [f"{f}.{name}".lstrip(".") for f in ("", *FAMILIES) for name in operator_names(f)]
OPERATORS = {graph.get_op(name).function: graph.get_op(name) for name in NAMES}


def through_a_graph(function):
    def run(*args, **kwargs):
        arrays = {}

        def operand(value):
            if isinstance(value, list | tuple):
                return [operand(item) for item in value]
            if isinstance(value, np.ndarray):
                arrays[variable := graph.var("x", value.shape, value.dtype)] = value
                return variable
            return value

        call = OPERATORS[function](
            *map(operand, args), **{k: operand(v) for k, v in kwargs.items()}
        )
        mod = graph.parse(str(graph.Module.from_expr(graph.Function(arrays, call))))
        result = graph.build(mod)(*arrays.values())
        results = result if isinstance(result, tuple) else [result]
        for stated, array in zip(tensor_types(graph.type_of(call)), results, strict=True):
            assert stated.dtype == array.dtype
            assert all(
                a in (b, graph.Any()) for a, b in zip(stated.shape, array.shape, strict=True)
            )
        return result

    return run


@pytest.mark.parametrize("op", OPERATORS.values(), ids=lambda op: op.name)
def test_the_example_of_an_operator_holds_in_a_graph_read_back_from_text(op, monkeypatch):
    jit = tedsl.jit
    monkeypatch.setattr(tedsl, "jit", lambda f: through_a_graph(f) if f in OPERATORS else jit(f))
    example = doctest.DocTestParser().get_doctest(op.__doc__, {}, op.name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert outcome.attempted and not outcome.failed
