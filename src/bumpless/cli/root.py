"""The `bumpless` group, and what its commands share."""

import io
import json
import sys
from pathlib import Path
from typing import Any

import click

from bumpless.errors import BumplessError

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class PlainErrors(click.Group):
    """Shows what the user can put right as one message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader, such as `head`, has had enough
        except (BumplessError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=PlainErrors, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="bumpless")
def main() -> None:
    """Train control policies and serve them behind limits they cannot change."""
    # Windows would write to a pipe or a file in its code page, which lacks most letters, and double CSV's CR.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors, newline="\n")


def print_json(report: object) -> None:
    click.echo(json.dumps(report, indent=2))
