import pytest

import tfcompile as tfc
from support import coq, models


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    coq.needs_coq()
    tfc.export(models.small("ridge"), folder := tmp_path_factory.mktemp("library"), "coq")
    coq.succeeds(coq.make(folder, "library"))
    return folder


@pytest.fixture
def exported(library, tmp_path):
    return lambda model: coq.beside(library, model, tmp_path / "export")
