"""Writing a folder of files."""

import os
import secrets
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from tfcompile.errors import InputError
from tfcompile.format.files import _access


def write_folder(path: str | os.PathLike[str], files: Mapping[str, bytes], known_by: Collection[str]) -> None:
    """Into a new folder, an empty one, or an earlier export, which holds the files `known_by`.

    Nothing is moved into place until all is written. Equal files are left alone, so `make` keeps what it has built.
    """
    with _access(path, "write"):
        target = Path(os.path.realpath(path))
        if (exists := target.exists()) and not target.is_dir():
            raise InputError(f"cannot write {path}: it is a file, and this export is a folder")
        present = set(os.listdir(target)) if exists else set()
        if present and not (present >= set(known_by) and all((target / n).is_file() for n in present & set(files))):
            raise InputError(f"cannot write {path}: the folder holds other files", "name a new or an empty folder")
        changed = [name for name in files if name not in present or (target / name).read_bytes() != files[name]]
        partial = (target if exists else target.parent) / f".{secrets.token_hex(8)}.partial"
        partial.mkdir()
        try:
            for name in changed:
                (partial / name).write_bytes(files[name])
            if not exists:
                os.replace(partial, target)
            for name in changed if exists else ():
                os.replace(partial / name, target / name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
