"""Writes a model's theorem as a folder that Coq can check."""

import os

from tfcompile.coq import source
from tfcompile.coq.theorem import theorem_of
from tfcompile.format.folders import write_folder
from tfcompile.model.transformer import Transformer


def write(model: Transformer, path: str | os.PathLike[str]) -> dict[str, str]:
    """Returns the notes of `export`."""
    theorem, certificate = theorem_of(checkpoint := model.checkpoint()), model.certificate
    assert certificate is not None  # or there would be no theorem
    write_folder(path, source.files(theorem), marks=(source.MODEL, source.STATEMENT))
    bound = f"The certificate says: {certificate.in_full}"
    if certificate.claim != "minimizer":
        bound += " The theorem bounds another distance: it also counts what these steps leave to the minimizer."
    standardized = "The theorem is about the standardized features. Standardizing them is no part of it."
    return {
        "theorem": f"{theorem} Coq has not checked this yet: run make in the folder, which needs Coq and Flocq.",
        "standardization": standardized if checkpoint.metadata.standardize else "Features are used as they are.",
        "bound": bound,
        "assumptions": str(theorem.assumptions),
    }
