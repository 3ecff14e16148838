"""Follows a program line by line, noting the variables that each line changes."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

PROGRAM = "program.py"
# The lines shown from each end of a run, and the most that are followed.
SHOWN = 12
MOST = 5000

brief = reprlib.Repr()
brief.maxlist = brief.maxtuple = brief.maxset = brief.maxdict = 10
brief.maxstring = brief.maxother = 60


def variables(frame: FrameType) -> dict[str, str]:
    return {
        name: brief.repr(value)
        for name, value in frame.f_locals.items()
        if not (name.startswith("__") or callable(value) or isinstance(value, type(sys)))
    }


class Tracer:
    def __init__(self, code: str, leave: Callable[..., NoReturn]) -> None:
        self.source, self.leave = code.split("\n"), leave
        self.lines: list[str] = []

    def start(self) -> None:
        sys.settrace(self.enter)

    def finish(self) -> NoReturn:
        sys.settrace(None)
        lines, cut = self.lines, len(self.lines) - 2 * SHOWN
        if cut > 0:
            lines = [*lines[:SHOWN], f"[... {cut} lines cut ...]", *lines[-SHOWN:]]
        self.leave(state="traced", values="\n".join(f"  {line}" for line in lines))

    def note(self, line: str) -> None:
        self.lines.append(line)
        if len(self.lines) == MOST:
            self.lines.append("[... it goes on ...]")
            self.finish()

    def enter(self, frame: FrameType, *_: object) -> Any:
        name = frame.f_code.co_name
        is_module = name == "<module>"
        if frame.f_code.co_filename != PROGRAM or (name.startswith("<") and not is_module):
            return None
        known, running = variables(frame), 0
        if not is_module:
            self.note(f"{name}({', '.join(f'{k} = {v}' for k, v in known.items())})")

        def step(frame: FrameType, event: str, result: Any) -> Any:
            """Each event ends the line before it."""
            nonlocal known, running
            now = variables(frame)
            news = [f"{k} = {v}" for k, v in now.items() if known.get(k) != v]
            if event == "return" and not is_module:
                news.append(f"returns {brief.repr(result)}")
            elif event == "exception":
                news.append(f"raises {result[0].__name__}")
            if running:
                text = self.source[running - 1].strip()
                self.note(f"{text}  # {', '.join(news)}" if news else text)
            known, running = now, 0 if event == "exception" else frame.f_lineno
            return step

        return step
