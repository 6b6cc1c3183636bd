"""Gives pytest the conformance suite's options, in a run that names the suite and in no other.

pytest imports this in every project, so it stands outside the package and imports nothing.
"""

from typing import Any


def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> None:
    if any(str(word).startswith("crossqueue.testing") for word in args):
        early_config.pluginmanager.import_plugin("crossqueue.testing.fixtures")
