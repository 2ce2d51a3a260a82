"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys
import warnings

import typer

from tfcompile.cli import (
    analyze,
    audit,
    compile,
    evaluate,
    export,
    falsify,
    inspect,
    list,
    prove,
    reproduce,
    run,
    train,
)
from tfcompile.errors import Error

app = typer.Typer(
    help="Compile statistical algorithms to transformer weights, with error bounds that anyone can check.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (list, compile, run, inspect, analyze, audit, falsify, prove, export, evaluate, train, reproduce):
    app.command(_module.__name__.rpartition(".")[2])(_module.command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="tfcompile")
    except Error as error:
        from tfcompile.cli.output import warn

        warn(f"error: {error}")
        sys.exit(2)
    except MemoryError:
        print("error: these sizes need more memory than this machine has", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
