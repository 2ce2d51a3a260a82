"""The shipped programs, by name."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from tfcompile.errors import InputError

_PACKAGE = "tfcompile.programs"


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))


def shipped(name: str) -> Callable[..., Any]:
    if name not in names():
        raise InputError(f"there is no program {name!r}", f"the shipped ones are {', '.join(names())}")
    program: Callable[..., Any] = getattr(importlib.import_module(f"{_PACKAGE}.{name}"), name)
    return program
