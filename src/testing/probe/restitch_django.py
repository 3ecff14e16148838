"""Brings the probe into the workers of Django's `--parallel`.

A worker records what its tests do, and the runner then replays that, so the probe has each result
from the runner. Only the lines that a test ran must come from the worker.

Its annotations are quoted, since it must work in Python 3.6.
"""

import functools
import os
import pickle
import sys
import unittest

import restitch_probe as probe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def join(suite: "Any") -> None:
    suite.failfast = False
    # This is pickled for each worker. One that is spawned, and not forked, imports this module.
    suite.runner_class = functools.partial(worker_runner, suite.runner_class, dict(probe.settings))
    sys.path.append(os.path.dirname(__file__))
    probe.settings["has_workers"] = True


def worker_runner(runner_class: "Any", settings: "dict[str, Any]", **options: "Any") -> "Any":
    report = os.path.join(os.path.dirname(__file__), "reports", f"{os.getpid()}.probe")
    probe.settings.update(settings, report=report, is_worker=True, has_workers=False)
    runner = runner_class(**options)
    runner.resultclass = tracing(runner.resultclass)
    return runner


def sendable(test: "Any", error: "Any") -> "Any":
    """The error, or its text if it cannot be pickled, as no traceback can without tblib.

    Django would end the whole run there, and report neither this test nor the later ones.
    """
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        result = unittest.TestResult()
        result.addError(test, error)
        return Exception, Exception(result.errors[0][1].rstrip()), None
    return error


def tracing(base: "Any") -> "Any":
    class Result(base):  # type: ignore[misc]
        def startTest(self, test: "Any") -> None:
            super().startTest(test)
            probe.tracer.start(test.id())

        def stopTest(self, test: "Any") -> None:
            probe.report_lines(test.id())
            super().stopTest(test)

        def addError(self, test: "Any", error: "Any") -> None:
            super().addError(test, sendable(test, error))

        def addFailure(self, test: "Any", error: "Any") -> None:
            super().addFailure(test, sendable(test, error))

        def addSubTest(self, test: "Any", subtest: "Any", error: "Any") -> None:
            super().addSubTest(test, subtest, sendable(test, error))

    return Result
