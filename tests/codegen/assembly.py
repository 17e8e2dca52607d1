"""Reading the machine code of a kernel."""

import re

_LABEL, _JUMP = re.compile(r"(\.LBB\w+):"), re.compile(r"\t(?:j\w+|b\.\w+|cbn?z)\t.*(\.LBB\w+)")


def inner_loops(kernel):
    """The instructions of each loop that holds no other, as lines of text."""
    lines, places, loops = kernel.get_source("asm").splitlines(), {}, []
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            places[label[1]] = number
        elif (jump := _JUMP.match(line)) and jump[1] in places:
            loops.append((places[jump[1]], number))
    inner = [(a, b) for a, b in loops if not any(a < c and d < b for c, d in loops)]
    bodies = [[x.strip() for x in lines[a : b + 1] if re.match(r"\t[a-z{]", x)] for a, b in inner]
    return ["\n".join(body) for body in bodies]


def shortest_loop_with(kernel, instruction):
    return min((x for x in inner_loops(kernel) if re.search(instruction, x)), key=len)
