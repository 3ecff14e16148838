"""Reports the members of the objects that a function has when it returns, for the probe.

It reads only dictionaries, and never calls `dir` or `getattr`, which could run the project's code.
"""

import os
from contextlib import suppress
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Only the first calls of a function are inspected.
MOST_CALLS = 4

calls: "dict[Any, int]" = {}
kinds: "dict[Any, str]" = {}


def own_members(value: "Any") -> "dict[str, Any]":
    for owner in type(value).__mro__:
        reader = vars(owner).get("__dict__")
        if type(reader).__name__ in ("getset_descriptor", "member_descriptor"):
            return dict(reader.__get__(value))  # type: ignore[union-attr]
    return {}


def kind_of(value: "Any", emit: "Any") -> str:
    """Returns an id for the members of `value`, and reports them the first time."""
    own = tuple(it for it in own_members(value) if isinstance(it, str))
    owners = value.__mro__ if issubclass(type(value), type) else type(value).__mro__
    key = (id(owners[0]), own)
    if key not in kinds:
        kinds[key] = f"{os.getpid()}-{len(kinds)}"
        emit("kind", id=kinds[key], members=[*own, *{it for owner in owners for it in vars(owner)}])
    return kinds[key]


def inspect(frame: "Any", path: str, emit: "Any") -> None:
    """An error here, as from a full stack or another thread, would be raised in the test."""
    with suppress(Exception):
        report(frame, path, emit)


def report(frame: "Any", path: str, emit: "Any") -> None:
    code = frame.f_code
    calls[code] = calls.get(code, 0) + 1
    if calls[code] > MOST_CALLS or code.co_name == "<module>":
        return
    values = {it: frame.f_globals[it] for it in code.co_names if it in frame.f_globals}
    values.update(frame.f_locals)
    for value in list(values.values()):
        members = {} if type(value) is ModuleType else own_members(value)
        for name in code.co_names:
            if name in members:
                values.setdefault(name, members[name])
    names = {name: kind_of(value, emit) for name, value in values.items() if value is not None}
    emit("frame", path=path, line=frame.f_lineno or 0, names=names)
