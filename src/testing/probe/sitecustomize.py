"""Starts the probe's hook, and goes on to the `sitecustomize` that this one stands in front of.

Every Python that the tests start imports this, so it works through make, uv and scripts. For the
same reason it must be valid in every version, down to 2.7: an error here would be printed into
the output of the tests. A Python that is too old for the probe runs without it.
"""

import os
import sys

if sys.version_info >= (3, 6):  # noqa: UP036
    __import__("restitch_hook").start()
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]

ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
    sys.modules["sitecustomize"] = ours
