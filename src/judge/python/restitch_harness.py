"""Runs one program against one task's tests, in a process that is thrown away afterwards.

The request is on descriptor 3, and is wiped before the program runs. The program loads as a module
that is not `__main__`, and the tests get a namespace of their own, so that neither can disturb the
other by the choice of a name. Only unittest's classes share the program's, since they patch it.
"""

from __future__ import annotations

import builtins
import copy
import importlib
import json
import os
import random
import re
import sys
import threading
import types
import typing
import warnings
from typing import Any

from restitch_asserts import Script
from restitch_tally import CHANNEL, Tally
from restitch_trace import PROGRAM
from restitch_values import close

# Loaded once here, rather than by program after program.
for module in ("bisect", "heapq", "itertools", "string"):
    importlib.import_module(module)

warnings.simplefilter("ignore")
# Otherwise every thread would get a stack as deep as the first one's.
threading.stack_size(8 << 20)
getattr(sys, "set_int_max_str_digits", int)(0)

# The tests keep the real ones, whatever the program does to the module.
BUILTINS = dict(vars(builtins))
TYPING = {name: getattr(typing, name) for name in typing.__all__}

# LiveCodeBench gives a program these modules and all that is in them. A later name wins.
CONTEST_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools "
    "operator io sys json builtins typing"
)

Names = dict[str, Any]


