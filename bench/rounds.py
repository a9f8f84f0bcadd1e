"""Compares contenders on a noisy machine: they take short turns, and are compared within each round."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

Figures = dict[str, Any]
Contender = tuple[str, str]  # The data's scale, and who.
OURS = "onemoment"


def in_turns(measures: Mapping[Contender, Callable[[], Figures]], rounds: int, compared: str) -> Figures:
    """By scale and contender, the median of each figure; then ratios of the figure that is `compared`.

    A first round warms all up, and is not counted.
    """
    taken: dict[Contender, list[Figures]] = {contender: [] for contender in measures}
    for number in range(rounds + 1):
        for contender in list(measures)[:: -1 if number % 2 else 1]:
            figures = measures[contender]()
            taken[contender] += [figures] if number else []

    def ratio(ours: Contender, other: Contender) -> Figures:
        each = sorted(a[compared] / b[compared] for a, b in zip(taken[ours], taken[other], strict=True))
        middle = statistics.median(each)
        return {"median": round(middle, 2), "least": round(each[0], 2), "most": round(each[-1], 2)}

    result: Figures = {}
    ratios: Figures = {}
    smallest = next(iter(measures))[0]
    for (scale, who), found in taken.items():
        result.setdefault(scale, {})[who] = _medians(found)
        if who != OURS:
            ratios[f"to {who} at {scale}"] = ratio((scale, OURS), (scale, who))
        elif scale != smallest:
            ratios[f"at {scale} to itself"] = ratio((scale, OURS), (smallest, OURS))
    return result | {f"ratios of {compared}": ratios}


def _medians(rounds: list[Figures]) -> Figures:
    """Counts, such as outcomes, are added up."""
    figures: Figures = {}
    for name, first in rounds[0].items():
        if isinstance(first, dict):
            kinds = sorted({kind for each in rounds for kind in each[name]})
            figures[name] = {kind: sum(each[name].get(kind, 0) for each in rounds) for kind in kinds}
        else:
            figures[name] = statistics.median_low(each[name] for each in rounds)
    return figures
