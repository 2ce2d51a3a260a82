import importlib
import linecache
import re
import shlex
import sys
from pathlib import Path

import pytest

from tfcompile.cli import main

ROOT = Path(__file__).parents[1]
RUNS = re.compile(r"^```python|^```sh[^`]*^tfcompile ", re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if RUNS.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch, capsys):
    """A comment after a `print` is its output. Of the shell's commands, ours are run."""
    monkeypatch.chdir(tmp_path)
    Path("docs").symlink_to(ROOT / "docs")
    names, expected = {"__name__": "page"}, []
    for kind, file, code in re.findall(r"```(python|sh)(?: file=(\S+))?\n(.*?)```", page.read_text(), re.DOTALL):
        if file:
            Path(file).write_text(code)
        elif kind == "python":
            # nnsight reads the source of a traced block.
            monkeypatch.setitem(linecache.cache, page.name, (len(code), None, code.splitlines(True), page.name))
            exec(compile(code, page.name, "exec"), names)
            expected += re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
        for line in re.findall(r"^tfcompile .*$", code, re.MULTILINE) if kind == "sh" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit, match="0"):
                main()
    printed = capsys.readouterr().out
    assert printed
    for line in expected:  # in order
        assert line in printed
        printed = printed.partition(line)[2]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


@pytest.mark.parametrize("module", ["tfcompile", "tfcompile.estimators", "tfcompile.testing"])
def test_the_public_names_are_those_listed(module):
    rows = re.findall(rf"^\| `{module}`[^|]*\|(.*)$", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    listed, loaded = re.findall(r"`(\w+)`", "".join(rows)), importlib.import_module(module)
    assert sorted(listed) == sorted(loaded.__all__) and all(hasattr(loaded, name) for name in listed)
