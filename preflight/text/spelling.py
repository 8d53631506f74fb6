"""Finds the name that was probably meant."""

from __future__ import annotations

from collections.abc import Iterable


def nearest(word: str, names: Iterable[str], most_edits: int = 2) -> str | None:
    """The name fewest edits away, where a swap of neighbours is one edit."""
    letters = set(word)
    close = (
        name
        for name in names
        if abs(len(name) - len(word)) <= most_edits and len(letters ^ set(name)) <= 2 * most_edits
    )
    edits, name = min(((_edits(word, name), name) for name in close), default=(most_edits + 1, ""))
    return name if edits <= most_edits else None


def _edits(word: str, name: str) -> int:
    before: list[int] = []
    previous = list(range(len(name) + 1))
    for i, letter in enumerate(word, 1):
        row = [i]
        for j, other in enumerate(name, 1):
            best = min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (letter != other))
            if i > 1 and j > 1 and letter == name[j - 2] and word[i - 2] == other:
                best = min(best, before[j - 2] + 1)
            row.append(best)
        before, previous = previous, row
    return previous[-1]
