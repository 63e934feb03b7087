"""Command output: results go to standard output; progress, logs and errors to standard error."""

import json
import logging
import os
import sys
import warnings
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperGroup

from lsth_pipeline.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
REDIRECTED_WIDTH = 120  # columns, when standard output is not a terminal


def print_output(as_json: bool, data: dict[str, Any], *renderables: RenderableType) -> None:
    """Print `data` as one JSON object if `as_json` is true, and otherwise print `renderables`."""
    lines = [json.dumps(data)] if as_json else _render_lines(*renderables)
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except OSError as error:
        # Discard the buffered output, which Python would otherwise flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that closes the pipe early, such as `head`, must not change the exit code.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write to standard output: {error.strerror}") from None


def _render_lines(*renderables: RenderableType) -> list[str]:
    from rich.console import Console

    width = None if sys.stdout.isatty() else REDIRECTED_WIDTH
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    with console.capture() as capture:
        for renderable in renderables:
            console.print(renderable)
    return [line.rstrip() for line in capture.get().splitlines()]


class ErrorReportingGroup(TyperGroup):
    """A command group that reports an error as one line, and with --json also as one object."""

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        _configure_logging()
        try:
            return super().invoke(ctx)
        except InputError as error:
            message, exit_code = str(error), EXIT_INVALID_INPUT
        except MemoryError as error:
            message, exit_code = f"out of memory: {error}", EXIT_INVALID_INPUT
        except typer.TyperException as error:
            context = getattr(error, "ctx", None) or ctx
            message = f"{error.format_message()} (see `{context.command_path} --help`)"
            exit_code = EXIT_INVALID_INPUT
        except KeyboardInterrupt:
            message = "interrupted; run the same command again to resume"
            exit_code = EXIT_INTERRUPTED
        print(f"error: {message}", file=sys.stderr)
        if as_json:
            print_output(as_json, {"error": message})
        raise typer.Exit(exit_code)


def _configure_logging() -> None:
    """Send the package's log to standard error, and format each warning as one line."""
    logger = logging.getLogger("lsth_pipeline")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
