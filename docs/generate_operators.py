"""Write operators.md from the docstrings of topi. Run it after changing an operator."""

import inspect
import re
from pathlib import Path

import topi

PAGE = Path(__file__).with_name("operators.md")

FAMILIES = {
    "topi.unary": "Element by element",
    "topi.exponentials": "Exponentials and logarithms",
    "topi.trigonometry": "Trigonometry",
    "topi.binary": "Broadcasting",
    "topi.creation": "Creating tensors",
    "topi.reshaping": "Reshaping",
    "topi.arranging": "Rearranging and joining",
    "topi.blocks": "Rearranging and joining",
    "topi.layout": "Layouts",
    "topi.slicing": "Slicing",
    "topi.indexing": "Indexing",
    "topi.reduction": "Reductions",
    "topi.contraction": "Products",
    "topi.ordering": "Running totals, sorting and searching",
    "topi.distinct": "Running totals, sorting and searching",
    "topi.fourier": "Fourier transforms",
    "topi.random": "Random numbers",
    "topi.nn": "Neural networks",
    "topi.image": "Images",
    "topi.vision": "Object detection",
}

INTRODUCTION = """\
# Operators

<!-- Generated from the docstrings by generate_operators.py. Edit those, not this page. -->

An operator is a function from tensors to tensors in `topi`. [`tedsl.jit`](jit.md) makes one
callable on arrays, and `tedsl.graph` has each under the same name, for graph values.

- NumPy 2 settles what is not stated: broadcasting, promotion, NaN, negative axes, empty and rank-0
  tensors. Python numbers are weak, so float16 plus 1.5 stays float16.
- Sums of float16 are accumulated in float32.
- Sizes may be symbolic. A constraint on them that is provably false raises `ShapeError` at once,
  and one that cannot be decided is checked when the kernel is called.
- An argument of the wrong type raises `DTypeError`, naming the operator and the argument.
- Some lists and sizes may be integer tensors, known only at run time, where the entry says so.
"""


def operators() -> dict[str, list]:
    """Each operator's names, its own first, under the heading of its family."""
    names: dict = {}
    for module in (topi, topi.nn, topi.image, topi.random, topi.vision):
        for name in module.__all__:
            if callable(function := getattr(module, name)):
                place = 0 if name == function.__name__ else len(names.get(function, []))
                names.setdefault(function, []).insert(place, f"{module.__name__}.{name}")
    families: dict[str, list] = {heading: [] for heading in FAMILIES.values()}
    for function, known_as in sorted(names.items(), key=lambda item: item[1]):
        family = ".".join(function.__module__.split(".")[:2])
        families[FAMILIES[family]].append((function, known_as))
    return families


def entry(function, names: list[str]) -> str:
    signature = inspect.signature(function)
    plain = ", ".join(str(p.replace(annotation=p.empty)) for p in signature.parameters.values())
    text, prompt, example = inspect.getdoc(function).partition(">>>")
    example = re.sub(r"^>>> import .*\n", "", prompt + example, flags=re.MULTILINE)
    aliases = [f"Also called `{name}`." for name in names[1:]]
    parts = [f"### {names[0]}", f"`{function.__name__}({plain})`", text.strip(), *aliases]
    return "\n\n".join([*parts, f"```pycon\n{example}\n```"])


def page() -> str:
    index, sections = ["| Family | Operators |", "|---|---|"], []
    for heading, members in operators().items():
        links = (f"[{f.__name__}](#{names[0].replace('.', '')})" for f, names in members)
        index.append(f"| {heading} | {', '.join(links)} |")
        sections += [f"## {heading}", *(entry(*member) for member in members)]
    imports = "The examples assume `import numpy as np, tedsl, topi`."
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(index), imports, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
