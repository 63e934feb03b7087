"""The `lsth` command. Each subcommand imports its dependencies only when it runs."""

import atexit
import gc
import io
import sys

import typer

from lsth_pipeline.cli import (
    experiment,
    flows,
    inspection,
    operations,
    pca,
    priors,
    service,
    stages,
    tensor,
)
from lsth_pipeline.cli.output import ErrorReportingGroup

app = typer.Typer(
    cls=ErrorReportingGroup,
    help="AMP that is robust to a corrupted block in its input, with a certificate.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    flows.demo,
    flows.run,
    service.serve,
    operations.retry,
    operations.prune,
    priors.estimate,
    priors.merge,
    priors.compare,
    stages.solve,
    pca.pca,
    stages.verify,
    inspection.inspect,
    experiment.experiment,
    tensor.complete,
    tensor.refute,
    tensor.sweep,
):
    app.command()(command)
app.command("status")(operations.show_status)


def main() -> None:
    """Run the command that `sys.argv` specifies."""
    # Imports allocate about a million long-lived objects. Garbage collection during the imports
    # and at exit would take a fifth of a short command's run time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Some terminal encodings lack Greek letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="lsth")
