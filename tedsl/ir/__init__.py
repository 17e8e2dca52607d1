"""The intermediate representation: dtypes, expressions, loops, and ways to walk and print them."""

from tedsl.ir import dtypes
from tedsl.ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    Contents,
    DataSize,
    Expr,
    Failure,
    Load,
    Range,
    Reduced,
    Reduction,
    Reinterpret,
    Select,
    Unary,
    Var,
    all_of,
    any_of,
    conjuncts,
    new_var,
    within,
)
from tedsl.ir.intrinsics import CallIntrinsic, Intrinsic
from tedsl.ir.node import Node
from tedsl.ir.printer import Names, brief, show, show_program
from tedsl.ir.stmt import (
    NOTHING,
    Allocate,
    Atomic,
    Barrier,
    Binding,
    Block,
    Check,
    For,
    If,
    Invoke,
    Launch,
    Let,
    LoopKind,
    Prefetch,
    Program,
    Shuffle,
    Stmt,
    Store,
    Timed,
    View,
    Views,
    block,
)
from tedsl.ir.traverse import (
    Recursive,
    find,
    loads,
    rename_bound,
    replace_nodes,
    rewrite,
    rewrite_reads,
    substitute,
    unwind,
    walk,
)

# The printer imports every class of node, so none of them can import it.
Node.__repr__ = brief  # type: ignore[assignment,method-assign]
Program.__repr__ = show_program  # type: ignore[assignment,method-assign]
