"""The macros that Zensical evaluates in the manual's pages."""

import re
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

from lsth_pipeline.cli import app

ROOT = Path(__file__).parents[1]
# The files outside docs/ that the site includes, and the page that includes each.
PAGE_BY_FILE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
LINK_TARGET = re.compile(r"(?<=\]\()[^)#]+")


def include_file(name: str) -> str:
    """Return the file `name` of the repository's root, with its links made relative to docs/."""
    return LINK_TARGET.sub(
        lambda target: PAGE_BY_FILE.get(target[0], target[0].removeprefix("docs/")),
        (ROOT / name).read_text(),
    )


def render_command_help() -> str:
    """Render the output of each `lsth COMMAND --help` as a Markdown section."""
    sections = []
    for command in get_command(app).commands:
        result = CliRunner().invoke(app, [command, "--help"], prog_name="lsth", terminal_width=80)
        sections.append(f"## lsth {command}\n\n```text\n{result.stdout}```\n")
    return "\n".join(sections)


def define_env(environment) -> None:
    """Register the macros. Zensical calls the function of this name."""
    environment.macro(include_file)
    environment.macro(render_command_help)
