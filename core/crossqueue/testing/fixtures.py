"""The suite's options, marks and fixtures, for a `conftest.py` to import.

This is no installed pytest plugin, so that it takes no option or fixture name from other projects.
"""

import functools
import os
from collections.abc import Iterator

import pytest

import crossqueue as xq
from crossqueue.runtime import selection

__all__ = [
    "device",
    "pytest_addoption",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_generate_tests",
    "queue",
]
