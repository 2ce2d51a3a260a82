"""Writes a model's theorem as a folder that Coq can check."""

import os

from tfcompile.coq import source
from tfcompile.coq.theorem import theorem_of
from tfcompile.format.folders import write_folder
from tfcompile.model.transformer import Transformer


def write(model: Transformer, path: str | os.PathLike[str]) -> dict[str, str]:
    """Returns the notes of `export`."""
    checkpoint, certificate = model.checkpoint(), model.certificate
    theorem = theorem_of(checkpoint)
    write_folder(path, source.files(theorem), known_by=(source.MODEL, source.STATEMENT))
    standardized = "The theorem is about the standardized features. Standardizing them is no part of it."
    return {
        "theorem": f"{theorem} Coq has not checked this yet: run make in the folder, which needs Coq and Flocq.",
        "standardization": standardized if checkpoint.metadata.standardize else "Features are used as they are.",
        "bound": f"The certificate says: {certificate and certificate.in_full}",
        "assumptions": str(theorem.assumptions),
    }
