"""Sums of products. Each is written as one plain `te.sum`, which is what schedules look for."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, broadcast_index, broadcast_shapes
from topi.shapes import accumulator, is_exactly, narrowed, normalize_axes, same_size
from topi.signature import Axes, DType, Size, operator

Label: TypeAlias = str | int
"""A letter, or for an axis that broadcasts, its place counted from the right: -1, -2, ..."""

_TYPICAL_SIZE = 256  # Stands for a symbolic size when the order of products is chosen.


def sum_of_products(
    a: Value, b: Value, axes: Sequence[Axis], out_dtype: DType | None, where: Value | None = None
) -> Value:
    """The sum of `a * b` in `out_dtype`. Without one, the result has the dtype of `a`."""
    operands = dtypes.canonical(out_dtype or dtypes.promote(a.dtype, b.dtype))
    left, right = (x.astype(operands).astype(accumulator(operands)) for x in (a, b))
    return te.sum(left * right, axis=axes, where=where).astype(out_dtype or a.dtype)


class _Term(NamedTuple):
    tensor: Tensor
    labels: tuple[Label, ...]

    def element(self, at: Mapping[Label, Size], sizes: Mapping[Label, Size]) -> Value:
        index = [
            broadcast_index([size], [sizes[label]], [at[label]])[0]
            if isinstance(label, int) or isinstance(size, int)
            else at[label]
            for label, size in zip(self.labels, self.tensor.shape, strict=True)
        ]
        return self.tensor[index]


def _batch(count: int) -> tuple[Label, ...]:
    return tuple(range(-count, 0))


def _labels(terms: Sequence[_Term]) -> list[Label]:
    return list(dict.fromkeys(label for term in terms for label in term.labels))


def _sizes(terms: Sequence[_Term], name: str) -> dict[Label, Size]:
    """The size of each label. Under a letter, only a static 1 broadcasts."""
    shapes = " and ".join(str(term.tensor.shape) for term in terms)
    pairs = [list(zip(term.labels, term.tensor.shape, strict=True)) for term in terms]
    batches = [[size for label, size in each if isinstance(label, int)] for each in pairs]
    batch = broadcast_shapes(*batches, name=f"{name} of {shapes}")
    sizes = dict(zip(_batch(len(batch)), batch, strict=True))
    for letter in [label for label in _labels(terms) if isinstance(label, str)]:
        message = f"{name}: the sizes of {letter} differ in {shapes}"
        owned = ([size for label, size in each if label == letter] for each in pairs)
        found = [same_size(own, message) for own in owned if own]
        wide = [size for size in found if not is_exactly(size, 1)]
        sizes[letter] = same_size(wide or [1], message)
    return sizes


def _contracted(terms: list[_Term], output: Sequence[Label], name: str) -> Tensor:
    """Multiply the terms, and sum over the labels that `output` lacks."""
    sizes = _sizes(terms, name)
    dtype = dtypes.promote(*(term.tensor.dtype for term in terms))

    def stage(factors: Sequence[_Term], kept: Sequence[Label]) -> Tensor:
        summed = [label for label in _labels(factors) if label not in kept]
        ks = {label: te.reduce_axis((0, sizes[label]), str(label)) for label in summed}

        def element(*index: Axis) -> Value:
            at = dict(zip(kept, index, strict=True)) | ks
            values = [term.element(at, sizes).astype(accumulator(dtype)) for term in factors]
            value = reduce(lambda a, b: a * b, values)
            return te.sum(value, axis=list(ks.values())) if ks else value

        return te.compute([sizes[label] for label in kept], element, name=name)

    def work(pair: tuple[int, int]) -> int:
        spans = (sizes[label] for label in _labels([terms[n] for n in pair]))
        return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in spans)

    # Two at a time, the cheapest first: a chain of matrices then costs n**3, not n**4.
    while len(terms) > 2:
        pair = min(combinations(range(len(terms)), 2), key=work)
        factors, terms = [terms[n] for n in pair], [t for n, t in enumerate(terms) if n not in pair]
        needed = {*output, *_labels(terms)}
        kept = tuple(label for label in _labels(factors) if label in needed)
        terms.insert(pair[0], _Term(stage(factors, kept), kept))
    return narrowed(stage(terms, output), dtype, name)


@operator
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `a @ b`: the product of matrices in the last two axes, with the others broadcast.

    A vector counts as a row on the left or a column on the right, and that axis is dropped from
    the result. float16 is added in float32.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.matmul)(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    """
    message = f"matmul: cannot multiply shapes {a.shape} and {b.shape}"
    te.require(a.ndim > 0 and b.ndim > 0, message)
    te.require(a.shape[-1] == b.shape[-min(b.ndim, 2)], message)
    rows, columns = ("i",) * (a.ndim > 1), ("j",) * (b.ndim > 1)
    terms = [
        _Term(a, (*_batch(a.ndim - 2), *rows, "k")),
        _Term(b, (*_batch(b.ndim - 2), "k", *columns)),
    ]
    return _contracted(terms, (*_batch(max(a.ndim, b.ndim) - 2), *rows, *columns), "matmul")


