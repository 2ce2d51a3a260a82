"""Paths from users, and writing a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from tfcompile.errors import InputError


@contextlib.contextmanager
def access(path: str | os.PathLike[str], verb: str) -> Iterator[None]:
    """What the system refuses becomes an InputError."""
    if not isinstance(path, str | os.PathLike) or not isinstance(os.fspath(path), str):
        raise InputError(f"a path must be a str or a pathlib.Path, not {path!r:.80}")
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        cause = "there is no such file or folder" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot {verb} {path}: {cause}") from None
    except ValueError as error:
        raise InputError(f"cannot {verb} {os.fspath(path)!r}: no file can have this name ({error})") from None


def _must_be_regular(path: str | os.PathLike[str], verb: str) -> None:
    if not stat.S_ISREG(mode := os.stat(path).st_mode):
        raise InputError(f"cannot {verb} {path}: it is {'a folder, ' * stat.S_ISDIR(mode)}not a regular file")


def first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """Refuses, with the cause, all but a regular file that can be read."""
    with access(path, "read"):
        _must_be_regular(path, "read")
        with open(path, "rb") as file:
            return file.read(count)


def file_to_write(path: str | os.PathLike[str]) -> Path:
    """Refuses what can be seen to fail, so that long work need not come first."""
    with access(path, "write"):
        target = Path(os.path.realpath(path))
        target.parent.stat()
        with contextlib.suppress(FileNotFoundError):
            _must_be_regular(os.fspath(path) or target, "write")
    return target


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    target = file_to_write(path)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    with access(path, "write"):
        try:
            with open(partial, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
