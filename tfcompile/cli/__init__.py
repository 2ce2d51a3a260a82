"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

from tfcompile.cli.status import status_of


def main() -> None:
    gc.set_threshold(100_000)  # a derivation is many objects that stay alive, so collecting often only costs time
    # Arrow's allocator would keep a gigabyte reserved after a table is read, and `ulimit -d` counts that.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "0")
    # Even loading the commands can fail, and must not give the status 1.
    sys.exit(status_of(lambda: import_module("tfcompile.cli.commands").dispatch()))


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("tfcompile.cli.commands").app
