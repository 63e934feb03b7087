"""The time of each operation through Python, the command line and a Prefect flow.

uv run python benchmarks/interfaces.py [features] [start]

The Python API and the flow are called in this process, with libraries loaded and a server running.
Each command is a new process, and `lsth run` starts and stops its own server.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import lsth_pipeline as lsth
from lsth_flows.runtime.connection import Server
from trials import print_header, print_row, time_call

SIZES, EPSILON = (600, 2500), 0.04


def format_duration(function: Callable[[], object] | None) -> str:
    """Call `function` and format its wall time in seconds; return "" for None."""
    return "" if function is None else f"{time_call(function)[0]:.2f}"


def build_python_call(*args: object) -> Callable[[], object]:
    argv = [sys.executable, *map(str, args)]
    return partial(subprocess.run, argv, check=True, capture_output=True)


def build_cli_call(command_line: str) -> Callable[[], object]:
    return build_python_call("-m", "lsth_pipeline", *command_line.split())


def save_matrix(name: str, n: int, seed: int = 0) -> str:
    matrix = lsth.GOE().matrix(n, [seed, n])
    np.save(name, lsth.corrupt(matrix, "signed", epsilon=EPSILON, seed=seed).matrix)
    return name


@contextmanager
def isolate_environment() -> Iterator[None]:
    """Use an empty working directory, with no cached prior and no Prefect database."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(XDG_CACHE_HOME=f"{directory}/cache", PREFECT_HOME=f"{directory}/prefect")
        os.environ["XDG_RUNTIME_DIR"] = directory
        yield


def measure_features() -> None:
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with Server() as server, server.connect():
        for call, _, flow, _ in build_cases(200).values():  # loads the libraries
            format_duration(call), format_duration(flow)
        print_header("Seconds", "n", "Python", "Command", "Flow", "`lsth run`")
        for n in SIZES:
            for name, calls in build_cases(n).items():
                print_row([name, f"{n:,}", *map(format_duration, calls)])


def build_cases(n: int) -> dict[str, tuple]:
    """Map each feature to its Python call, command, flow and `lsth run` command, in run order."""
    from lsth_flows.catalogue import Entry, keep_catalogue
    from lsth_flows.inbox import solve_inbox
    from lsth_flows.pipeline import run_pipeline
    from lsth_flows.settings import Settings

    directory = Path(str(n)).absolute()
    (directory / "inbox").mkdir(parents=True)
    file, prior, result = save_matrix(f"{n}/inbox/y.npy", n), f"{n}/prior", f"{n}/result"
    solve = partial(lsth.solve, file, epsilon=EPSILON, progress=False)
    solve().save(result)
    estimate = (
        partial(lsth.estimate, n=n, store=prior, progress=False),
        build_cli_call(f"estimate {n}/other --n {n}"),
        partial(keep_catalogue, f"{directory}/catalogue", [Entry(n=n)]),
        None,
    )
    inbox = partial(solve_inbox, f"{directory}/inbox", f"{directory}/results", Settings(EPSILON), 0)

    def build_solve_calls(prior_path: str | None) -> tuple:
        arguments = f"{file} --epsilon {EPSILON}" + (f" --prior {prior_path}" if prior_path else "")
        flow = partial(run_pipeline, [file], Settings(EPSILON, prior=prior_path))
        return (
            partial(solve, prior_path),
            build_cli_call(f"solve {arguments}"),
            flow,
            build_cli_call(f"run {arguments}"),
        )

    def build_calls_without_flow(call: Callable[[], object], command_line: str) -> tuple:
        return call, build_cli_call(command_line), None, None

    return {
        "estimate": estimate,
        "estimate, already complete": estimate,
        "solve, stored prior": build_solve_calls(prior),
        "solve, cached prior": build_solve_calls(None),
        "verify": build_calls_without_flow(
            partial(lsth.verify, file, result), f"verify {file} {result}"
        ),
        "inspect": build_calls_without_flow(lambda: str(lsth.inspect(prior)), f"inspect {prior}"),
        "inspect as HTML": build_calls_without_flow(
            lambda: lsth.inspect(prior).to_html(), f"inspect {prior} --html {n}/page.html"
        ),
        "inbox, one new file": (None, None, inbox, None),
        "inbox, nothing new": (None, None, inbox, None),
    }


def measure_startup() -> None:
    file = save_matrix("small.npy", SIZES[0])
    run = build_cli_call(f"run {file} --epsilon {EPSILON}")
    run_on_temporary_server = build_python_call(
        "-c",
        "from lsth_flows.pipeline import Settings, run_pipeline;"
        f"run_pipeline([{file!r}], Settings({EPSILON}))",
    )
    print_header("Command", "Seconds")
    print_row(["`lsth --help`", format_duration(build_cli_call("--help"))])
    print_row(
        [
            "`lsth demo`, with no cached prior and no database",
            format_duration(build_cli_call("demo")),
        ]
    )
    print_row(["`lsth demo` again", format_duration(build_cli_call("demo"))])
    print_row([f"`lsth run` at n = {SIZES[0]}, with no cached prior", format_duration(run)])
    print_row(["`lsth run` again", format_duration(run)])
    run_on_temporary_server()  # its first start registers Prefect's blocks
    print_row(
        [
            "The same flow on Prefect's own temporary server",
            format_duration(run_on_temporary_server),
        ]
    )


if __name__ == "__main__":
    benchmarks = {"features": measure_features, "start": measure_startup}
    for name in sys.argv[1:] or benchmarks:
        with isolate_environment():
            benchmarks[name]()
