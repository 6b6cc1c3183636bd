import os

import pytest

# JAX would take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def jax_platform(device):
    """Has JAX work on the device under test, and gives its name for that kind of device."""
    import jax

    with jax.default_device(jax.devices(device.type)[0]):
        yield device.type
