"""Results as tables for a terminal or a notebook, and as plots. Names are never markup."""

import html
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

from tedsl.errors import FileError, TedslError

FilePath: TypeAlias = str | PathLike[str]


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    unit = 0
    while value >= 999.5 and unit < len(units) - 1:
        value, unit = value / step, unit + 1
    return f"{value:.3g} {units[unit]}" if value < 999.5 else f"{value:.0f} {units[unit]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ["ns", "us", "ms", "s"], 1000)


def amount(size: float) -> str:
    return _scaled(size, ["B", "KiB", "MiB", "GiB"], 1024)


def quantity(count: float) -> str:
    return _scaled(count, ["", "k", "M", "G", "T"], 1000).replace(" ", "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Text with an escape in place of each character that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Table:
    """Text in rows. The first `labels` columns are words, and the others figures."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    labels: int = 1

    def _sides(self) -> list[Any]:
        return ["left" if n < self.labels else "right" for n in range(len(self.headers))]

    def text(self) -> str:
        from rich import box, console, table, text

        grid = table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for header, side in zip(self.headers, self._sides(), strict=True):
            grid.add_column(
                text.Text(printable(header)), justify=side, max_width=72, overflow="fold"
            )
        for row in self.rows:
            grid.add_row(*(text.Text(printable(cell)) for cell in row))
        page = io.StringIO()
        console.Console(file=page, width=1000, color_system=None, force_jupyter=False).print(grid)
        lines = [line.rstrip() for line in page.getvalue().replace("─", "-").splitlines()]
        return "\n".join([*lines, *map(printable, self.notes)])

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(self._sides(), map(html.escape, cells), strict=True)
            return "".join(f'<{tag} style="text-align: {s}">{cell}</{tag}>' for s, cell in pairs)

        head = f"<thead><tr>{line('th', self.headers)}</tr></thead>"
        body = "".join(f"<tr>{line('td', row)}</tr>" for row in self.rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # The classes keep Jupyter from reading dollar signs as mathematics.
        table = f"<table>{head}<tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


class Report:
    """A result that shows itself as its `table`."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()


def plot_label(name: str) -> str:
    """A name as matplotlib shows it unchanged: `$` starts mathematics, and `_` hides a legend."""
    return printable(name).replace("$", r"\$").replace("_", " _", name.startswith("_"))


def time_axis(axes: Any) -> None:
    """Make the upright axis one of seconds. Over a wide range it is logarithmic."""
    low, high = axes.dataLim.intervaly
    if high > 30 * low:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.05 * high)
    axes.set_ylabel("time per call")
    axes.yaxis.set_major_formatter(lambda seconds, _: duration(seconds) if seconds else "0")


@contextmanager
def plotting(path: FilePath | None, size: tuple[float, float] = (7.5, 4.5)) -> Iterator[Any]:
    """Axes to draw on. Their figure is then saved, if there is a path."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise TedslError("plots need matplotlib; install tedsl[plot]") from None
    figure, axes = pyplot.subplots(figsize=size, layout="constrained", dpi=110)
    pyplot.close(figure)  # It is the caller's; pyplot would keep it, and show it twice.
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    yield axes
    if path is not None:
        try:
            figure.savefig(path)
        except (OSError, ValueError) as error:
            raise FileError(f"cannot write the plot {path}: {error}") from None
