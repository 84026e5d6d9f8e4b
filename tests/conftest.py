import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from warmprompt import MemoryStore

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

PROVIDER_VARIABLES = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "CLAUDE_", "CODEX_", "LANGSMITH_")
FOLDER_VARIABLES = ("PI_CODING_AGENT_", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, managed instructions, keys or base URLs."""
    folder = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(PROVIDER_VARIABLES + FOLDER_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.setenv("WARMPROMPT_SYSTEM_DIR", str(tmp_path_factory.mktemp("system")))
    return folder


@pytest.fixture(autouse=True)
def default_store(monkeypatch):
    """What one test's traffic has taught must not steer the next."""
    monkeypatch.setattr("warmprompt.clients.sessions._DEFAULT_STORE", MemoryStore())


@pytest.fixture(autouse=True)
def log_level():
    """The commands quiet the logger, which must not outlast the test that ran one."""
    yield
    logging.getLogger("warmprompt").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared():
    """Third-party reference data, which is kept beside the checkout and not shipped."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "recorded").is_dir():
        pytest.skip("the third-party reference data is not beside this checkout")
    return folder


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's name, and gzipped bytes hold the time at which they were made."""
    return argname if isinstance(val, bytes) else None
