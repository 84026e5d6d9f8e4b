"""Installs llama.cpp from conda-forge."""

import shutil
import subprocess
from pathlib import Path

from local_server import FOLDER, EngineError

PACKAGE = "llama.cpp=9222=cpu*"


def llama_server() -> Path:
    """The llama-server program, installed on first use."""
    prefix = FOLDER / "llama"
    if (program := _find(prefix)) is None:
        if (micromamba := shutil.which("micromamba")) is None:
            raise EngineError("micromamba is not on PATH. Install it; it fetches llama.cpp from conda-forge.")
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([micromamba, "create", "--quiet", "--yes", "--prefix", prefix, *channel, PACKAGE], check=False)
        if (program := _find(prefix)) is None:
            raise EngineError(f"micromamba could not install {PACKAGE} into {prefix}; its message is above.")
    return program


def _find(prefix: Path) -> Path | None:
    found = (shutil.which("llama-server", path=folder) for folder in (prefix / "bin", prefix / "Library" / "bin"))
    return next((Path(program) for program in found if program), None)
