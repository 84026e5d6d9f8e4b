"""A real inference server for the tests and the probe: llama.cpp from conda-forge, on loopback."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / ".engine"


class EngineError(Exception):
    """The server or a model could not be set up."""
