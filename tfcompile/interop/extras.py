"""Libraries that only some features need."""

import importlib
from typing import Any

from tfcompile.errors import MissingExtra

_EXTRAS = {  # by module: the extra, and what it installs
    "onnx": ("onnx", "onnx onnxruntime"),
    "sklearn": ("sklearn", '"scikit-learn>=1.6"'),
    "transformers": ("transformer-lens", '"transformer-lens>=4,<5"'),
    "transformer_lens": ("transformer-lens", '"transformer-lens>=4,<5"'),
}


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra, packages = _EXTRAS[module.partition(".")[0]]
        raise MissingExtra(
            f"{purpose} needs the extra {extra}, which is not installed ({error})",
            f'run: pip install {packages}\n  or, in a clone of tfcompile: pip install ".[{extra}]"',
        ) from None
