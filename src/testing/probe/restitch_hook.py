"""Loads the probe into whichever process turns out to run pytest or unittest.

It runs as Python starts, so it imports nothing that is not loaded by then. Its annotations are
quoted, since it must work in Python 3.6.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)
# Where tests run in a copy: its folder, and then each of the folders that it holds a copy of.
TREE, *TOPS = os.environ.get("RESTITCH_MOVED", "").split("\n")


class Lookout:
    """Sees imports go by, and finds none itself but that of unittest's runner."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name == "_pytest.config":
            load("restitch_probe").join_pytest()
        elif name == "unittest.main":
            # It imports the runner first thing, so doing that here changes no order.
            load("restitch_probe").join_unittest(__import__("unittest.runner", fromlist=["_"]))
        return None


def load(name: str) -> "Any":
    sys.path.insert(0, HERE)
    try:
        return __import__(name)
    finally:
        sys.path.remove(HERE)


def moved(path: str) -> str:
    is_original = any((path + os.sep).startswith(top + os.sep) for top in TOPS)
    return TREE + path if is_original and not path.startswith(TREE) else path


def follow_editable_installs() -> None:
    """An environment outside the project still points at the original."""
    sys.path[:] = [folder if folder == HERE else moved(folder) for folder in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            module.MAPPING.update({key: moved(it) for key, it in module.MAPPING.items()})
            for folders in module.NAMESPACES.values():
                folders[:] = map(moved, folders)
        elif name == "editables.redirector":
            known = module.RedirectingFinder._redirections
            known.update({key: moved(it) for key, it in known.items()})


def start() -> None:
    if TOPS:
        follow_editable_installs()
    if os.environ.get("RESTITCH_PROBE"):
        sys.meta_path.insert(0, Lookout())
