"""Every error that tfcompile raises on purpose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A line of the user's program."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}  {self.text}".rstrip()


class Error(Exception):
    """Says where the fault is, which premise failed, and what to try."""

    def __init__(self, cause: str, hint: str = "", source: Source | None = None) -> None:
        super().__init__(cause)
        self.cause, self.hint, self.source = cause, hint, source

    def __str__(self) -> str:
        lines = [self.cause, self.hint] if self.source is None else [str(self.source), self.cause, self.hint]
        return "\n  ".join(filter(None, lines))


class InputError(Error, ValueError):
    """Data, an option or a file is not what it must be."""


class ProgramError(Error):
    """The program cannot be traced, or has no meaning."""


class CertificationError(Error):
    """No rule gives a bound for the program under these assumptions."""


class ToleranceError(CertificationError):
    """The tolerance is out of reach. `best` is one that compiles, or infinity if none was found."""

    def __init__(self, cause: str, hint: str = "", source: Source | None = None, best: float = float("inf")) -> None:
        super().__init__(cause, hint, source)
        self.best = best


class CheckError(Error):
    """A checkpoint does not support its certificate."""


class MissingExtra(Error, ImportError):
    """A feature needs a library that is not installed."""
