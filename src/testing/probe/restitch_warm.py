"""Runs a few tests in a fork of an interpreter that has imported everything but the project.

The fork server loads this once. Each fork calls `main`, with its request on descriptor 3, and the
probe's report takes the request's place there.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import resource
import shutil
import sys
import zlib
from typing import Any

import restitch_probe as probe

SETTINGS = os.environ.pop("RESTITCH_WARM")
with open(SETTINGS, encoding="utf-8") as file:
    SESSION = json.load(file)
probe.settings.update(root=SESSION["root"], is_warm=True)
sys.path[:] = SESSION["path"]


class NeedsProject(BaseException):
    """Not an ImportError, which a library would catch and then go on without."""


class Guard:
    """Refuses the project's own modules, since a fork would keep them as they are now."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path[1:]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.has_location and probe.own(spec.origin or "/"):
                    raise NeedsProject
                return spec
        return None


def preload() -> None:
    sys.meta_path.insert(0, guard := Guard())
    for name in SESSION["modules"]:
        # Whatever cannot be loaded now is imported by each fork, as the tests ask for it.
        with contextlib.suppress(BaseException):
            importlib.import_module(name)
    sys.meta_path.remove(guard)
    # A package that failed half way leaves submodules, which a second import would not bind.
    for name in sorted(sys.modules):
        if "." in name and name.rpartition(".")[0] not in sys.modules:
            del sys.modules[name]
    if SESSION["runner"] == "pytest":
        remember_distributions()


def remember_distributions() -> None:
    """pytest reads the metadata of every installed package, twice, each time that it starts."""
    metadata = importlib.import_module("importlib.metadata")

    class Known:
        def __init__(self, real: Any) -> None:
            self.real, self.entry_points, self.files = real, real.entry_points, real.files

        def __getattr__(self, name: str) -> Any:
            return getattr(self.real, name)

    def is_plugin(distribution: Any) -> bool:
        return any(point.group == "pytest11" for point in distribution.entry_points)

    plugins = [Known(it) for it in metadata.distributions() if is_plugin(it)]
    real = metadata.distributions

    def for_pytest(**filters: Any) -> Any:
        caller = sys._getframe(1).f_globals["__name__"]
        return plugins if caller.startswith(("_pytest.", "pluggy.")) else real(**filters)

    vars(metadata)["distributions"] = for_pytest


class Selection:
    """A pytest plugin that collects the chosen tests and no others."""

    def __init__(self, tests: dict[str, str]) -> None:
        self.tests = tests

    def pytest_sessionstart(self, session: Any) -> None:
        session.config.args = sorted(set(self.tests.values()))
        # The usual style parses the source of every frame, which takes longer than most tests.
        session.config.option.tbstyle = "native"

    def pytest_pycollect_makeitem(self, name: str) -> list[Any] | None:
        return None if any(f"::{name}" in test for test in self.tests) else []

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if item.nodeid in self.tests]


def run_pytest(tests: dict[str, str]) -> int:
    pytest = importlib.import_module("pytest")
    probe.join_pytest()
    return int(pytest.main(list(SESSION["arguments"]), plugins=[Selection(tests)]))


def run_unittest(tests: dict[str, str]) -> int:
    unittest = importlib.import_module("unittest")
    probe.join_unittest(unittest.runner)
    program = unittest.main(module=None, argv=["unittest", *tests], exit=False)
    return int(not program.result.wasSuccessful())


def main() -> None:
    request = json.loads(os.pread(3, os.fstat(3).st_size, 0))
    os.ftruncate(3, 0)
    os.lseek(3, 0, os.SEEK_SET)
    report = os.dup(3)

    def emit(kind: str, **fields: Any) -> None:
        probe.write_raw(report, probe.line(kind, fields))

    probe.emit = emit
    # The keeper knows only the server's limit, which is that of the first and slowest fork.
    most = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (min(request["cpu"], most), most))
    set_out(request["remove"], request["write"])
    sys.dont_write_bytecode = False
    sys.pycache_prefix = os.path.join(os.path.dirname(SETTINGS), "bytecode")
    importlib.invalidate_caches()
    status = (run_pytest if SESSION["runner"] == "pytest" else run_unittest)(request["tests"])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def set_out(remove: list[str], write: dict[str, str]) -> None:
    """Undoes the last run and writes the candidate. Each character of a text stands for a byte."""
    for path in (name.encode("latin-1") for name in remove):
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        (shutil.rmtree if is_folder else os.remove)(path)
    for name, text in write.items():
        path, contents = name.encode("latin-1"), text.encode("latin-1")
        with open(path, "wb") as file:
            file.write(contents)
        # Bytecode is trusted by size and whole seconds, so a source's time is its checksum.
        os.utime(path, (0, zlib.crc32(contents) >> 2))


preload()