def _expanded(text: str, batch: int) -> tuple[Label, ...]:
    """The labels of one operand or of the result, with `batch` axes in place of the ellipsis."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
        raise ArgumentError(f"the subscripts {text!r} are not letters with at most one '...'")
    before, ellipsis, after = text.partition("...")
    return (*before, *_batch(batch if ellipsis else 0), *after)


@operator
def einsum(subscripts: str, *operands: Tensor) -> Tensor:
    """Multiply tensors and sum over axes, in NumPy's notation, such as "ij,jk->ik".

    Without "->", the result has the letters that appear once, in alphabetical order. "..." stands
    for axes that broadcast. Under a letter, a static size of 1 broadcasts and others must be
    equal. Three or more operands are multiplied two at a time, the cheapest pair first.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.einsum)("ij,ij->i", np.array([[1, 2], [3, 4]]), np.array([[1, 1], [1, 0]]))
    array([3, 3])
    """
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(texts := given.split(",")) != len(operands):
        raise ArgumentError(f"{subscripts!r} has {len(texts)} operands, but got {len(operands)}")
    terms = []
    for text, tensor in zip(texts, operands, strict=True):
        terms.append(_Term(tensor, _expanded(text, tensor.ndim - len(text.replace(".", "")))))
        if len(terms[-1].labels) != tensor.ndim:
            raise ShapeError(f"the subscripts {text!r} do not fit the shape {tensor.shape}")

    labels = _labels(terms)
    batch = sum(isinstance(label, int) for label in labels)
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    output = _expanded(wanted if arrow else "..." + "".join(once), batch)
    if len(set(output)) < len(output) or not set(output) <= set(labels):
        raise ArgumentError(f"the result of {subscripts!r} repeats a letter or has an unknown one")
    if batch and -1 not in output:
        raise ArgumentError(f"the result of {subscripts!r} needs '...' for the axes that broadcast")
    return _contracted(terms, output, "einsum")


@operator
def tensordot(a: Tensor, b: Tensor, axes: int | tuple[Axes, Axes] = 2) -> Tensor:
    """Multiply, and sum over the last `axes` axes of `a` and the first of `b`, or over two lists.

    The result has the other axes of `a` and then those of `b`, as in NumPy.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.tensordot)(np.array([[1, 2], [3, 4]]), np.array([10, 1]), (0, 0))
    array([13, 24])
    """
    if isinstance(axes, int) and not 0 <= axes <= min(a.ndim, b.ndim):
        raise ShapeError(f"the shapes {a.shape} and {b.shape} do not share {axes} axes")
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = normalize_axes(left, a.ndim), normalize_axes(right, b.ndim)
    message = f"the axes {left} of {a.shape} do not match the axes {right} of {b.shape}"
    te.require(len(left) == len(right), message)
    for m, n in zip(left, right, strict=True):
        te.require(a.shape[m] == b.shape[n], message)

    def term(tensor: Tensor, summed: Sequence[int], stem: str) -> _Term:
        labels = (
            f"k{summed.index(n)}" if n in summed else f"{stem}{n}" for n in range(tensor.ndim)
        )
        return _Term(tensor, tuple(labels))

    terms = [term(a, left, "i"), term(b, right, "j")]
    return _contracted(terms, [x for x in _labels(terms) if str(x)[0] != "k"], "tensordot")
