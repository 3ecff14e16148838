#!/usr/bin/env python3
"""Measure which signals tell the right patches of bugs/patches.jsonl from the wrong ones.

Each package's patches are scored by a logistic regression that was fitted on the other packages.
Intervals come from resampling the bugs. Needs scikit-learn.

  patch_signals.py [SIGNAL...]    the signals to combine, if not the one that `fix` uses
"""

import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from right_patches import GUESSES, LABELLED, read
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

USED = ["few_tests"]
THRESHOLDS = [0, 0.4, 0.5, 0.55, 0.6]
RESAMPLES = 1000

PATCHES = read(LABELLED)
RIGHT = np.array([it["right"] for it in PATCHES], dtype=bool)
TASKS = np.array([it["task"] for it in PATCHES])
# The indices of each bug's patches, in the order that the search found them.
BUGS = [np.flatnonzero(task == TASKS) for task in dict.fromkeys(TASKS)]
Bugs = list[NDArray[np.intp]]


def columns(signals: list[str]) -> NDArray[np.float64]:
    return np.array([[it["signals"][name] for name in signals] for it in PATCHES])


def held_out(signals: list[str]) -> NDArray[np.float64]:
    packages = [it["package"] for it in PATCHES]
    chances = cross_val_predict(
        LogisticRegression(max_iter=1000),
        columns(signals),
        RIGHT,
        groups=packages,
        cv=LeaveOneGroupOut(),
        method="predict_proba",
    )
    return np.asarray(chances[:, 1])


def with_interval(measure: Callable[[Bugs], float]) -> str:
    picks = np.random.default_rng(0).integers(len(BUGS), size=(RESAMPLES, len(BUGS)))
    low, high = np.nanpercentile([measure([BUGS[at] for at in it]) for it in picks], [2.5, 97.5])
    return f"{measure(BUGS):.2f} ({low:.2f} to {high:.2f})"


def auc(scores: NDArray[np.float64]) -> str:
    def measure(bugs: Bugs) -> float:
        rows = np.concatenate(bugs)
        return float(roc_auc_score(RIGHT[rows], scores[rows]))

    return with_interval(measure)


def handing_in(chances: NDArray[np.float64], threshold: float) -> str:
    """This hands in each bug's first patch that reaches the threshold."""

    def handed_in(bugs: Bugs) -> list[bool]:
        sure = [rows[chances[rows] >= threshold] for rows in bugs]
        return [RIGHT[rows[0]] for rows in sure if len(rows)]

    precision = with_interval(lambda it: sum(handed_in(it)) / max(len(handed_in(it)), 1))
    recall = with_interval(lambda it: sum(handed_in(it)) / sum(RIGHT[rows].any() for rows in it))
    chosen = handed_in(BUGS)
    return f"| {threshold} | {len(chosen)} | {sum(chosen)} | {precision} | {recall} |"


def by_proposer() -> None:
    """Counts the bugs that each proposer mended, and those that no other did."""
    finders = [{PATCHES[at]["proposer"] for at in rows if RIGHT[at]} for rows in BUGS]
    print("\n| Proposer | Bugs | Only it |\n|---|---|---|")
    for name in GUESSES:
        print(f"| {name} | {sum(name in it for it in finders)} | {finders.count({name})} |")


def main() -> None:
    if any(it["right"] is None for it in PATCHES):
        sys.exit(f"fill in each `right` that is null in {LABELLED}")
    used = sys.argv[1:] or USED
    # Some patches have signals from inside the search too, which a later one may lack.
    signals = [
        name for name in PATCHES[0]["signals"] if all(name in it["signals"] for it in PATCHES)
    ]
    solvable = sum(RIGHT[rows].any() for rows in BUGS)
    print(f"{len(PATCHES)} patches, {RIGHT.sum()} right; {len(BUGS)} bugs, {solvable} mendable\n")
    # A single signal has no weight to fit, and its direction was fixed beforehand.
    print("| Signal | AUC |\n|---|---|")
    for name in signals:
        print(f"| {name} | {auc(columns([name])[:, 0])} |")
    print(f"| all together | {auc(held_out(signals))} |")
    print(f"| {' and '.join(used)}, fitted | {auc(held_out(used))} |\n")
    print("| Threshold | Handed in | Right | Precision | Recall |\n|---|---|---|---|---|")
    print(*(handing_in(held_out(used), it) for it in THRESHOLDS), sep="\n")
    by_proposer()
    fitted = LogisticRegression(max_iter=1000).fit(columns(used), RIGHT)
    print(
        f"\nFitted on all: intercept {fitted.intercept_.round(2)}, weights {fitted.coef_.round(2)}"
    )


if __name__ == "__main__":
    main()
