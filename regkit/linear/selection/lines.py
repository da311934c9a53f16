"""Where, as the response moves along a line, a search still chooses the same terms.

The line lies in the chosen model's span, and distance along it is in residual standard deviations.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regkit.arrays import Array
from regkit.linear.selection.tableau import (
    HELPERS,
    OUT,
    after_toggling,
    falls_at,
    rank_of,
    squares,
    tableau_of,
    toggle,
)
from regkit.runtime import Kernel

# In units of AIC: what a stepwise move must gain, and how close two moves must be to tie.
LEAST_GAIN, TIE = 1e-7, 1e-8
# A stretch of the line shorter than this, relative to its distance, is passed over.
_SLIVER = 1e-9
# A subset whose score is this close to the chosen one's has the same span, and is no rival.
_SAME_SCORE = 1e-11
# A sum of squares that curves less than this, relative to its size, is constant but for rounding.
_FLAT = 1e-20
# The most bytes of tableaus in one generation of stepwise models.
_GENERATION_BYTES = 100_000_000
# Up to this many numbers in a tableau, the loops may be interpreted.
_SMALL = 150
# Past this many columns there are too many ways for a chosen term to leave and come back. The spans
# then also hold fixed which terms did so, which is as valid, but gives somewhat wider intervals.
_EVERY_DETOUR = 120
# A longer path is a cycle, made by rounding far out on the line.
_STEPS_PER_TERM = 10
_STOP = -1

Advance = Callable[[int], object]
Spans = list[tuple[float, float]]
# A model's parent's tableau, last move and spans. Its key has a bit for each term that differs from
# the start, then one for each detour that is held fixed.
Generation = dict[int, tuple[tuple[Array, Array], int, Spans]]


class Rules(NamedTuple):
    edges: Array  # where each term's columns start, and where the last one's end
    margins: Array  # rows of a term and one that it cannot be in without
    keep: Array  # whether each term must stay
    chosen: Array  # whether the search chose it
    moved: Array  # whether a step ever added or dropped it
    scoring: Array  # by rank: a search minimises ``ssr * scoring[0] + scoring[1]``
    most: int  # terms
    nobs: int


def _step(
    data: Array,
    vectors: Array,
    states: Array,
    edges: Array,
    margins: Array,
    movable: Array,
    scoring: Array,
    most: int,
    nobs: int,
    term: int,
    spans: Array,
) -> list[tuple[float, float, int]]:
    """Move a term, then divide the spans by the next move: a term, or `_STOP`."""
    if term != _STOP:
        toggle(data, vectors, states, edges[term], edges[term + 1])
    count, rank, size, widest = len(movable), rank_of(states), 0, 0
    inside, free = np.zeros(count, np.bool_), movable.copy()
    for t in range(count):
        inside[t], widest = states[edges[t]] != OUT, max(widest, edges[t + 1] - edges[t])
        size += inside[t]
    for i in range(len(margins)):
        if inside[margins[i, 0]]:
            free[margins[i, 1], 1] = False
        elif not inside[margins[i, 1]]:
            free[margins[i, 0], 0] = False
    work, now = np.zeros((widest + 2, data.shape[1])), np.zeros(3)
    scores, moves, found = np.zeros((count + 1, 3)), np.full(count + 1, _STOP), 0
    squares(vectors[-2], vectors[-1], now)
    useless = _STOP
    for turn in range(2 * count + 1):  # drops, additions, then stopping: the order of ties
        t, dropping, score, change = turn % count, turn < count, scores[found], 0
        score[0], score[1], score[2] = now[0], now[1], now[2]
        if turn == 2 * count:
            if size > most and found:
                break
            t, handicap = _STOP, -LEAST_GAIN
        elif inside[t] == dropping and free[t, int(dropping)] and (dropping or size < most):
            change = after_toggling(data, vectors, states, edges[t], edges[t + 1], work, score)
            useless, handicap = t if dropping and not change else useless, TIE * found
            if not change or scoring[1, rank + change] == math.inf:
                continue
        else:
            continue
        for k in range(3):
            score[k] *= scoring[0, rank + change] * (1 + handicap / nobs)
        moves[found] = t
        found += 1
    if useless != _STOP:
        moves[0], found = useless, 1
    pieces = []
    for i in range(len(spans)):
        low = spans[i, 0]
        while True:
            z, best, high = low + _SLIVER * (1 + abs(low)), 0, spans[i, 1]
            if z >= high:
                break
            for finding_end in range(2):
                for j in range(found):
                    a, b = scores[j, 0] - scores[best, 0], scores[j, 1] - scores[best, 1]
                    c = scores[j, 2] - scores[best, 2]
                    if not finding_end:
                        best = j if (a * z + b) * z + c < 0 else best
                    else:
                        root = falls_at(a, b, c)
                        high = max(root, z) if low < root < high else high
            pieces.append((low, high, int(moves[best])))
            low = high
    return pieces


_STEP = Kernel(_step, *HELPERS)


def _joined(spans: Spans) -> Array:
    joined: list[list[float]] = []
    for low, high in sorted(spans):
        if joined and low <= joined[-1][1] + 4 * _SLIVER * (1 + abs(low)):
            joined[-1][1] = max(high, joined[-1][1])
        else:
            joined.append([low, high])
    return np.array(joined).reshape(-1, 2)


def stepwise_spans(
    data: Array, rules: Rules, direction: str, reach: float, advance: Advance
) -> Array:
    """Follow the search for the whole line at once, a step at a time.

    The next move depends on the model and not on the way to it, so paths that meet are merged.
    """
    forward, backward = direction == "forward", direction == "backward"
    start = rules.keep if forward else np.ones_like(rules.keep)
    movable = np.column_stack([~rules.keep & (not backward), ~rules.keep & (not forward)])
    # A search in one direction cannot undo a move away from the chosen model.
    fatal, count = (start == rules.chosen) & (forward or backward), len(start)
    recorded = np.zeros_like(start)
    if direction == "both" and rules.edges[-1] > _EVERY_DETOUR:
        fatal, recorded = rules.chosen & ~rules.moved, rules.chosen & rules.moved
    goal = sum(1 << int(t) for t in np.flatnonzero(np.append(start != rules.chosen, recorded)))
    tableau, small = tableau_of(data, start.repeat(np.diff(rules.edges))), data.size <= _SMALL
    waiting = [(0, {0: (tableau, _STOP, [(-reach, reach)])})]
    kept: Spans = []
    while waiting:
        steps, generation = waiting.pop()
        children: Generation = {}
        while generation and len(children) * data.nbytes <= _GENERATION_BYTES:
            model, (parent, term, spans) = generation.popitem()
            tableau = parent[0].copy(), parent[1].copy()
            for low, high, move in _STEP(
                data, *tableau, rules.edges, rules.margins, movable, rules.scoring, rules.most,
                rules.nobs, term, _joined(spans), small=small,
            ):  # fmt: skip
                if move == _STOP:
                    kept.extend([(low, high)] * (model == goal))
                elif not fatal[move]:
                    key = model ^ 1 << move | int(recorded[move]) << count + move
                    children.setdefault(key, (tableau, move, []))[2].append((low, high))
            advance(0)
        waiting.extend([(steps, generation)] * bool(generation))
        if children and steps < _STEPS_PER_TERM * count:
            waiting.append((steps + 1, children))
    return _joined(kept)


def _wins(ssr: Array, scoring: Array, rank: int, score: float, spans: Array, cut: bool) -> bool:
    """Whether a model beats a score anywhere in the spans; if `cut`, they lose those places.

    The spans are in no order, and end at the first empty one.
    """
    a, b, c = ssr[0], ssr[1], ssr[2] - (score - scoring[1, rank]) / scoring[0, rank]
    if c == math.inf:
        return False
    low, high = (falls_at(a, b, c), -falls_at(a, -b, c)) if a > 0 else (math.inf, -math.inf)
    if low > high and c < 0:
        low, high = high, low
    count, wins = 0, False
    while spans[count, 0] < spans[count, 1]:
        count += 1
    for i in range(count - 1, -1, -1):
        start, end = spans[i, 0], spans[i, 1]
        if max(low, start) < min(high, end):
            if not cut:
                return True
            wins, count = True, count - 1
            spans[i, 0], spans[i, 1] = spans[count, 0], spans[count, 1]
            for left, right in ((start, low), (high, end)):
                if right - left > _SLIVER * (1 + abs(left)):
                    spans[count, 0], spans[count, 1] = left, right
                    count += 1
            spans[count, 0] = spans[count, 1] = 0.0
    return wins


# The columns of the table of nodes, which has a row for each depth.
_SIZE, _OWNER, _TERM = range(3)


def _branch(
    data: Array,
    vectors: Array,
    states: Array,
    edges: Array,
    margins: Array,
    scoring: Array,
    most: int,
    score: float,
    nodes: Array,
    dropped: Array,
    spans: Array,
    depth: int,
    budget: int,
) -> int:
    """Cut from the spans wherever a subset beats the score. Returns the depth to resume from.

    A node has a smallest model, in slot ``2 * depth``, and a largest, in the odd slot of the depth
    that owns it. Its first child takes a term into the smallest. The node then drops that term from
    the largest, and goes on.
    """
    count, widest = len(edges) - 1, 0
    for t in range(count):
        widest = max(widest, edges[t + 1] - edges[t])
    work, now, ssr = np.zeros((widest + 2, data.shape[1])), np.zeros(3), np.zeros(3)
    free = np.zeros(count, np.bool_)
    for _ in range(budget):
        if depth < 0 or spans[-count - 2, 0] < spans[-count - 2, 1]:  # the spans need more room
            break
        node, low = nodes[depth], 2 * depth
        term, rank, owner = node[_TERM], rank_of(states[low]), node[_OWNER]
        high, fresh = 2 * owner + 1, term == _STOP
        if not fresh:
            if not _wins(dropped[owner, term], scoring, rank + 1, score, spans, False):
                depth -= 1
                continue
            _clone(vectors, states, high, low + 1)
            owner, high = depth, low + 1
            node[_OWNER] = owner
            toggle(data, vectors[high], states[high], edges[term], edges[term + 1])
            for i in range(len(margins)):
                t = margins[i, 0]
                if margins[i, 1] == term and states[high, edges[t]] != OUT:
                    toggle(data, vectors[high], states[high], edges[t], edges[t + 1])
        for t in range(count):
            free[t] = states[low, edges[t]] == OUT and states[high, edges[t]] != OUT
        if owner == depth:
            squares(vectors[high, -2], vectors[high, -1], now)
            for t in range(count):
                if free[t]:
                    out = dropped[owner, t]
                    out[0], out[1], out[2] = now[0], now[1], now[2]
                    after_toggling(
                        data, vectors[high], states[high], edges[t], edges[t + 1], work, out
                    )
        for i in range(len(margins)):
            if states[low, edges[margins[i, 1]]] == OUT:
                free[margins[i, 0]] = False
        squares(vectors[low, -2], vectors[low, -1], now)
        term, costliest = _STOP, -math.inf
        squares(vectors[high, -2], vectors[high, -1], ssr)
        z = _lowest(ssr, spans)  # where the largest model is most of a threat
        if fresh:
            _wins(now, scoring, rank, score, spans, True)
        for t in range(count if node[_SIZE] < most else 0):
            if free[t] and node[_SIZE] + 1 == most:  # the last term needs no branching
                ssr[0], ssr[1], ssr[2] = now[0], now[1], now[2]
                change = after_toggling(
                    data, vectors[low], states[low], edges[t], edges[t + 1], work, ssr
                )
                _wins(ssr, scoring, rank + change, score, spans, True)
            elif free[t] and _value(dropped[owner, t], z) > costliest:
                term, costliest = t, _value(dropped[owner, t], z)
        squares(vectors[high, -2], vectors[high, -1], now)
        if term == _STOP or not _wins(now, scoring, rank + 1, score, spans, False):
            depth -= 1
            continue
        node[_TERM], depth = term, depth + 1
        child = nodes[depth]
        child[_SIZE], child[_OWNER], child[_TERM] = node[_SIZE] + 1, owner, _STOP
        _clone(vectors, states, low, low + 2)
        toggle(data, vectors[low + 2], states[low + 2], edges[term], edges[term + 1])
    return depth


def _value(ssr: Array, z: float) -> float:
    return float((ssr[0] * z + ssr[1]) * z + ssr[2])


def _lowest(ssr: Array, spans: Array) -> float:
    """Where in the spans a sum of squares is least; 0 if it is the same all along."""
    best, i = 0.0, 0
    while ssr[0] > _FLAT * ssr[2] and spans[i, 0] < spans[i, 1]:
        z = min(max(-ssr[1] / (2 * ssr[0]), spans[i, 0]), spans[i, 1])
        best, i = z if _value(ssr, z) < _value(ssr, best) else best, i + 1
    return best


def _clone(vectors: Array, states: Array, source: int, target: int) -> None:
    for k in range(vectors.shape[1]):
        states[target, k] = states[source, k]
        for i in range(vectors.shape[2]):
            vectors[target, k, i] = vectors[source, k, i]


_BRANCH = Kernel(_branch, _wins, _value, _lowest, _clone, *HELPERS)


def subset_spans(data: Array, rules: Rules, reach: float, advance: Advance) -> Array:
    """Branch and bound for the whole line at once.

    The chosen model's score is the same all along the line, and a rival's is convex, so each rival
    takes one interval away. A branch is skipped if its bound can take nothing that is left.
    """
    widths, count = np.diff(rules.edges), len(rules.keep)
    chosen, state = tableau_of(data, rules.chosen.repeat(widths))
    times, plus = rules.scoring[:, rank_of(state)]
    score = (chosen[-2] @ chosen[-2] * times + plus) * (1 - _SAME_SCORE)
    depths = rules.most - int(rules.keep.sum()) + 1
    vectors = np.empty((2 * depths, *data.shape))
    states = np.zeros((2 * depths, len(data)), np.int8)
    vectors[0], states[0] = tableau_of(data, rules.keep.repeat(widths))
    vectors[1], states[1] = tableau_of(data, np.ones(rules.edges[-1], bool))
    nodes, dropped = np.zeros((depths, 3), np.int64), np.zeros((depths, count, 3))
    nodes[0], spans = (rules.keep.sum(), 0, _STOP), np.array([[-reach, reach]])
    depth, small = 0, data.size <= _SMALL
    budget = 50 if small else max(20, 100_000_000 // data.size)  # so that Ctrl-C is noticed
    while depth >= 0:
        spans = np.vstack([spans[spans[:, 0] < spans[:, 1]], np.zeros((4 * count + 4, 2))])
        depth = _BRANCH(
            data, vectors, states, rules.edges, rules.margins, rules.scoring, rules.most, score,
            nodes, dropped, spans, depth, budget, small=small,
        )  # fmt: skip
        advance(0)
    return _joined([(low, high) for low, high in spans if low < high])
