"""Reports each test of pytest or unittest: its id, outcome, message and, if asked, its lines.

It needs nothing installed. It keeps the runner from stopping at a failure, since a test that never
ran could be broken unseen, and changes nothing else that the runner does. `RESTITCH_PROBE` names
its folder, and the report is lines of JSON, which report.rs describes.

Its annotations are quoted, since it must work in Python 3.6.

PYTEST_DONT_REWRITE
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Tracing is several times slower than running, and a test shows what it touches early on.
EVENTS_IF_PASSING = 50_000
EVENTS_IF_FAILING = 5_000_000
# After this many seconds, only the failing tests are traced.
PATIENCE = 20
# A sample of the tests may use this many events at once, and so many more in each second. That
# slows a long run by about 3%.
SAMPLE_EVENTS = 1_500_000
SAMPLE_EVENTS_PER_SECOND = 100_000
# Of a longer message, only both ends are kept.
LONGEST = 40_000

settings: "dict[str, Any]" = {}
owned: "dict[str, str | None]" = {}


def configure() -> None:
    """Reads the settings once, and keeps them from any runner that the tests themselves start."""
    import json

    folder = os.environ.get("RESTITCH_PROBE")
    if not folder:
        return
    os.environ["RESTITCH_PROBE"] = ""
    with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
        report = os.path.join(folder, "reports", f"{os.getpid()}.probe")
        settings.update(json.load(file), started=time.monotonic(), report=report)
    # In a copy, the processes that tests start still need to be led away from the original.
    if "RESTITCH_MOVED" not in os.environ:
        others = [it for it in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if it != folder]
        if any(others):
            os.environ["PYTHONPATH"] = os.pathsep.join(others)


def line(kind: str, fields: "dict[str, Any]") -> bytes:
    import json

    return json.dumps({kind: fields}, ensure_ascii=False).encode(errors="replace") + b"\n"


def emit(kind: str, **fields: "Any") -> None:
    # A worker's results reach the report through the runner that started it.
    if "report" in settings and (
        kind in ("trace", "kind", "frame") or not settings.get("is_worker")
    ):
        # Tests may have replaced `open`, and a descriptor's number may have been closed.
        report = open_raw(settings["report"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        write_raw(report, line(kind, fields))
        close_raw(report)


open_raw, write_raw, close_raw, clock = os.open, os.write, os.close, time.monotonic
get_trace = sys.gettrace


def own(path: str) -> "str | None":
    """A file's path within the project, unless it lies outside or among installed packages."""
    root = settings["root"] + os.sep
    path = os.path.realpath(path)
    return path[len(root) :] if path.startswith(root) and "site-packages" not in path else None


def own_files(paths: "list[str]") -> "list[str]":
    """The paths within the project of those files that are its own."""
    if "root" not in settings or settings.get("is_warm"):
        return []
    for path in paths:
        if path not in owned:
            owned[path] = own(path)
    return [it for it in map(owned.get, paths) if it]


class Tracer:
    """Gathers the lines of the project that run between one `take` and the next."""

    def __init__(self) -> None:
        self.lines: dict[str, set[int]] = {}
        self.by_file: dict[str, Any] = {}
        self.events_left = 0
        self.events_granted = 0
        self.inspector: Any = None

    def allowance(self, is_failing: bool) -> int:
        """The number of events for which the next test is traced."""
        elapsed = clock() - settings["started"]
        if not settings["is_sample"]:
            return EVENTS_IF_FAILING if is_failing else EVENTS_IF_PASSING * (elapsed < PATIENCE)
        self.events_granted -= max(self.events_left, 0)
        is_spent = self.events_granted > SAMPLE_EVENTS + SAMPLE_EVENTS_PER_SECOND * elapsed
        events = 0 if is_spent else EVENTS_IF_PASSING
        self.events_granted += events
        return events

    def start(self, test: str) -> None:
        failing = settings.get("trace")
        if failing is None or settings.get("has_workers"):
            return
        import threading

        self.events_left = self.allowance(not test or test in failing)
        hook = __import__("restitch_hook")
        self.inspector = hook.load("restitch_objects") if test in failing else None
        # Some tests skip themselves if they see a tracer.
        sys.gettrace = self.visible_trace
        sys.settrace(self.on_call)
        threading.settrace(self.on_call)

    def visible_trace(self) -> "Any":
        current = get_trace()
        return None if current == self.on_call else current

    def on_call(self, frame: "Any", event: str, argument: "Any") -> "Any":
        self.events_left -= 1
        if self.events_left < 0:
            sys.settrace(None)
            return None
        name = frame.f_code.co_filename
        if name not in self.by_file:
            path = None if name.startswith("<") else own(name)
            self.by_file[name] = path and self.follower(path, self.lines.setdefault(path, set()))
        return self.by_file[name]

    def follower(self, path: str, lines: "set[int]") -> "Any":
        def on_line(frame: "Any", event: str, argument: "Any") -> "Any":
            lines.add(frame.f_lineno or 0)
            if self.inspector and event == "return":
                self.inspector.inspect(frame, path, emit)
            self.events_left -= 1
            return on_line if self.events_left > 0 else None

        return on_line

    def take(self) -> "dict[str, list[int]]":
        taken = {path: list(lines) for path, lines in list(self.lines.items()) if lines}
        for path in taken:
            self.lines[path].clear()
        return taken


