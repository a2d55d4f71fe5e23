"""Runs a `uqjax` command as a user would."""

import contextlib
import io
import json
from typing import Any

from uqjax.cli.main import main


def run(command: str, *arguments: object, **flags: object) -> dict[str, Any]:
    """Its JSON. Flags that are None are left out. If the command stops, so does the caller."""
    given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        status = main([command, *map(str, arguments), *given, "--json"])
    if status:
        raise SystemExit(status)
    return dict(json.loads(stdout.getvalue()))
