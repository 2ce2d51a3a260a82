"""What every plot needs of Matplotlib: its default settings, and text that stays text."""

import contextlib
import threading
from collections.abc import Iterator

import matplotlib.style

from tfcompile.certificates.escaping import visible

_LONGEST = 48  # characters, beyond which a name leaves no room for the axes
_drawing = threading.RLock()  # all threads share the settings


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Around drawing and around saving. The caller's settings come back afterwards, and the backend is not touched."""
    with _drawing, matplotlib.style.context(["default", {"svg.hashsalt": "tfcompile"}]):
        yield


def label(text: str, longest: int = _LONGEST) -> str:
    """Matplotlib draws this as the text itself, and never as mathtext."""
    shown = visible(text)
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"
    return shown.replace("$", r"\$")