tracer = Tracer()


def begin(runner: str, arguments: "list[str]") -> None:
    """Says how a warm interpreter could run these tests again."""
    path = [os.path.abspath(folder) for folder in sys.path]
    emit("begin", runner=runner, executable=sys.executable, arguments=arguments, path=path)


def end(stopped_early: bool) -> None:
    """Names the modules that a warm interpreter can import once, for all its forks."""
    if "root" not in settings or settings.get("is_warm"):
        emit("end", stopped_early=stopped_early)
        return

    def is_shared(module: "Any") -> bool:
        facts = getattr(module, "__dict__", {})
        is_plugin = type(facts.get("__loader__")).__name__ == "AssertionRewritingHook"
        return bool(facts.get("__file__")) and not own(facts["__file__"]) and not is_plugin

    names = [name for name, module in list(sys.modules.items()) if is_shared(module)]
    names = [name for name in names if "__main__" not in name and not name.startswith("restitch_")]
    emit("end", modules=names, stopped_early=stopped_early)


def report(test: str, outcome: str, message: str, **more: "Any") -> None:
    if len(message) > LONGEST:
        message = f"{message[: LONGEST // 2]}\n...\n{message[-LONGEST // 2 :]}"
    if settings.get("is_worker"):
        report_lines(test)
    else:
        emit("test", id=test, outcome=outcome, message=message, lines=tracer.take(), **more)


def report_lines(test: str) -> None:
    lines = tracer.take()
    if lines:
        emit("trace", id=test, lines=lines)


# pytest.


def join_pytest() -> None:
    plugins = os.environ.get("PYTEST_PLUGINS")
    os.environ["PYTEST_PLUGINS"] = f"{plugins},{__name__}" if plugins else __name__


def pytest_addoption(pluginmanager: "Any") -> None:
    """The first hook to be called, so nothing of the project has been imported yet."""
    others = [it for it in os.environ.pop("PYTEST_PLUGINS", "").split(",") if it and it != __name__]
    if others:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    configure()
    settings["under_pytest"] = True
    pluginmanager.register(Plugin())


def invite_xdist_workers() -> None:
    """Has the workers load the probe. No test runs in this process, so none sees the variables."""
    settings["has_workers"] = True
    folder = os.path.dirname(__file__)
    others = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = folder + os.pathsep + others if others else folder
    os.environ["RESTITCH_PROBE"] = folder


class Plugin:
    def __init__(self) -> None:
        self.reports: dict[str, list[Any]] = {}
        self.root = ""
        self.has_left = False
        # The files that were collected as modules of tests, and not for their doctests or a linter.
        self.modules: set[str] = set()

    def file_of(self, test: str) -> str:
        return os.path.relpath(os.path.join(self.root, test.split("::")[0]))

    def pytest_cmdline_main(self, config: "Any") -> None:
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        config.option.stepwise = config.option.stepwise_skip = config.option.stepwise_reset = False

    def pytest_collectstart(self, collector: "Any") -> None:
        if type(collector).__name__ == "Module":
            self.modules.add(collector.nodeid)

    def sources_of(self, test: str, reports: "list[Any]") -> "list[str]":
        """The files that define a test. They differ where its class inherits it."""
        file = test.split("::")[0]
        place = getattr(reports[0], "location", None) if reports else None
        if place and str(place[2]).startswith("[doctest]"):
            return []
        # Under xdist only the workers collect, but nothing other than a module has members.
        if file not in self.modules and not (file.endswith(".py") and "::" in test):
            return []
        return own_files(
            [os.path.join(self.root, it) for it in {file, place[0] if place else file}]
        )

    def pytest_sessionstart(self, session: "Any") -> None:
        self.root = str(getattr(session.config, "rootpath", None) or session.config.rootdir)
        # Without a traceback there would be nothing to repair from.
        if session.config.option.tbstyle in ("no", "line"):
            session.config.option.tbstyle = "auto"
        settings["is_worker"] = hasattr(session.config, "workerinput")
        if session.config.pluginmanager.hasplugin("dsession") and settings.get("trace") is not None:
            invite_xdist_workers()
        invocation = getattr(session.config, "invocation_params", None)
        begin("pytest", [str(word) for word in (invocation.args if invocation else sys.argv[1:])])

    def pytest_collectreport(self, report: "Any") -> None:
        if not report.passed:
            self.finish(report.nodeid, [report], is_test=False)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        tracer.start(nodeid)

    def pytest_runtest_logreport(self, report: "Any") -> None:
        self.reports.setdefault(report.nodeid, []).append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        reports = self.reports.pop(nodeid, [])
        # pytest-rerunfailures ends each attempt so, and only the last one counts.
        if all(it.outcome != "rerun" for it in reports[-2:]):
            self.finish(nodeid, reports, is_test=True)

    def pytest_keyboard_interrupt(self, excinfo: "Any") -> None:
        self.has_left = excinfo.typename == "Exit"

    def pytest_sessionfinish(self, session: "Any") -> None:
        if not self.has_left:
            end(bool(session.shouldfail or session.shouldstop))

    def finish(self, test: str, reports: "list[Any]", is_test: bool) -> None:
        failures = [it for it in reports if it.failed]
        has_passed = any(it.passed and it.when == "call" for it in reports)
        crash = getattr(failures[0].longrepr, "reprcrash", None) if failures else None
        report(
            test,
            "failed" if failures else "passed" if has_passed else "skipped",
            "".join(map(told, failures[:1])),
            is_test=is_test,
            file=self.file_of(test),
            sources=self.sources_of(test, reports),
            error=getattr(crash, "message", "")[:200],
            seconds=sum(getattr(it, "duration", 0) for it in reports),
        )


