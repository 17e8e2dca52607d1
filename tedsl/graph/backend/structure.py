"""Telling from its formula that a computation is a convolution or a fully connected layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tedsl import ir
from tedsl.arith import simplify
from tedsl.arith.polynomial import polynomial
from tedsl.ir import ZERO, Binary, Cast, Const, Expr, Load, Reduced, Select, Unary, Var
from tedsl.lang import Tensor, producers_first
from tedsl.lang.definition import accesses, domain
from tedsl.poly import is_possible
from tedsl.schedule.inline import inline

_MOST_STAGES = 8  # Inlining them may double the formula each time.


@dataclass(frozen=True)
class SumOfProducts:
    """A result as `value` at each point of `axes`. Its only reduction, `total`, sums two inputs."""

    axes: tuple[ir.Range, ...]
    value: Expr
    total: Reduced
    ranges: tuple[ir.Range, ...]
    factors: tuple[Load, Load]
    mask: Expr
    """Where the terms are not zero."""


class Slide(NamedTuple):
    """An index of the data that is `stride * position + dilation * tap - before`."""

    position: Var
    tap: Var | None
    stride: int
    dilation: int
    before: int


@dataclass(frozen=True)
class Convolution:
    """What each axis of the operands is for. A fully connected layer is one without taps."""

    data: Load
    weight: Load
    output: Var
    """The result's axis of channels."""
    channel: Var | None
    """The summed axis of channels, unless each group has only one."""
    groups: int
    slides: Mapping[int, Slide]
    """By axis of the data. The one that is left has its channels."""


def sum_of_products(result: Tensor) -> SumOfProducts | None:
    """None unless it has that form, requires nothing and surely stays inside its operands."""
    stages = [op for op in producers_first([result.op]) if op.definition]
    definitions = [op.definition for op in stages if op.definition]
    if not 0 < len(stages) <= _MOST_STAGES or any(d.kind != "compute" for d in definitions):
        return None
    if any(op.requirements or len(op.buffers) > 1 for op in stages):
        return None
    formulas = {d.outputs[0]: d.writes[0] for d in definitions[:-1]}
    axes, value = definitions[-1].axes, inline(definitions[-1].values[0], formulas)
    if not (reductions := ir.find(Reduced, value)):
        return None
    term: Expr = reductions[-1]
    masks: list[Expr] = []
    ranges: tuple[ir.Range, ...] = ()
    for nested in reductions[::-1]:
        if term is not nested or not _is_sum(nested.reduction):
            return None
        masks.append(nested.reduction.where)
        term, ranges = (
            _unmasked(nested.reduction.sources[0], masks),
            ranges + nested.reduction.ranges,
        )
    if not isinstance(term, Binary) or term.op != "mul":
        return None
    a, b = (_unmasked(factor, masks) for factor in (term.a, term.b))
    a, b = (_unmasked(x.value, masks) if isinstance(x, Cast) else x for x in (a, b))
    if not (isinstance(a, Load) and isinstance(b, Load)) or any(mask.reads for mask in masks):
        return None
    reads = (x for d in definitions for x in accesses(d.values[0], bool, domain(d.axes)))
    if any(is_possible([*x.conditions, Unary("not", _inside(x.load))]) for x in reads):
        return None
    return SumOfProducts(axes, value, reductions[-1], ranges, (a, b), ir.all_of(*masks))


def _is_sum(reduction: ir.Reduction) -> bool:
    match reduction.state, reduction.operands, reduction.init, reduction.step:
        case (total,), (item,), (Const(0),), (step,):
            return step in (total + item, item + total)
    return False


def _unmasked(value: Expr, masks: list[Expr]) -> Expr:
    """What a value is where it is not zero. `masks` gains the conditions for that."""
    match value:
        case Select(test, term, Const(0)):
            masks.append(test)
        case Select(test, Const(0), term):
            masks.append(Unary("not", test))
        case _:
            return value
    return _unmasked(term, masks)


def _inside(load: Load) -> Expr:
    pairs = zip(load.indices, load.buffer.shape, strict=True)
    return ir.all_of(*(ir.within(index, ZERO, size) for index, size in pairs))


def convolution(found: SumOfProducts, data: Load, weight: Load) -> Convolution | None:
    """None unless the sum covers the whole weight, and zeros stand only for what is not data."""
    loops = (*found.axes, *found.ranges)
    lengths = {loop.var: simplify(loop.stop) for loop in loops if loop.start is ZERO}
    summed, named = (
        {loop.var for loop in found.ranges},
        [x for x in weight.indices if x is not ZERO],
    )
    sizes = [
        lengths.get(x) if isinstance(x, Var) else ir.ONE if x is ZERO else None
        for x in weight.indices
    ]
    if len(lengths) < len(loops) or sizes != list(weight.buffer.shape):
        return None
    outputs = [x for x in named if isinstance(x, Var) and x not in summed]
    if len(outputs) != 1 or len(named) != len(summed) + 1 or not summed <= set(named):
        return None
    (output,), positions = outputs, {axis.var for axis in found.axes} - set(outputs)
    indices = enumerate(data.indices)
    slides = {n: slide for n, index in indices if (slide := _slide(index, positions, summed))}
    taps = [slide.tap for slide in slides.values() if slide.tap]
    channels, rest = summed - set(taps), set(range(len(data.indices))) - slides.keys()
    once = len({slide.position for slide in slides.values()}) == len(slides) == len(positions)
    if not once or len(set(taps)) < len(taps) or len(rest) != 1 or len(channels) > 1:
        return None
    channel, axis = next(iter(channels), None), rest.pop()
    match data.buffer.shape[axis], lengths[output], lengths[channel] if channel else ir.ONE:
        case Const(whole), Const(count), Const(each) if 0 < each <= whole and not whole % each:
            groups = whole // each
        case _:
            return None
    if not count or count % groups:
        return None
    wanted = output // (count // groups) * each + (channel or ZERO)
    differs = ir.Compare("ne", data.indices[axis], wanted)
    drops_data = ir.all_of(Unary("not", found.mask), _inside(data))
    if is_possible([*domain(loops), ir.any_of(differs, drops_data)]):
        return None
    return Convolution(data, weight, output, channel, groups, slides)


def _slide(index: Expr, positions: set[Var], summed: set[Var]) -> Slide | None:
    form = polynomial(simplify(index))
    moving, taps = (
        [var for var in variables if (var,) in form.terms] for variables in (positions, summed)
    )
    if len(moving) != 1 or len(taps) > 1 or len(form.terms.keys() - {()}) > 1 + len(taps):
        return None
    stride, dilation = form.terms[moving[0],], form.terms[taps[0],] if taps else 1
    if min(stride, dilation) < 1 or form.constant > 0:
        return None
    return Slide(moving[0], taps[0] if taps else None, stride, dilation, -form.constant)
