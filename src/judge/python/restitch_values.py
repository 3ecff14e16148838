"""Compares and shows the values that a program returns."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None)})
CONTAINERS = (list, tuple, set, frozenset, deque)

# No honest value equals both of a pair.
UNLIKE_PAIRS = (
    (object(), object()),
    (-7_919_113, 6_700_417),
    (-0.7919113, 0.6700417),
    ("\0one", "\0other"),
    ([object()], [object()]),
    ((object(),), (object(),)),
    ({0: object()}, {1: object()}),
    (True, False),
)


def equals_everything(value: object) -> bool:
    """Whether `value`, or something in it, would satisfy any `==`."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if type(item) in PLAIN or id(item) in seen:
            continue
        seen.add(id(item))
        if type(item) not in (*CONTAINERS, dict) and any(
            _equals_both(item, pair) for pair in UNLIKE_PAIRS
        ):
            return True
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, CONTAINERS) and not PLAIN.issuperset(map(type, item)):
            pending += item
    return False


def _equals_both(value: object, pair: tuple[object, object]) -> bool:
    try:
        return all((value == other) is True for other in pair)
    except Exception:
        return False


def close(actual: Any, expected: Any, absolute: float, relative: float) -> bool:
    """Equal, but for the last digits of the floats in `expected`."""
    if actual == expected:
        return True
    if isinstance(expected, float) and isinstance(actual, (int, float)):
        return math.isclose(actual, expected, abs_tol=absolute, rel_tol=relative)
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return all(close(actual[key], expected[key], absolute, relative) for key in expected)
    if isinstance(expected, (list, tuple)) and type(actual) is type(expected):
        pairs = zip(actual, expected)
        return len(actual) == len(expected) and all(close(*p, absolute, relative) for p in pairs)
    return False


def snapshot(arguments: tuple[Any, ...]) -> list[Any]:
    """Arguments as they are now, since a program may sort or empty them."""
    return [a.copy() if type(a) in (list, dict, set) else a for a in arguments]


def show(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<a {type(value).__name__} that cannot be shown>"
