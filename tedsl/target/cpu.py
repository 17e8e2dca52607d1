"""The CPUs that code can be built for, and what schedules need to know about them.

LLVM is told an explicit list of features, and the CPU's name only as a hint for tuning. So the
list is exactly what a machine needs in order to run the code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from tedsl import host
from tedsl.errors import TargetError
from tedsl.target.base import ARITHMETIC_OPTIONS, Target, arithmetic_of

# The features that can matter to our code, each with those that LLVM turns on along with it.
_FEATURES = {
    "x86_64": {
        "sse2": "",
        "sse3": "sse2",
        "ssse3": "sse3",
        "sse4.1": "ssse3",
        "sse4.2": "sse4.1",
        "popcnt": "",
        "bmi": "",
        "bmi2": "",
        "lzcnt": "",
        "movbe": "",
        "avx": "sse4.2",
        "avx2": "avx",
        "fma": "avx",
        "f16c": "avx",
        "gfni": "sse2",
        "avxvnni": "avx2",
        "avx512f": "avx2 fma f16c",
        "avx512cd": "avx512f",
        "avx512dq": "avx512f",
        "avx512vl": "avx512f",
        "avx512bw": "avx512f",
        "avx512vnni": "avx512f",
        "avx512bf16": "avx512bw",
        "avx512vbmi": "avx512bw",
        "avx512vbmi2": "avx512bw",
    },
    "aarch64": {"neon": "", "dotprod": "neon", "fullfp16": "neon"},
}
_V2 = "sse4.2 popcnt"
_V3 = f"{_V2} avx2 fma f16c bmi bmi2 lzcnt movbe"
_V4 = f"{_V3} avx512cd avx512dq avx512vl avx512bw"
_ICE_LAKE = f"{_V4} avx512vnni avx512vbmi avx512vbmi2 gfni"
# CPUs by their features. The first name of an architecture is its baseline.
_FAMILIES = {
    "x86_64": {
        "sse2": "x86-64 generic k8",
        "ssse3": "core2",
        _V2: "x86-64-v2 nehalem corei7 westmere silvermont goldmont tremont",
        f"{_V2} avx": "sandybridge corei7-avx",
        f"{_V2} f16c": "ivybridge core-avx-i",
        _V3: "x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3",
        f"{_V3} gfni avxvnni": "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
        _V4: "x86-64-v4 skylake-avx512 skx cannonlake",
        f"{_V4} avx512vnni": "cascadelake",
        f"{_V4} avx512vnni avx512bf16": "cooperlake",
        _ICE_LAKE: "icelake-client icelake-server tigerlake rocketlake",
        f"{_ICE_LAKE} avx512bf16": "sapphirerapids emeraldrapids graniterapids znver4 znver5",
    },
    "aarch64": {
        "neon": "generic cortex-a53 cortex-a57 cortex-a72 cortex-a73",
        "dotprod fullfp16": (
            "cortex-a55 cortex-a76 cortex-a78 cortex-x1 neoverse-n1 neoverse-n2 neoverse-v1 "
            "neoverse-v2 apple-m1 apple-m2 apple-m3 apple-m4"
        ),
    },
}
_SLOW_GATHERS = ("haswell", "core-avx2", "znver1", "znver2", "znver3")
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_SYSTEMS = {"linux": "unknown-linux-gnu", "darwin": "apple-darwin", "macos": "apple-darwin"}


@dataclass(frozen=True)
class Cpu(Target):
    """An x86-64 or AArch64 processor."""

    def __post_init__(self) -> None:
        known = list(_FEATURES[_split_triple(self.triple)[0]])
        for feature in self.features:
            _require_known("feature", feature, known)

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def table_permute(self) -> str | None:
        return "llvm.x86.avx512.permvar.sf.512" if "avx512f" in self.features else None

    @property
    def has_gathers(self) -> bool:
        return "avx512f" in self.features or (
            "avx2" in self.features and self.name not in _SLOW_GATHERS
        )

    @property
    def has_fma(self) -> bool:
        return ("fma" in self.features or not self.is_x86) and "-fma=off" not in self.arithmetic


def parse_cpu(words: Sequence[str]) -> Cpu:
    """The CPU that "llvm" means with these options."""
    options, known = {}, ["mcpu", "mtriple", "mattr", *ARITHMETIC_OPTIONS]
    for word in words:
        option, _, value = word.lstrip("-").partition("=")
        if option not in known or not value:
            listed = ", ".join(f"-{name}=" for name in known)
            raise TargetError(f"unknown target option {word!r}; the options are {listed}")
        options[option] = value

    here = _split_triple(host.triple())
    arch, system = _split_triple(options["mtriple"]) if "mtriple" in options else here
    cpus = {name: has for has, names in _FAMILIES[arch].items() for name in names.split()}
    baseline = next(iter(cpus))
    name = options.get("mcpu", baseline if "mtriple" in options else "native")
    if name == "native" and arch == here[0]:
        name, caches = host.cpu_name(), host.caches()
        wanted = [feature for feature in _FEATURES[arch] if feature in host.features()]
    else:
        _require_known(f"{arch} CPU", name, list(cpus))
        wanted, caches = cpus[name].split(), {}

    features = _with_implied(arch, wanted)
    for change in filter(None, options.get("mattr", "").split(",")):
        feature = change.lstrip("+-")
        _require_known(f"{arch} feature", feature, list(_FEATURES[arch]))
        if change.startswith("-"):
            features = {f for f in features if feature not in _with_implied(arch, [f])}
        else:
            features |= _with_implied(arch, [feature])
    needed = tuple(sorted(features | {cpus[baseline]}))
    return Cpu(f"{arch}-{system}", name, needed, **caches, arithmetic=arithmetic_of(options))


def _split_triple(triple: str) -> tuple[str, str]:
    """The architecture, and the rest in its usual spelling."""
    arch, _, rest = triple.partition("-")
    systems = [spelling for system, spelling in _SYSTEMS.items() if system in (rest or "linux")]
    if arch not in _ARCHITECTURES or not systems:
        raise TargetError(
            f"unsupported triple {triple!r}; code is built for x86_64 and aarch64, on Linux or "
            "macOS, as in -mtriple=aarch64-linux-gnu"
        )
    return _ARCHITECTURES[arch], systems[0]


def _require_known(what: str, name: str, known: list[str]) -> None:
    if name not in known:
        choices = ", ".join(get_close_matches(name, known) or known)
        raise TargetError(f"unknown {what} {name!r}; try one of {choices}")


def _with_implied(arch: str, features: list[str]) -> set[str]:
    pending = list(features)
    for feature in pending:
        pending += _FEATURES[arch][feature].split()
    return set(pending)
