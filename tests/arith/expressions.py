"""Random index expressions, and their values in plain Python."""

import operator

from tedsl.ir import Binary, Compare, Const, Select, Unary, Var

PLAIN = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq", "ne")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "neg": operator.neg,
    "not": operator.not_,
}


def value_of(expr, values):
    match expr:
        case Const(value):
            return value
        case Var():
            return values[expr]
        case Select(condition, a, b):
            return value_of(a if value_of(condition, values) else b, values)
    return PLAIN[expr.op](*(value_of(child, values) for child in expr.children))


def random_index(rng, variables, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(variables) if rng.random() < 0.75 else Const(rng.randint(-3, 9))
    a, b = (random_index(rng, variables, depth - 1) for _ in range(2))
    op = rng.choice(
        [
            "add",
            "add",
            "add",
            "sub",
            "mul",
            "mul",
            "floordiv",
            "floordiv",
            "mod",
            "mod",
            "min",
            "max",
            "if",
            "neg",
        ]
    )
    if op == "if":
        return Select(random_condition(rng, variables, depth - 1), a, b)
    if op == "neg":
        return Unary("neg", a)
    if op in ("mul", "floordiv", "mod") and rng.random() < 0.85:
        b = rng.choice([*map(Const, (2, 2, 3, 4, 4, 6, 8, -2)), variables[-1]])
    return Binary(op, a, b)


def random_condition(rng, variables, depth):
    if depth and rng.random() < 0.2:
        a, b = (random_condition(rng, variables, depth - 1) for _ in range(2))
        return rng.choice([Binary("and", a, b), Binary("or", a, b), Unary("not", a)])
    a, b = (random_index(rng, variables, rng.randint(0, depth)) for _ in range(2))
    return Compare(rng.choice(["lt", "lt", "le", "le", "eq", "ne"]), a, b)