class Run:
    def __init__(self, request: Names) -> None:
        self.request = request
        self.entry: str | None = request["entry"]
        self.is_contest = request["dialect"] == "live_code_bench"
        self.tally = Tally(request)

    def stub(self, names: Names) -> Names:
        """Adds the stub's imports and helpers to `names`, without its empty entry point."""
        source = self.request["stub"]
        # A stub may end with a bare head, or not be code at all.
        for ending in ("", "\n" + " " * 16 + "pass"):
            try:
                code = compile(source + ending, "stub.py", "exec", dont_inherit=True)
            except SyntaxError:
                continue
            exec(code, names)
            break
        names.pop(self.entry or "", None)
        return names

    def load(self, name: str, given: Names) -> Names:
        module = sys.modules[name] = types.ModuleType(name)
        names = vars(module)
        names.update(given, __file__=PROGRAM)
        if self.is_contest:
            for statement in ("from {} import *", "import {}"):
                exec("\n".join(map(statement.format, CONTEST_MODULES.split())), names)
            sys.setrecursionlimit(50_000)
        if self.request["after_stub"]:
            self.stub(names)
        source = self.request["code"].removeprefix("\ufeff")
        exec(compile(source, PROGRAM, "exec", dont_inherit=True), names)
        return names

    def function(self, program: Names) -> Any:
        """The entry point, which LeetCode's problems make a method of `Solution`."""
        name = self.entry or ""
        is_method = hasattr(program.get("Solution"), name)
        # Among all that LiveCodeBench imports there is an `add`, a `count` and a `search`.
        if name in program and not (is_method and self.is_contest):
            return self.tally.watch(name, program[name])
        if is_method:
            return self.tally.watch(name, getattr(program["Solution"](), name))
        raise NameError(f"the program does not define `{name}`")

    def script(self, source: str) -> None:
        try:
            script = Script(source)
        except (SyntaxError, ValueError) as error:
            self.tally.leave(state="bad_task", cause=f"its tests are not valid Python: {error}")
        names = self.shared() if script.classes else self.apart()
        if "random" in source:
            random.seed(0)
        script.run(self.tally, names, names.get(self.entry or ""))

    def apart(self) -> Names:
        """A namespace with the stub's helpers, and whatever else the program defines."""
        helpers = self.stub({"__name__": "tests", "__builtins__": BUILTINS})
        program = self.load("program", {})
        for name, value in program.items():
            # Objects that the tests build must be of the class that the program knows.
            is_class = isinstance(value, type) and isinstance(helpers.get(name), type)
            if is_class or (name not in BUILTINS and name not in helpers):
                helpers[name] = value
        if self.entry:
            helpers[self.entry] = self.function(program)
        return helpers

    def shared(self) -> Names:
        """The program's namespace, as the tests would find it at the end of its own file."""
        names = self.load("program", {})
        vars(builtins).update(BUILTINS)
        sys.modules["__main__"] = sys.modules["program"]
        if self.entry:
            watched, code = self.function(names), getattr(names.get(self.entry), "__code__", None)
            # Watching a function that calls itself would double its depth.
            if not code or self.entry not in code.co_names:
                names[self.entry] = watched
        return names

    def calls(self, cases: list[dict[str, str]]) -> None:
        self.tally.planned = len(cases)
        program = self.load("program", TYPING)
        is_apps = self.request["dialect"] == "apps"
        for case in cases:
            try:
                arguments, expected = json.loads(case["input"]), json.loads(case["output"])
            except ValueError as error:
                self.tally.leave(state="bad_task", cause=f"one of its tests is not JSON: {error}")
            # The expected value is in a list of one, except in some of APPS's tasks.
            wrapped = isinstance(expected, list) and len(expected) == 1
            with self.tally.test(None):
                self.tally.note("expected", expected[0] if wrapped else expected)
                given = map(with_integer_keys, arguments) if is_apps else arguments
                actual = self.function(program)(*given)
                if self.is_contest:
                    # LiveCodeBench has no tolerance, and makes a list of only the outermost tuple.
                    assert [list(actual) if isinstance(actual, tuple) else actual] == expected
                else:
                    actual = as_json(actual)
                    forms = ([actual], actual) if is_apps else ([actual],)
                    assert any(close(form, expected, 1e-6, 1e-6) for form in forms)

    def oracle(self, data: Names) -> None:
        inputs = [arguments for text in data["inputs"] for arguments in json.loads(text)]
        self.tally.planned = len(inputs)
        reference: Names = {"__builtins__": BUILTINS}
        exec(compile(data["reference"], "reference.py", "exec", dont_inherit=True), reference)
        function, tolerance = self.function(self.load("program", {})), data["tolerance"] or 1e-6
        for arguments in inputs:
            expected = reference[self.entry or ""](*copy.deepcopy(arguments))
            with self.tally.test(None):
                self.tally.note("expected", expected)
                actual = function(*copy.deepcopy(arguments))
                # HumanEval/32 asks for any zero of a polynomial, not for the reference's.
                if self.entry == "find_zero" and actual != expected:
                    assert abs(reference["poly"](*arguments, actual)) <= tolerance
                else:
                    assert close(actual, expected, tolerance, 1e-7)

    def as_main(self) -> None:
        """Returns into the interpreter's own exit, which joins threads and flushes files."""
        sys.argv = [PROGRAM]
        # These were opened when the descriptors were the fork server's.
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
        vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout)
        if self.tally.traced is not None:
            try:
                self.tally.tracer.start()
                self.load("__main__", {})
            finally:
                self.tally.tracer.finish()
        try:
            self.load("__main__", {})
        except Exception as error:
            self.tally.fail(error)
            os._exit(1)


def with_integer_keys(value: object) -> object:
    """A dictionary as it was before JSON made strings of its keys."""
    if isinstance(value, dict) and all(re.fullmatch(r"0|-?[1-9][0-9]*", key) for key in value):
        return {int(key): item for key, item in value.items()}
    return value


def as_json(value: object) -> object:
    """As JSON would store it: tuples become lists, and keys strings."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return value


def main() -> None:
    request = json.loads(os.pread(CHANNEL, os.fstat(CHANNEL).st_size, 0))
    os.ftruncate(CHANNEL, 0)
    run, tests = Run(request), request.pop("tests")
    if tests is None:
        return run.as_main()
    run.tally.watch_clock(request["seconds"])
    try:
        getattr(run, tests["kind"])(tests["data"])
    except BaseException as error:
        run.tally.fail(error)
    run.tally.finish()
