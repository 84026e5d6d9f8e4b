"""`warmprompt audit`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ..audit.auditor import audit_logs
from ..report.audit_json import json_lines


def audit(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the audit as JSON.")] = False,
) -> None:
    """Replay logged requests and explain each cache miss."""
    for line in json_lines(audit_logs(logs)):
        print(line)
