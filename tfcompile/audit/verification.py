"""Runs the checker again on a checkpoint, and holds the stored certificate against the result."""

import hashlib
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any

from tfcompile.audit.first_checker import as_first_checker
from tfcompile.certificates import findings
from tfcompile.certificates.evidence import evidence
from tfcompile.errors import CheckError, Error, InputError
from tfcompile.format import checkpoint as files
from tfcompile.format import llama_folder
from tfcompile.format.certificate import Evidence
from tfcompile.ir.circuit import Circuit
from tfcompile.ir.enclosure import Enclosure, symbol_names
from tfcompile.ir.graph import deep_recursion
from tfcompile.kernel.checker import check
from tfcompile.kernel.conclusions import Analysis

if TYPE_CHECKING:
    from tfcompile.model.transformer import Transformer

_LAST_BITS = 1e-11  # by which another machine's arithmetic may move a step


@dataclass(frozen=True, repr=False)
class Audit:
    """A passed audit. `evidence` is derived afresh, so a report repeats nothing that the file merely asserts."""

    checkpoint: files.Checkpoint
    circuit: Circuit
    analysis: Analysis
    evidence: Evidence
    sha256: str | None = None  # of the file, if the model was read from one
    of_folder: bool = False

    def __repr__(self) -> str:
        """A derivation shares its steps, so written out in full it would never end."""
        return f"<Audit, passed: {self.evidence.claims[0].statement}>"


def verify(model: "str | os.PathLike[str] | files.Checkpoint | Transformer") -> Audit:
    """Raises CheckError, naming the place, unless the tensors support the stored certificate."""
    digest = None
    if isinstance(model, str | os.PathLike):
        digest, checkpoint = _digest(model), _read(model)
        if _digest(model) != digest:
            raise InputError(f"{model} changed while it was being read")
    else:
        checkpoint = model if isinstance(model, files.Checkpoint) else files.Checkpoint(model.weights(), model.metadata)
    if (stored := checkpoint.metadata.certificate) is None:
        raise CheckError("the model has no certificate", "editing or training the weights drops it")
    try:
        with deep_recursion():
            circuit, analysis = check(checkpoint)
            derived = expected = evidence(analysis, checkpoint.metadata.standardize)
            if stored.from_first_checker:
                expected = as_first_checker(derived, analysis, checkpoint.metadata.standardize)
    except Error as error:
        raise CheckError(error.cause, source=error.source) from None
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise CheckError(f"the graph or the circuit is malformed ({type(error).__name__}: {error})") from None
    _compare(stored, expected)
    _compare_enclosures(stored, analysis)
    return Audit(
        checkpoint,
        circuit,
        analysis,
        derived,
        digest,
        isinstance(model, str | os.PathLike) and llama_folder.is_folder(model),
    )


def _digest(path: "str | os.PathLike[str]") -> str:
    if llama_folder.is_folder(path):
        return llama_folder.digest(path)
    with files.reading(path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: "str | os.PathLike[str]") -> files.Checkpoint:
    if llama_folder.is_folder(path):
        try:
            return llama_folder.read(path)
        except llama_folder.Altered as error:
            raise CheckError(error.cause) from None
    if not files.is_archive(path):
        return files.read(path)
    from tfcompile.model import state_dicts  # only this needs torch

    return state_dicts.read(path)


def _compare(stored: Evidence, derived: Evidence) -> None:
    """Every derived step is its lemma's instance, with its conditions met; so an equal stored step is one too.

    Another checker's steps are not compared. What it claims must still follow from this one's.
    """
    steps = ("symbols", "steps", "conditions", "claims") if stored.checker == derived.checker else ()
    for kind in (*steps, "minimizers", "hypotheses"):
        theirs: Sequence[Any] = getattr(stored, kind)
        ours: Sequence[Any] = getattr(derived, kind)
        for index, (said, found) in enumerate(zip(theirs, ours, strict=False)):
            if (difference := _difference(said, found)) is not None:
                name = getattr(found, "name", None) or getattr(found, "output", None) or getattr(found, "about", found)
                raise CheckError(f"certificate.{kind}[{index}] ({name}): {difference}")
        if len(theirs) != len(ours):
            raise CheckError(f"the certificate has {len(theirs)} {kind}, and the checker derives {len(ours)}")
    if stored.margins != derived.margins:
        raise CheckError(f"the certificate states the margins {stored.margins}; the checker derives {derived.margins}")
    kinds = [[(claim.output, claim.claim) for claim in each.claims] for each in (stored, derived)]
    if kinds[0] != kinds[1]:
        raise CheckError(f"the certificate makes the claims {kinds[0]}; the checker derives {kinds[1]}")
    for said, found in zip(stored.claims, derived.claims, strict=True):
        if not _follows(said.statement, found.statement):
            raise CheckError(f"the certificate says {said.statement[:300]!r}; the checker derives {found.statement!r}")
        if said.value < found.value:
            raise CheckError(
                f"the certificate claims {said.value!r} for {said.output}; the checker derives {found.value!r}"
            )


def _compare_enclosures(stored: Evidence, analysis: Analysis) -> None:
    """`check` relies on these, whichever checker stored them."""
    values, setting = {symbol.name: symbol.value for symbol in stored.symbols}, analysis.setting
    for loop in setting.graph.loops:
        factor, radius = symbol_names(name := setting.printer.name(loop))
        found = findings.enclosures(analysis).get(loop, Enclosure(math.inf, 0.0))
        if factor in values and not (values[factor] >= found.factor and values.get(radius, math.inf) <= found.radius):
            raise CheckError(f"the certificate encloses the fixed point of {name} more tightly than the checker can")


def _follows(said: str, found: str) -> bool:
    """The same sentence, with distances that are no smaller."""
    theirs, ours = (re.split(r"(?<=within )(\d+\.?\d*(?:e[-+]\d+)?)", text) for text in (said, found))
    return theirs[::2] == ours[::2] and all(float(a) >= float(b) for a, b in zip(theirs[1::2], ours[1::2], strict=True))


def _difference(said: Any, found: Any, field: str = "it") -> str | None:
    if is_dataclass(found):
        parts = (
            _difference(getattr(said, f.name), getattr(found, f.name), f.name)
            for f in fields(found)
            if f.name != "about"
        )
        return next(filter(None, parts), None)
    if isinstance(found, tuple) and len(said) == len(found) and any(map(is_dataclass, found)):
        return next(filter(None, map(_difference, said, found)), None)
    same = math.isclose(said, found, rel_tol=_LAST_BITS) if isinstance(found, float) else said == found
    return None if same else f"{field} is stored as {str(said)[:200]}, but the checker derives {str(found)[:200]}"
