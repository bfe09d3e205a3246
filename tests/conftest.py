import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data. Without it a test skips, unless NETWORKVI_REQUIRE_DATA is set."""
    folder = Path(os.environ.get("NETWORKVI_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("NETWORKVI_REQUIRE_DATA") else pytest.skip
        stop(f"real data not found in {folder}: set NETWORKVI_TEST_DATA")
    return folder
