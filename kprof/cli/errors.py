"""How a user's mistake leaves the command line: as a message and status 2, never as a traceback."""

import sys
from typing import Any

import click

from kprof.engine.core.errors import DeviceError
from kprof.trace.errors import TraceError
from kprof.trace.text import printable_lines


class BadInput(click.ClickException):
    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(printable_lines(message))


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):  # a terminal or a CI log that has no µ must not end the run
                stream.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if ctx.invoked_subcommand != "run":
                raise
            hint = f"The script's own options go after --, as in: -- {error.option_name}"
            raise click.UsageError(f"{error.format_message()} {hint}", error.ctx) from None
        except (DeviceError, TraceError) as error:
            raise BadInput(str(error)) from None
