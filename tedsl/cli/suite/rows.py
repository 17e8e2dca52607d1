"""The 23 rows of the suite, and others drawn at random, to which no schedule can be fitted."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tedsl.cli.suite import workloads as w
from tedsl.errors import ArgumentError

# Each family's name, and how to spell its sizes. Those left over are listed after these.
_SPELLINGS: dict[Callable[..., w.Workload], tuple[str, str]] = {
    w.matmul: ("matmul", "{m}x{k}x{n}"),
    w.dense: ("dense", "{m}x{k} to {n}"),
    w.batch_matmul: ("batch matmul", "{batch} of {m}x{k}x{n}"),
    w.conv: ("conv", "{size}x{size}, {inputs} to {outputs}, {side}x{side}"),
    w.depthwise: ("depthwise", "{size}x{size}, {channels}, {side}x{side}"),
    w.max_pool: ("max pool", "{size}x{size}, {channels}, {side}x{side}"),
    w.softmax: ("softmax", "{m}x{n}"),
    w.layer_norm: ("layer norm", "{m}x{n}"),
    w.gelu: ("gelu", "{n}"),
    w.exp: ("exp", "{n}"),
    w.multiply_add_tanh: ("a*b+tanh(c)", "{n}"),
    w.total: ("sum", "{m}x{n}"),
    w.argmax: ("argmax", "{m}x{n}"),
    w.transpose: ("transpose", "{m}x{n}"),
    w.blur: ("blur", "{m}x{n}"),
}


@dataclass(frozen=True)
class Row:
    """A family of workloads, and the sizes of one."""

    make: Callable[..., w.Workload]
    sizes: dict[str, Any]

    @property
    def family(self) -> str:
        return _SPELLINGS[self.make][0]

    @property
    def name(self) -> str:
        form = _SPELLINGS[self.make][1]
        rest = [
            f"{key} {x}" for key, x in self.sizes.items() if f"{{{key}}}" not in form and x != ""
        ]
        return ", ".join([f"{self.family} {form.format_map(self.sizes)}", *rest])

    def workload(self) -> w.Workload:
        return self.make(**self.sizes)


def row(make: Callable[..., w.Workload], **sizes: Any) -> Row:
    return Row(make, sizes)


SUITE = (
    *(row(w.matmul, m=n, k=n, n=n) for n in (64, 256, 1000, 1024)),
    row(w.dense, m=1, k=4096, n=4096),
    row(w.dense, m=128, k=768, n=3072),
    row(w.batch_matmul, batch=12, m=128, k=64, n=128),
    row(w.conv, size=3, inputs=64, outputs=64, side=56),
    row(w.conv, size=3, inputs=256, outputs=256, side=14),
    row(w.conv, size=1, inputs=256, outputs=64, side=56),
    row(w.conv, size=7, inputs=3, outputs=64, side=224, stride=2),
    row(w.depthwise, size=3, channels=128, side=56),
    row(w.max_pool, size=3, channels=64, side=112, stride=2),
    row(w.softmax, m=1024, n=1024),
    row(w.layer_norm, m=1024, n=768),
    row(w.gelu, n=2**20),
    row(w.exp, n=2**20),
    row(w.multiply_add_tanh, n=2**20),
    row(w.total, m=2048, n=2048, axis=0),
    row(w.total, m=2048, n=2048, axis=1),
    row(w.argmax, m=2048, n=2048, axis=1),
    row(w.transpose, m=2048, n=2048),
    row(w.blur, m=2048, n=2048),
)


def random_rows(seed: int) -> list[Row]:
    """A neighbour of each row of the suite: odd sizes, other channels, batches, transposes."""
    rng = random.Random(seed)

    def varied(key: str, value: int) -> int:
        if key in ("size", "stride", "axis"):
            return value
        if value <= 3:
            return rng.randint(1, 4)
        near = round(value * 2 ** rng.uniform(-0.8, 0.4))
        return near // 8 * 8 if key in ("inputs", "outputs", "channels") else near

    rows = []
    for each in SUITE:
        sizes: dict[str, Any] = {key: varied(key, value) for key, value in each.sizes.items()}
        if each.make in (w.matmul, w.batch_matmul):
            sizes["transposed"] = rng.choice(["", "a", "b", "ab"])
        if "side" in sizes and (batch := rng.randint(1, 3)) > 1:
            sizes["batch"] = batch
        rows.append(Row(each.make, sizes))
    return rows


def select(names: Sequence[str], rows: Sequence[Row] = SUITE) -> list[Row]:
    """The rows that some names pick, or all. A name is a family's, or else any part of a row's."""
    families, picked = dict.fromkeys(each.family for each in rows), []
    for given in names:
        name = given.lower().replace("_", " ")
        found = [r for r in rows if (name == r.family if name in families else name in r.name)]
        if not found:
            raise ArgumentError(f"no workload is called {given!r}; there are {', '.join(families)}")
        picked += found
    return [each for each in rows if each in picked or not names]
