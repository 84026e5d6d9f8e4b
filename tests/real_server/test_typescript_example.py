import os
import shutil
import subprocess
from pathlib import Path

import pytest
from clients.served import serve_command

EXAMPLE = Path(__file__).parents[2] / "examples" / "typescript"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("Node.js is not installed")
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("node") / "example", ignore=lambda *_: ["node_modules"])
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.engine
def test_the_server_evaluates_far_less_through_the_proxy(installed, server, tmp_path):
    def tokens_evaluated(url):
        server.clear_cache()
        before = server.counters()["prompt_tokens_total"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        command = [installed / "node_modules" / ".bin" / "tsx", "chat.ts", url]
        output = subprocess.check_output(command, cwd=installed, env=environment, timeout=300)
        assert output.count(b"tokens evaluated") == 12
        return server.counters()["prompt_tokens_total"] - before

    with serve_command(tmp_path, server.url, "--route", "self-hosted") as proxy:
        direct, proxied = tokens_evaluated(server.url), tokens_evaluated(proxy.url)
    print(f"{direct:,.0f} prompt tokens evaluated directly, {proxied:,.0f} through the proxy")
    assert 0 < proxied < direct / 2
