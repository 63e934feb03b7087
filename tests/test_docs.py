"""The manual builds and its code blocks run. CONTRIBUTING.md specifies the conventions."""

import doctest
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import lsth_pipeline as lsth
from lsth_pipeline.detection.registry import DETECTORS
from lsth_pipeline.ensembles import Wigner

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE_FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
DASK_PORT = re.compile(r"\b878\d\b")
# `uv run` and `pytest` are stubbed: the environment is installed and pytest is already running.
SHELL_PRELUDE = 'uv() { [ "$1" = run ]; shift; "$@"; }\npytest() { :; }\n'

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class CodeBlock(NamedTuple):
    language: str
    file_name: str  # the file name that the block is saved under, or ""
    code: str

    @property
    def is_skipped(self):
        return re.match(r"# Not run in CI: \w", self.code)


def parse_code_blocks(text):
    matches = CODE_FENCE.findall(text)
    assert 2 * len(matches) == len(re.findall(r"^\s*(?:```|~~~)", text, re.MULTILINE))
    for _, info_string, code in matches:
        language, _, file_name = info_string.partition(" title=")
        yield CodeBlock(language, file_name.strip('"'), code)


def substitute_free_ports(text):
    with ExitStack() as stack:
        sockets = {
            port: stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for port in set(DASK_PORT.findall(text))
        }
        return DASK_PORT.sub(lambda port: str(sockets[port[0]].getsockname()[1]), text)


class PageRunner(ExitStack):
    """Runs a page's code blocks in order, and kills their remaining processes on exit."""

    def __init__(self):
        super().__init__()
        self.namespace = {"__name__": "__main__"}

    def run_page(self, text):
        runners = {"python": self.run_python, "pycon": self.run_doctest, "sh": self.run_shell}
        for block in parse_code_blocks(substitute_free_ports(text)):
            if block.file_name:
                Path(block.file_name).write_text(block.code)
            elif block.language != "text" and not block.is_skipped:
                assert block.language in runners, (
                    f"neither executable nor marked as skipped:\n{block.code}"
                )
                runners[block.language](block.code)

    def run_python(self, code):
        exec(code, self.namespace)

    def run_doctest(self, code):
        test = doctest.DocTestParser().get_doctest(code, self.namespace, "the page", None, 0)
        assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
        self.namespace = test.globs

    def run_shell(self, code):
        command = ["bash", "-euo", "pipefail", "-c", SHELL_PRELUDE + code]
        shell = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        self.callback(self.kill_process_group, shell.pid)
        assert shell.wait(600) == 0, code

    @staticmethod
    def kill_process_group(group_id):
        with suppress(ProcessLookupError):
            os.killpg(group_id, signal.SIGKILL)


@pytest.fixture
def page_runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with PageRunner() as runner:
        yield runner


@parametrize_pages
def test_page_code_blocks_run(page, page_runner):
    page_runner.run_page(page.read_text())


@pytest.mark.parametrize(
    ("info_string", "code"),
    [
        ("python", "assert False"),
        ("pycon", ">>> 1 + 1\n3"),
        ("sh", "false\ntrue"),
        ("sh", "# Not run in CI:\nfalse"),
        ("bash", "true"),
        ("", "true"),
    ],
)
def test_failing_or_unrecognised_block_fails_page(info_string, code, page_runner):
    with pytest.raises(AssertionError):
        page_runner.run_page(f"```{info_string}\n{code}\n```\n")


def test_contributing_recipes_work_together(page_runner, monkeypatch, client):
    page_runner.run_page((ROOT / "CONTRIBUTING.md").read_text())
    problem = page_runner.namespace["SoftSigns"]()
    ensemble = Wigner(page_runner.namespace["Arcsine"]())
    monkeypatch.setitem(DETECTORS, "energy", page_runner.namespace["EnergyDetector"]())
    options = {"problem": problem, "ensemble": ensemble}

    prior = lsth.estimate(n=100, samples=1400, client=client, progress=False, **options)
    observed, rows = lsth.corrupt(ensemble.matrix(100, 0), "constant", epsilon=0.05, norm=5)
    result = lsth.solve(observed, prior, epsilon=0.05, solver="energy", **options)
    assert (result.status, result.corrupted.tolist()) == ("repaired", rows.tolist())


def test_skipped_block_count_is_bounded():
    blocks = [block for page in PAGES for block in parse_code_blocks(page.read_text())]
    assert sum(bool(block.is_skipped) for block in blocks) <= 12


def test_site_documents_public_names_without_remote_resources(tmp_path):
    # Zensical writes only inside its project, so it builds a copy.
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for path in ROOT / "zensical.toml", *ROOT.glob("*.md"):
        shutil.copy(path, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True
    )
    pages = {page.name: page.read_text() for page in tmp_path.glob("site/*.html")}
    assert 'href="tutorial.html">tutorial</a>' in pages["index.html"]
    assert [n for n in lsth.__all__ if f'id="lsth_pipeline.{n}"' not in pages["api.html"]] == []
    assert "Usage: lsth solve" in pages["cli.html"]
    remote = re.compile(r'<(?:link|script|img|iframe)\b[^>]*\b(?:href|src)="(?:https?:)?//')
    assert [name for name, html in pages.items() if remote.search(html)] == []


def test_paper_index_references_existing_modules_and_tests():
    names = re.findall(r"`(\S+\.py|test_\w+)`", (ROOT / "docs" / "paper.md").read_text())
    tests = "".join(f"{path.name}\n{path.read_text()}" for path in ROOT.glob("tests/*/test_*.py"))
    missing = [n for n in names if not (ROOT / "lsth_pipeline" / n).exists() and n not in tests]
    assert len(names) > 40 and not missing


@parametrize_pages
def test_relative_links_resolve_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
