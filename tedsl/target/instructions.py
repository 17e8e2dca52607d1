"""The instructions that multiply narrow numbers and add a few products into each wide lane.

All are intrinsics of one shape, in which `depth` is 2 or 4:

    out[j] += sum(wide(a[depth * j + k]) * wide(b[depth * j + k]) for k in range(depth))
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tedsl.arith.ranges import Interval, hull
from tedsl.ir import Intrinsic, dtypes
from tedsl.lang import compute, placeholder
from tedsl.lang.intrinsics import intrinsic
from tedsl.lang.reduce import reduce_axis
from tedsl.lang.reduce import sum as total

Factor = str | Interval
"""A dtype, or the lowest and highest value of an integer."""

# Each kind of factor with its dtype, its LLVM type, and any narrower limits. `vpmaddubsw` saturates
# the sum of two products to 16 bits, which it cannot reach if either factor is a "7".
_FACTORS: dict[str, tuple[str, str, Interval | None]] = {
    "u8": ("uint8", "i8", None),
    "s8": ("int8", "i8", None),
    "u7": ("uint8", "i8", (0, 128)),
    "s7": ("int8", "i8", (-64, 64)),
    "s16": ("int16", "i16", None),
    "bf16": ("bfloat16", "bfloat", None),
}


@dataclass(frozen=True)
class DotProduct:
    """`code` makes `%new` of `%old`, `%x` and `%y`, in so many `instructions`.

    It spells their types WIDE and NARROW. `declarations` are those of the functions that it calls.
    """

    mnemonic: str
    factors: tuple[str, str]
    lanes: int
    features: tuple[str, ...]
    instructions: int
    declarations: str
    code: str

    @property
    def name(self) -> str:
        encoding = "_vl" * ("avx512vl" in self.features)
        return f"{self.mnemonic}_{''.join(self.factors)}x{self.lanes}{encoding}"

    @property
    def dtypes(self) -> list[str]:
        return [_FACTORS[factor][0] for factor in self.factors]

    @property
    def depth(self) -> int:
        """How many products go into a lane."""
        return 2 if self.factors[0].endswith("16") else 4

    @property
    def rate(self) -> float:
        """The products for each instruction."""
        return self.lanes * self.depth / self.instructions

    def takes(self, x: Factor, y: Factor) -> bool:
        a, b = self.factors
        return (_fits(x, a) and _fits(y, b)) or (_fits(x, b) and _fits(y, a))

    @cached_property
    def intrinsic(self) -> Intrinsic:
        depth, is_float = self.depth, dtypes.is_float(self.dtypes[0])
        wide, element = ("float32", "float") if is_float else ("int32", "i32")
        a, b = (
            placeholder((self.lanes * depth,), dtype, name)
            for dtype, name in zip(self.dtypes, "ab", strict=True)
        )
        k = reduce_axis((0, depth), "k")
        out = compute(
            (self.lanes,),
            lambda j: total(a[depth * j + k].astype(wide) * b[depth * j + k].astype(wide), axis=k),
            name="out",
        )
        text = _FUNCTION.format(declarations=self.declarations, code=self.code)
        text = text.replace("WIDE", f"<{self.lanes} x {element}>")
        text = text.replace("NARROW", f"<{self.lanes * depth} x {_FACTORS[self.factors[0]][1]}>")
        ends = zip((a, b), (_FACTORS[factor][2] for factor in self.factors), strict=True)
        limits = {tensor: pair for tensor, pair in ends if pair}
        return intrinsic(out, [a, b], text, self.features, name=self.name, limits=limits)


_FUNCTION = """{declarations}
define void @dot(ptr %out, i64 %out_stride, ptr %a, i64 %a_stride, ptr %b, i64 %b_stride) {{
  %x = load NARROW, ptr %a, align 1
  %y = load NARROW, ptr %b, align 1
  %old = load WIDE, ptr %out, align 4
  {code}
  store WIDE %new, ptr %out, align 4
  ret void
}}
"""


def _fits(given: Factor, factor: str) -> bool:
    dtype, _, limits = _FACTORS[factor]
    if not dtypes.is_integer(dtype) or (isinstance(given, str) and not dtypes.is_integer(given)):
        return given == dtype
    limits = limits or dtypes.limits(dtype)
    return hull(limits, dtypes.limits(given) if isinstance(given, str) else given) == limits


def _accumulating(mnemonic: str, a: str, b: str, lanes: int, needs: str, call: str) -> DotProduct:
    declaration = f"declare WIDE @llvm.{call}(WIDE, NARROW, NARROW)"
    code = f"%new = call WIDE @llvm.{call}(WIDE %old, NARROW %x, NARROW %y)"
    return DotProduct(mnemonic, (a, b), lanes, tuple(needs.split()), 1, declaration, code)


def _other_sign(dot: DotProduct, factor: int) -> DotProduct:
    """Flipping a byte's top bit gives it the other sign, and adds what 0x80 then stands for.

    x * y       ->      (x ^ 0x80) * y - 0x80 * y
    """
    name, top = "%" + "xy"[factor], "splat (i8 -128)"
    excess = dot.code.replace("%new", "%excess").replace("%old", "zeroinitializer")
    lines = [
        f"%flipped = xor NARROW {name}, {top}",
        excess.replace(name, top),
        dot.code.replace("%new", "%sum").replace(name, "%flipped"),
        "%new = sub WIDE %sum, %excess",
    ]
    a, b = ({"u8": "s8", "s8": "u8"}[x] if n == factor else x for n, x in enumerate(dot.factors))
    return replace(dot, factors=(a, b), instructions=2, code="\n  ".join(lines))


def _in_pairs(lanes: int, words: tuple[str, str], bytes: tuple[str, str]) -> Iterator[DotProduct]:
    """Those of `vpmaddwd` and of `vpmaddubsw`, each given as a feature and a function."""
    halves = f"<{2 * lanes} x i16>"
    declarations = f"declare WIDE @llvm.x86.{words[1]}({halves}, {halves})"
    add = f"%sums = call WIDE @llvm.x86.{words[1]}({halves} %x, {halves} %y)\n"
    add += "  %new = add WIDE %old, %sums"
    yield DotProduct("vpmaddwd", ("s16", "s16"), lanes, words[:1], 2, declarations, add)
    declarations += f"\ndeclare {halves} @llvm.x86.{bytes[1]}(NARROW, NARROW)"
    code = f"%pairs = call {halves} @llvm.x86.{bytes[1]}(NARROW %x, NARROW %y)\n  "
    code += add.replace("%x", "%pairs").replace("%y", "splat (i16 1)")
    for factors in ("u8", "s7"), ("u7", "s8"):
        yield DotProduct("vpmaddubsw", factors, lanes, bytes[:1], 3, declarations, code)


def _all() -> Iterator[DotProduct]:
    for lanes, needs in (16, "avx512vnni avx512bw"), (8, "avxvnni"), (8, "avx512vnni avx512vl"):
        bits = 32 * lanes
        dot = _accumulating("vpdpbusd", "u8", "s8", lanes, needs, f"x86.avx512.vpdpbusd.{bits}")
        yield from (dot, _other_sign(dot, 0), _other_sign(dot, 1))
        yield _accumulating("vpdpwssd", "s16", "s16", lanes, needs, f"x86.avx512.vpdpwssd.{bits}")
    yield _accumulating(
        "vdpbf16ps", "bf16", "bf16", 16, "avx512bf16", "x86.avx512bf16.dpbf16ps.512"
    )
    yield from _in_pairs(
        16, ("avx512bw", "avx512.pmaddw.d.512"), ("avx512bw", "avx512.pmaddubs.w.512")
    )
    yield from _in_pairs(8, ("avx2", "avx2.pmadd.wd"), ("avx2", "avx2.pmadd.ub.sw"))
    yield from _in_pairs(4, ("sse2", "sse2.pmadd.wd"), ("ssse3", "ssse3.pmadd.ub.sw.128"))
    signed = _accumulating("sdot", "s8", "s8", 4, "dotprod", "aarch64.neon.sdot.v4i32.v16i8")
    yield from (signed, _other_sign(signed, 0))
    yield _accumulating("udot", "u8", "u8", 4, "dotprod", "aarch64.neon.udot.v4i32.v16i8")


DOT_PRODUCTS = {dot.name: dot for dot in _all()}


def is_shipped(code: Intrinsic) -> bool:
    return code.name in DOT_PRODUCTS and DOT_PRODUCTS[code.name].intrinsic is code


def best_dot_product(
    features: tuple[str, ...], x: Factor, y: Factor, terms: float
) -> DotProduct | None:
    usable = (dot for dot in DOT_PRODUCTS.values() if set(dot.features) <= set(features))
    fitting = [dot for dot in usable if dot.takes(x, y) and dot.lanes * dot.depth <= terms]
    # Of two that are as quick, the one for bytes has nothing to widen.
    return max(fitting, key=lambda dot: (dot.rate, dot.depth), default=None)
