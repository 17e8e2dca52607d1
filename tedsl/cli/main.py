"""The `tedsl` command. A subcommand imports what it needs only once it is chosen."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import tedsl
from tedsl.errors import TedslError
from tedsl.tools import let_blas_choose

# Each module has `add_arguments(parser)` and `main(args)`.
_COMMANDS = {
    "bench": ("tedsl.cli.suite.command", "time kernels beside NumPy"),
    "run": ("tedsl.cli.run", "run a model"),
    "tune": ("tedsl.cli.tune", "search for faster schedules for an ONNX model"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="tedsl", description=tedsl.__doc__)
    parser.add_argument("--version", action="version", version=f"tedsl {tedsl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    if words[:1] == ["bench"]:
        let_blas_choose()
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            import_module(module).add_arguments(command)
    args = parser.parse_args(words)

    def say(message: object, *where: object, **more: object) -> None:
        print(f"tedsl {args.command}: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = say
            return import_module(_COMMANDS[args.command][0]).main(args) or 0
    except (TedslError, MemoryError) as error:
        say(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


if __name__ == "__main__":
    sys.exit(main())
