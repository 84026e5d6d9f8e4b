import pytest


@pytest.fixture(scope="session")
def tiny_server():
    from local_server.server import serve  # needs the `engine` dependency group, which `make test` does not install

    with serve("tiny") as server:
        yield server


@pytest.fixture
def server(tiny_server):
    """llama-server with made-up weights, a real tokenizer and an empty cache."""
    tiny_server.clear_cache()
    return tiny_server
