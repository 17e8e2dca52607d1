"""PTX text as kernels made of basic blocks. Whatever is not understood is an error."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

_VARIABLE = re.compile(
    r"(?P<extern>\.extern\s+)?\.(?P<space>global|const|shared|local)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.[bufs](?P<bits>\d+)\s+(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?(?:\s*=\s*(?P<values>[^;]*))?"
)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)\{(.*?)^\}", re.S | re.M)
_PARAMETER = re.compile(r"\.[bufs](\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*([\w$]+)(?:\[(\d+)\])?\s*$")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
ENDS_BLOCK = ("bra", "ret", "exit", "bar", "barrier", "shfl", "trap")


class Fault(Exception):
    """Something that would go wrong, or might, on a real GPU."""


class Instruction(NamedTuple):
    text: str
    guard: str | None
    opcode: str
    modifiers: list
    operands: list


class Variable(NamedTuple):
    space: str
    size: int | None
    """None for the shared array whose size is given at the launch."""
    align: int
    contents: bytes


@dataclass
class Entry:
    """A kernel. Block 0 comes first, and the others follow in reverse postorder."""

    name: str
    parameters: dict
    """The size of each, by name."""
    most_threads: int
    registers: dict = field(default_factory=dict)
    """The bits of each name, or of each family such as %r<9>, whose name is %r."""
    variables: dict = field(default_factory=dict)
    blocks: list = field(default_factory=list)
    following: list = field(default_factory=list)
    labels: dict = field(default_factory=dict)
    mentions: Counter = field(default_factory=Counter)
    """How often each register is named."""

    def bits_of(self, register):
        return self.registers.get(register) or self.registers.get(register.rstrip("0123456789"))


class Module:
    def __init__(self, text):
        text = re.sub(r"//[^\n]*", "", text)
        if re.search(r"\.func\b", text):
            raise Fault("the module has a function that is not inlined")
        self.version = tuple(map(int, re.search(r"\.version (\d+)\.(\d+)", text).groups()))
        self.architecture = int(re.search(r"\.target sm_(\d+)", text)[1])
        self._sources = {match[1]: match for match in _ENTRY.finditer(text)}
        outside = _ENTRY.sub("", text)
        self.variables = {match["name"]: _variable(match) for match in _VARIABLE.finditer(outside)}
        self.names = list(self._sources)

    def entry(self, name):
        _, parameters, directives, body = self._sources[name].groups()
        found = [_PARAMETER.search(each).groups() for each in parameters.split(",") if each.strip()]
        sizes = {name: int(bits) // 8 * int(count or 1) for bits, name, count in found}
        most = 1024
        if limit := re.search(r"\.maxntid\s+([\d, ]+)", directives):
            most = 1
            for extent in limit[1].split(","):
                most *= int(extent)
        entry = Entry(name, sizes, most)
        entry.mentions.update(re.findall(r"%\w+", body))
        _read_body(entry, body)
        return entry


def _variable(match):
    width, values = int(match["bits"]) // 8, (match["values"] or "").strip("{} \n")
    numbers = [literal(value.strip()) % 256**width for value in values.split(",") if value]
    size = None if match["extern"] else width * int(match["count"] or 1)
    contents = b"".join(number.to_bytes(width, "little") for number in numbers)
    return Variable(match["space"], size, int(match["align"] or width), contents)


def literal(text):
    """The bits of a number."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0)


def _read_body(entry, body):
    blocks, labels = [[]], {}
    for text in body.split(";"):
        while match := re.match(r"\s*(?:[{}]|([\w$]+):(?!:))", text):
            text = text[match.end() :]
            if match[1]:
                blocks += [[]] * bool(blocks[-1])
                labels[match[1]] = len(blocks) - 1
        text = " ".join(text.split())
        if match := re.match(r"\.reg \.[a-z]+(\d*) (.*)", text):
            for name in match[2].split(","):
                entry.registers[name.strip().partition("<")[0]] = int(match[1] or 1)
        elif match := _VARIABLE.match(text):
            entry.variables[match["name"]] = _variable(match)
        elif text and not text.startswith(".pragma"):
            guard, name, rest = re.match(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
            opcode, *modifiers = name.split(".")
            blocks[-1].append(Instruction(text, guard, opcode, modifiers, _OPERAND.findall(rest)))
            blocks += [[]] * (opcode in ENDS_BLOCK)
    order = _reverse_postorder(blocks, labels)
    places = {old: new for new, old in enumerate(order)}
    entry.blocks = [blocks[old] for old in order]
    entry.following = [places.get(old + 1) for old in order]
    entry.labels = {label: places.get(old) for label, old in labels.items()}


def _reverse_postorder(blocks, labels):
    """Threads that always run the earliest block meet again after a branch, as a warp's do."""

    def successors(number):
        last = blocks[number][-1] if blocks[number] else None
        jumps = [labels[last.operands[0]]] if last and last.opcode == "bra" else []
        leaves = last and last.opcode in ("bra", "ret", "exit", "trap") and not last.guard
        onward = [] if leaves or number + 1 == len(blocks) else [number + 1]
        return iter(sorted(jumps + onward, reverse=True))

    order, seen, stack = [], {0}, [(0, successors(0))]
    while stack:
        number = next((each for each in stack[-1][1] if each not in seen), None)
        if number is None:
            order.append(stack.pop()[0])
        else:
            seen.add(number)
            stack.append((number, successors(number)))
    return order[::-1]
