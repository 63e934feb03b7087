"""The `lsth serve` command."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from lsth_pipeline.cli import options
from lsth_pipeline.cli.output import print_output


def serve(
    directory: Annotated[
        str,
        typer.Argument(
            help="Contains prefect.yaml, and by default the inbox and the results.",
            metavar="DIRECTORY",
        ),
    ],
    port: Annotated[
        int, typer.Option(help="The port on loopback; 0 selects a free one.", min=0, max=65535)
    ] = 4200,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Solve an inbox and update a catalogue of priors, on a schedule. Runs until stopped."""
    from lsth_flows.service.lifecycle import start_service

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), start_service(directory, port, scheduler) as service:
        login_file = service.login_file and str(service.login_file)
        summary = {
            "api_url": service.api_url,
            "login_file": login_file,
            "folder": str(service.directory),
            "deployments": service.deployment_names,
        }
        names = ", ".join(service.deployment_names)
        lines = [f"Serving {names} from {service.directory}/prefect.yaml"]
        if login_file:
            lines.append(f"Dashboard: {service.api_url.removesuffix('/api')}")
            lines.append(f"Login: see {login_file}")
        else:
            lines.append(f"Server: {service.api_url}")
        print_output(as_json, summary, *lines, "Press Ctrl-C to stop.")
        service.wait()
