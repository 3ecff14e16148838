"""Loads the probe into whichever process turns out to run pytest or unittest.

Python imports this as it starts, so it works through make, uv and scripts. It imports nothing that
is not loaded by then, and goes on to the `sitecustomize` that it stands in front of.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)


class Lookout:
    """Sees imports go by, and finds none itself but that of unittest's runner."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == "_pytest.config":
            load("restitch_probe").join_pytest()
        elif name == "unittest.main":
            # It imports the runner first thing, so doing that here changes no order.
            load("restitch_probe").join_unittest(__import__("unittest.runner", fromlist=["_"]))
        return None


def load(name: str) -> Any:
    sys.path.insert(0, HERE)
    try:
        return __import__(name)
    finally:
        sys.path.remove(HERE)


def hand_over() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = ours


sys.path[:] = [folder for folder in sys.path if folder != HERE]
sys.meta_path.insert(0, Lookout())
hand_over()
