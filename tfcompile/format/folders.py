"""Writing a folder of files."""

import os
import secrets
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from tfcompile.errors import InputError
from tfcompile.format.files import access, write_whole


def folder_to_write(path: str | os.PathLike[str], marks: Collection[str]) -> Path:
    """Refuses all but a new folder, an empty one, and one that we wrote, which holds the files `marks`."""
    with access(path, "write"):
        target = Path(os.path.realpath(path))
        target.parent.stat()
        if not os.fspath(path) or (target.exists() and not target.is_dir()):
            raise InputError(f"cannot write {path}: it is a file, and this is written as a folder")
        if (present := set(os.listdir(target) if target.exists() else ())) and not present >= set(marks):
            raise InputError(f"cannot write {path}: the folder holds other files", "name a new or an empty folder")
    return target


def write_folder(path: str | os.PathLike[str], files: Mapping[str, bytes | None], marks: Collection[str]) -> None:
    """Nothing is moved into place until all is written. A file without content is removed, and others stay.

    Equal files are left alone, so `make` keeps what it has built.
    """
    target = folder_to_write(path, marks)
    with access(path, "write"):
        old = {name: (target / name).read_bytes() for name in files if (target / name).exists()}
        changed = {name: content for name, content in files.items() if content not in (None, old.get(name))}
        partial = (target if (exists := target.exists()) else target.parent) / f".{secrets.token_hex(8)}.partial"
        try:
            partial.mkdir()
            for name, content in changed.items():
                write_whole(partial / name, content or b"")
            if not exists:
                os.replace(partial, target)
            for name in changed if exists else ():
                os.replace(partial / name, target / name)
            for name in (name for name in old if files[name] is None):
                (target / name).unlink()
        finally:
            shutil.rmtree(partial, ignore_errors=True)
