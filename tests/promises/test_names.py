"""Each public name of release 0.1 is where it was, and takes the calls that it took."""

import json
import pickle
from itertools import groupby

import pytest

from tedsl.cli.main import main
from tests.promises import surface
from tests.promises.examples import RELEASE


def lines(name):
    return [json.loads(line) for line in (RELEASE / name).read_text().splitlines()]


NAMES = {module: list(rows) for module, rows in groupby(lines("names.jsonl"), lambda row: row[0])}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """Each way in which a call that fits the parameters `old` may not fit `new`."""
    by_name, kinds = {name: (kind, default) for name, kind, default in new}, [p[1] for p in new]
    matched = set()
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
            continue
        if kind in POSITIONAL and (place >= len(new) or kinds[place] not in POSITIONAL):
            yield f"{name} cannot be given by position"
            continue
        now = new[place][0] if kind in POSITIONAL else name
        matched.add(now)
        if kind != "POSITIONAL_ONLY" and name not in ("self", "cls"):
            if now != name or by_name.get(name, POSITIONAL)[0] == "POSITIONAL_ONLY":
                yield f"{name} was moved or renamed"
                continue
        # A default of None may stand for the old one, as when it comes to depend on the arguments.
        if default is not None and by_name[now][1] not in (default, "None"):
            yield f"the default of {name} was {default}"
    for name, kind, default in new:
        if name not in matched and default is None and not kind.startswith("VAR_"):
            yield f"{name} has no default"


@pytest.mark.parametrize("module", NAMES)
def test_each_name_takes_the_calls_that_it_took(module):
    broken = []
    for _, path, old, _ in NAMES[module]:
        try:
            new = surface.parameters(surface.find(module, path))
        except (AttributeError, ImportError):
            broken.append(f"{path} is gone")
            continue
        is_operator = path.endswith("__") and not path.endswith("__call__")
        if old is not None and not is_operator:
            broken += [f"{path}: {how}" for how in breaks(old, new or [])]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("module", surface.MODULES)
def test_a_star_import_gives_each_name(module):
    exec(f"from {module} import *", given := {})
    assert {path for _, path, *_ in NAMES[module] if "." not in path} - given.keys() == set()


@pytest.mark.parametrize("module", NAMES)
def test_a_pickle_of_a_function_or_class_finds_it(module):
    """A pickle names the file that defined it. After a move, import it there, or see moved.py."""
    lost = []
    for _, path, _, home in NAMES[module]:
        try:
            if home and not callable(pickle.loads("c{}\n{}\n.".format(*home).encode())):
                lost.append(home)
        except (AttributeError, ImportError):
            lost.append((path, *home))
    assert not lost, "\n".join(map(str, lost))


@pytest.mark.parametrize(("command", "flags"), lines("flags.jsonl"), ids=surface.COMMANDS)
def test_each_flag_is_still_taken(command, flags, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert set(flags) <= set(surface.flags(main, command))


def test_the_comparison_of_signatures_finds_each_kind_of_break():
    def found(new):
        return list(breaks(surface.parameters(lambda a, b=1, *, c=2: 0), surface.parameters(new)))

    assert found(lambda a, b=1, d=0, *, c=2, e=3: 0) == []
    assert found(lambda x, b=1, *, c=2: 0) == ["a was moved or renamed"]
    assert found(lambda a, *, b=1, c=2: 0) == ["b cannot be given by position"]
    assert found(lambda a, b=2, *, c=2: 0) == ["the default of b was 1"]
    assert found(lambda a, b=1, *, d: 0) == ["c was moved or renamed", "d has no default"]
