"""Tuning logs: JSON Lines, to which every trial is appended as soon as it is over."""

import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tedsl import host, te
from tedsl.errors import DTypeError, FileError, ScheduleError
from tedsl.lang import Tensor
from tedsl.lang.serialize import computation_key
from tedsl.schedule.record import replay
from tedsl.target import Target, parse_target
from tedsl.target.cuda import Gpu

FORMAT = 1
_OPENING = '{"format": '


@dataclass(frozen=True)
class Record:
    """One line of a log. Times can be compared only where `cpu` and `threads` are the same."""

    kind: str
    """"trial", or "winner" for the schedule that a search ended with."""
    name: str
    computation: str
    cpu: str
    threads: int
    seconds: float | None
    """None if the trial failed, and then `error` says how."""
    error: str | None
    choices: dict | None
    """The `repr` of each choice of a template."""
    steps: list
    """As `tedsl.schedule.record.to_data` gives them."""


@cache
def cpu_key(cpu: Target | None = None) -> str:
    """This machine's model of CPU, and the target that code is built for on it."""
    cpu = parse_target() if cpu is None or isinstance(cpu, Gpu) else cpu
    return f"{host.model()} ({cpu.name}, {8 * cpu.vector_bytes}-bit)"


def key_for(outputs: Sequence[Tensor], target: Target) -> str:
    """A computation's records for a GPU are apart from those for the CPU that drives it."""
    return computation_key(outputs) + " on cuda" * isinstance(target, Gpu)


class Log:
    """The records in a file, or with no path, in memory."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise DTypeError(f"log must be the path of a tuning log, but got {path!r}")
        self.path = None if path is None else Path(path)
        self._unsaved: list[Record] = []

    def records(self, computation: str | None = None) -> list[Record]:
        """Those of one computation, or all."""
        every: Sequence[Record] = self._unsaved
        try:
            every = every if self.path is None else _parse(self.path.read_bytes(), str(self.path))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise FileError(f"cannot read the tuning log {self.path}: {error.strerror}") from None
        return [record for record in every if computation in (None, record.computation)]

    def append(self, *records: Record) -> None:
        """One write, so that searches can share a log. With no records, it tests the path."""
        if self.path is None:
            self._unsaved += records
            return
        text = "".join(json.dumps({"format": FORMAT, **asdict(each)}) + "\n" for each in records)
        try:
            with self.path.open("a+b", buffering=0) as file:
                file.seek(max(0, file.tell() - 1))
                file.write(b"\n" * (file.read(1) not in b"\n") + text.encode())
        except OSError as error:
            raise FileError(f"cannot write the tuning log {self.path}: {error.strerror}") from None

    def best(self, computation: str, cpu: str) -> Record | None:
        """The last winner; or if no search has ended, the fastest trial of the last one."""
        timed = [r for r in self.records(computation) if r.cpu == cpu and r.seconds is not None]
        if winners := [record for record in timed if record.kind == "winner"]:
            return winners[-1]
        alike = (record for record in timed if record.threads == timed[-1].threads)
        return min(alike, key=lambda record: record.seconds or 0, default=None)

    def schedule(self, outputs: Sequence[Tensor], cpu: Target) -> te.Schedule | None:
        """The best schedule of a computation, with every step proved again; None if it has none."""
        if self.path and not self.path.exists():
            warnings.warn(f"there is no tuning log {self.path}, so nothing is tuned", stacklevel=1)
        if (record := self.best(key_for(outputs, cpu), cpu_key(cpu))) is None:
            return None
        try:
            return replay(te.create_schedule(outputs), record.steps)
        except ScheduleError as error:
            message = f"the schedule of {record.name!r} in {self.path} is not used: {error}"
            warnings.warn(message, stacklevel=1)
            return None


def tuned(outputs: Sequence[Tensor], log: Any, target: Any = "llvm") -> te.Schedule | None:
    """The best schedule that a log, or its path, has for these tensors on this machine, if any."""
    if log is None:
        return None
    return (log if isinstance(log, Log) else Log(log)).schedule(outputs, parse_target(target))


@lru_cache(maxsize=2)
def _parse(content: bytes, path: str) -> list[Record]:
    """Kept, since a graph asks for each of its groups."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        raise FileError(f"{path} is not a tuning log: it is not UTF-8 text") from None
    records = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        where = f"line {number} of {path}"
        records += [_record(data, where) for data in _values(line, where)]
    return records


def _values(line: str, where: str) -> Iterator[object]:
    """Joining logs leaves a byte order mark before a record, or several records on one line."""
    while line := line.lstrip("\ufeff").strip():
        try:
            value, end = json.JSONDecoder().raw_decode(line)
        except (ValueError, RecursionError):
            # A kill in the middle of a write leaves the start of a record, which is no trial.
            torn = re.split(r'\ufeff|(?<!^)(?<!"choices": )\{"format": ', line)[0]
            if not _OPENING.startswith(torn[: len(_OPENING)]) or torn.count("{") <= torn.count("}"):
                raise FileError(f"{where} is not a tuning record") from None
            end = len(torn)
        else:
            yield value
        line = line[end:]


def _record(data: Any, where: str) -> Record:
    if not isinstance(data, dict) or "format" not in data:
        raise FileError(f"{where} is not a tuning record")
    if data["format"] != FORMAT:
        raise FileError(
            f"{where} has format {data['format']!r}, and this release reads format {FORMAT}"
        )
    values = {field.name: data.get(field.name) for field in fields(Record)}
    if type(values["seconds"]) is int:
        values["seconds"] = float(values["seconds"])
    for field in fields(Record):
        if not isinstance(values[field.name], field.type):  # type: ignore[arg-type]
            raise FileError(f"{where} has no valid {field.name!r}")
    return Record(**values)  # type: ignore[arg-type]
