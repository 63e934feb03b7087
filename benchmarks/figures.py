"""Regenerate the measured tables and the images of the docs.

    uv run python benchmarks/figures.py [NAME...] [--data DIRECTORY]

docs/benchmarks.md declares a table by naming a script in this directory, and its arguments:

    <!-- figures: recovery.py strong -->
    <!-- end of figures -->

The command's output replaces the text between the two markers, also in README.md if that repeats
the table. DATA in an argument expands to the directory of public data. Each command starts with an
empty cache of priors.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
BENCHMARKS_PAGE = "docs/benchmarks.md"
TABLE_PATTERN = re.compile(
    r"^<!-- figures: ([^\n]+) -->\n.*?^<!-- end of figures -->$", re.M | re.S
)
SWEEP_COMMAND = "-m lsth_pipeline sweep sweep.zarr --trials 3 --overwrite --plot"


def run_python(*args: object) -> str:
    """Run Python with `args` in a temporary directory, and return its stdout."""
    print("python", *args, file=sys.stderr)
    with tempfile.TemporaryDirectory() as directory:
        environment = {
            "XDG_CACHE_HOME": f"{directory}/cache",
            "PREFECT_HOME": f"{directory}/prefect",
        }
        command = [sys.executable, *map(str, args)]
        return subprocess.check_output(
            command, cwd=directory, env=os.environ | environment, text=True
        )


def update_table(root: Path, command: str, data_directory: Path | None) -> None:
    """Replace each table that is marked with `command` by that command's output."""
    if "DATA" in command and data_directory is None:
        print(f"skipped {command}: it needs --data", file=sys.stderr)
        return
    script, *arguments = (
        token.replace("DATA", str(data_directory)) for token in shlex.split(command)
    )
    tables = run_python(root / "benchmarks" / script, *arguments).strip()
    replacement = f"<!-- figures: {command} -->\n\n{tables}\n\n<!-- end of figures -->"
    for page in root / BENCHMARKS_PAGE, root / "README.md":
        page.write_text(
            TABLE_PATTERN.sub(
                lambda match: replacement if match[1] == command else match[0], page.read_text()
            )
        )


def list_jobs(root: Path, data_directory: Path | None) -> list[tuple]:
    """List every job as (name, function, *args)."""
    images = root / "docs" / "images"
    tables = [
        (command, update_table, root, command, data_directory)
        for command in TABLE_PATTERN.findall((root / BENCHMARKS_PAGE).read_text())
    ]
    examples = [
        ("examples", run_python, script, images / f"{script.stem}.png")
        for script in sorted(root.glob("examples/*.py"))
    ]
    return [
        *tables,
        *examples,
        ("sweep", run_python, *SWEEP_COMMAND.split(), images / "tensor_sweep.png"),
    ]


def main(args: list[str], root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", help="the start of a table's command, `examples` or `sweep`"
    )
    parser.add_argument(
        "--data", type=lambda name: Path(name).resolve(), help="contains gset/G1, …"
    )
    options = parser.parse_args(args)
    jobs, failures = list_jobs(root, options.data), []
    names = dict.fromkeys(name for name, *_ in jobs)
    for prefix in options.names:
        if not any(name.startswith(prefix) for name in names):
            parser.error(f"{prefix!r} is not the start of any of: {', '.join(names)}")
    for name, function, *arguments in jobs:
        if not options.names or name.startswith(tuple(options.names)):
            try:
                function(*arguments)
            except subprocess.CalledProcessError as error:
                failures.append(f"failed, so its output is unchanged: {shlex.join(error.cmd[1:])}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