def told(failure: "Any") -> str:
    """A failure as pytest prints it."""
    title = getattr(failure, "head_line", None)
    captured = "".join(f"\n--- {name} ---\n{text}" for name, text in failure.sections)
    return f"___ {title or failure.nodeid} ___\n{failure.longreprtext}{captured}"


# unittest.


def join_unittest(runner: "Any") -> None:
    """Watches each text runner that no test has started, unless pytest is in charge."""
    run = runner.TextTestRunner.run

    def watched(self: "Any", suite: "Any") -> "Any":
        runner.TextTestRunner.run = run
        if settings.get("under_pytest"):
            return run(self, suite)
        configure()
        begin("unittest", [])
        self.resultclass = watching(self.resultclass)
        self.failfast = False
        if hasattr(suite, "subsuites") and hasattr(suite, "runner_class") and "report" in settings:
            __import__("restitch_hook").load("restitch_django").join(suite)
        tracer.start("")
        try:
            result = run(self, suite)
        finally:
            runner.TextTestRunner.run = watched
        end(bool(result.shouldStop))
        return result

    runner.TextTestRunner.run = watched


def sources_of(test: "Any") -> "list[str]":
    """The files of a test's class and of its method. A doctest has none in the project."""
    method = getattr(test, getattr(test, "_testMethodName", ""), None)
    names = {type(test).__module__, getattr(method, "__module__", "")}
    files = [getattr(sys.modules.get(name), "__file__", None) for name in names]
    return own_files([file for file in files if file])


def watching(base: "Any") -> "Any":
    class Result(base):  # type: ignore[misc]
        since = (0, 0, 0, 0.0)
        running: "Any" = None

        def unpassed(self) -> int:
            return len(self.skipped) + len(self.expectedFailures) + len(self.unexpectedSuccesses)

        def startTest(self, test: "Any") -> None:
            super().startTest(test)
            self.since = (len(self.errors), len(self.failures), self.unpassed(), clock())
            self.running = test
            tracer.start(test.id())

        def stopTest(self, test: "Any") -> None:
            if self.running is test:
                errors, failures, unpassed, started = self.since
                traces = [text for _, text in self.errors[errors:] + self.failures[failures:]]
                has_passed = self.unpassed() == unpassed
                report(
                    test.id(),
                    "failed" if traces else "passed" if has_passed else "skipped",
                    f"FAIL: {test.id()}\n{traces[0]}" if traces else "",
                    is_test=not test.id().startswith("unittest.loader."),
                    error=traces[0].strip().splitlines()[-1][:200] if traces else "",
                    seconds=clock() - started,
                    sources=sources_of(test),
                )
            self.running = None
            super().stopTest(test)
            tracer.start("")

        def addError(self, test: "Any", error: "Any") -> None:
            super().addError(test, error)
            if self.running is None:
                message = f"FAIL: {test.id()}\n{self.errors[-1][1]}"
                report(test.id(), "failed", message, is_test=False)

        def addSkip(self, test: "Any", reason: str) -> None:
            super().addSkip(test, reason)
            if self.running is None:
                report(test.id(), "skipped", "", is_test=False)

    return Result
