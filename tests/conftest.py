import pytest


@pytest.fixture
def target(tmp_path):
    """Writes a target file, and returns its path."""

    def write(text):
        (path := tmp_path / "npu.toml").write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        return path

    return write
