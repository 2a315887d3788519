"""The `restyle` command. Subcommands import torch only once they run, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..errors import RestyleError
from . import demo, score, sttr, sweep, train, tune, zstar

COMMANDS = (demo, sttr, zstar, sweep, score, tune, train)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    parser = Parser(prog="restyle", description="Repaint a picture in the style of another.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except RestyleError as error:
        print(f"restyle: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("restyle: interrupted", file=sys.stderr)
        return 130
    return 0
