import pytest


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "work" / "app"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def write(root):
    """Writes {path: text or bytes} below the project, or below another folder."""

    def write(files, base=root):
        for name, data in files.items():
            path = base / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())

    return write
