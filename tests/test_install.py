"""Installed as a user would, each command runs or names the extra that it needs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=os.pathsep.join([str(ROOT / ".venv" / "bin"), os.environ["PATH"]]))
SERVE = ("warmprompt", "serve", "--upstream", "http://127.0.0.1:1", "--port", "0")
OBSERVE = ("python", "-c", "from warmprompt.otel import OpenTelemetryObserver; OpenTelemetryObserver()")
LIBRARY = "import warmprompt as w; [getattr(w, name) for name in w.__all__]; w.instrument(store=w.SQLiteStore('a'))()"


def quietly(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """An environment's folder of commands, for each source and each choice of extras."""
    folder = tmp_path_factory.mktemp("installs")
    source = folder / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        quietly("git", *author, *step, cwd=source)
    quietly(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, source)
    origins = {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+{source.as_uri()}"}
    made = {}
    for origin, url in origins.items():
        for extras in ("", "[otel,proxy,redis]"):
            environment = folder / f"environment-{len(made)}"
            quietly(UV, "venv", "--python", sys.executable, environment)
            quietly(UV, "pip", "install", "--python", environment, f"warmprompt{extras} @ {url}")
            made[origin, bool(extras)] = environment / "bin"
    return made


def start(commands, home, name, *arguments):
    environment = {"PATH": os.defpath, "HOME": str(home), "WARMPROMPT_SYSTEM_DIR": str(home), "PYTHONUTF8": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([commands / name, *arguments], cwd=home, env=environment, **pipes)


def run(commands, home, *command):
    with start(commands, home, *command) as process:
        output = process.communicate(timeout=120)[0]
    return process.returncode, output


@pytest.mark.parametrize("has_extras", [False, True])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_each_command_runs_or_names_its_extra(installs, origin, has_extras, home):
    commands = installs[origin, has_extras]
    assert re.fullmatch(r"warmprompt \d+\.\d+\.\d+\n", run(commands, home, "warmprompt", "--version")[1])
    for arguments in (["serve", "--help"], ["show", "."], ["audit", "--example", "--html", "report.html"]):
        status, output = run(commands, home, "warmprompt", *arguments)
        assert status == 0, output
    assert run(commands, home, "python", "-c", LIBRARY) == (0, "")

    if not has_extras:
        status, output = run(commands, home, *SERVE)
        assert (status, "'.[proxy]'" in output, "Traceback" in output) == (2, True, False)
        assert "the extra 'otel'" in run(commands, home, *OBSERVE)[1]
        return
    assert run(commands, home, *OBSERVE) == (0, "")
    for flags in ([], ["--store", "redis://127.0.0.1:1"]):
        with start(commands, home, *SERVE, *flags) as proxy:
            try:
                assert any("OPENAI_BASE_URL=http://127.0.0.1:" in line for line in proxy.stdout)
            finally:
                proxy.terminate()
            assert (proxy.wait(60), "Model calls: 0" in proxy.stdout.read()) == (0, True)
