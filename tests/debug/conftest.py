import pytest

import crossqueue as xq


@pytest.fixture
def debug():
    return xq.Queue("debug")
