"""The best subset of each size, by branch and bound on a triangular factor.

A node has some terms fixed in and the rest free, ordered by what dropping each costs. Its child
``i`` fixes the free terms before the i-th and drops that one. Dropping more can only raise the
residual sum of squares, so a child is skipped unless it could beat the best of some size.

Matrices hold a column of the problem in each row, with the response last, scaled so that a
part shorter than 1 is rounding.
"""

import math
from collections.abc import Callable

import numpy as np

from regkit.arrays import Array
from regkit.linalg.subspace import upper_factor
from regkit.runtime import Kernel

# The columns of the table of counts, which has a row for each depth.
FREE, FIXED, DF, SPARE, NEXT = range(5)


def _orthogonalise(work: Array, heights: Array, count: int, out: Array, ranks: Array) -> None:
    """Gram-Schmidt on `count` columns and the response. `ranks` counts those kept before each."""
    rank = height = 0
    for c in range(count + 1):
        ranks[c], height, column = rank, max(height, heights[c]), work[c]
        square = 0.0
        for r in range(height):
            square += column[r] * column[r]
        if square <= 1.0 and c < count:
            continue
        norm = out[c, rank] = math.sqrt(square)
        for later in range(c + 1, count + 1):
            other, product = work[later], 0.0
            for r in range(height):
                product += column[r] * other[r]
            out[later, rank] = product / norm
            for r in range(height):
                other[r] -= product / square * column[r]
        rank += 1
    ranks[count + 1] = rank


def _drop_cost(root: Array, count: int, first: int, width: int, rows: Array) -> float:
    """What dropping some adjacent columns adds to the residual sum of squares."""
    cost = 0.0
    for a in range(width):
        row = rows[a]  # of the inverse
        for c in range(first, count):
            value = 1.0 if c == first + a else 0.0
            for r in range(first, c):
                value -= row[r] * root[c, r]
            row[c] = value / root[c, c]
        for b in range(a):
            product = 0.0
            for c in range(first, count):
                product += row[c] * rows[b, c]
            for c in range(first, count):
                row[c] -= product * rows[b, c]
        square = product = 0.0
        for c in range(first, count):
            square += row[c] * row[c]
            product += row[c] * root[count, c]
        cost += product * product / square
        if a + 1 < width:
            for c in range(first, count):
                row[c] /= math.sqrt(square)
    return cost


def _promising(
    ssr: float, size: int, df: int, more: int, least: int, spare: int, scoring: Array, best: Array
) -> bool:
    """Whether a model with 1 to `more` further terms, of `least` columns each, could be best."""
    for added in range(1, min(more, len(best) - 1 - size) + 1):
        fewest = df + max(added * least - spare, 0)
        if ssr * scoring[0, fewest] + scoring[1, fewest] < best[size + added]:
            return True
    return False


def _search(
    work: Array,
    heights: Array,
    widths: Array,
    needs: Array,
    scoring: Array,
    floor: float,
    roots: Array,
    terms: Array,
    ranks: Array,
    bounds: Array,
    counts: Array,
    best: Array,
    chosen: Array,
    depth: int,
    budget: int,
) -> int:
    """Visit up to `budget` nodes, starting with the one in `work`. Returns the depth to resume
    from, or -1 when done."""
    rough, scratch = np.zeros_like(work), np.zeros_like(work)
    rough_ranks = np.zeros_like(ranks[0])
    order, starts, costs = np.zeros_like(widths), np.zeros_like(widths), np.zeros(len(widths))
    narrowest = widths.min()
    for _ in range(budget):
        node, mine = counts[depth], terms[depth]
        free, count = node[FREE], 0
        for i in range(free):
            starts[i], count = count, count + widths[mine[i]]
        _orthogonalise(work, heights, count, rough, rough_ranks)
        rank = rough_ranks[count]
        ssr, node[SPARE] = rough[count, rank] ** 2, count - rank
        for i in range(free):
            costs[i] = (
                0.0
                if rank < count
                else _drop_cost(rough, count, starts[i], widths[mine[i]], scratch)
            )
        for i in range(free):  # a term's interactions go with it, so it costs at least as much
            for j in range(i + 1, free):
                if needs[mine[j], mine[i]]:
                    costs[i] = max(costs[i], costs[j])
            place = i
            while place and costs[order[place - 1]] < costs[i]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = i

        c = 0
        for i in range(free):
            bounds[depth, i] = max(ssr + costs[order[i]], floor)
            for source in range(starts[order[i]], starts[order[i]] + widths[mine[order[i]]]):
                heights[c] = min(rough_ranks[source + 1], rank)
                for r in range(rank + 1):
                    work[c, r] = rough[source, r] if r < heights[c] else 0.0
                c += 1
            order[i] = mine[order[i]]
        for i in range(free):
            mine[i] = order[i]
        for r in range(rank + 1):
            work[count, r] = rough[count, r]
        heights[count] = rank + 1
        root, before = roots[depth], ranks[depth]
        _orthogonalise(work, heights, count, root, before)

        # The models made of the first few free terms come for nothing.
        c, top = count, before[count]
        for i in range(free, -1, -1):
            while top > before[c]:
                top -= 1
                ssr += root[count, top] ** 2
            size, df = node[FIXED] + i, node[DF] + before[c]
            score = max(ssr, floor) * scoring[0, df] + scoring[1, df]
            if size < len(best) and score < best[size]:
                best[size] = score
                at = 0
                for level in range(depth + 1):
                    for j in range(i if level == depth else counts[level, NEXT]):
                        chosen[size, at] = terms[level, j]
                        at += 1
            if i:
                c -= widths[mine[i - 1]]
        node[NEXT] = free - 1

        # Find the next child worth a visit, here or further up.
        while True:
            node, mine, before = counts[depth], terms[depth], ranks[depth]
            node[NEXT] -= 1
            i, first = node[NEXT], 0
            if i < 0:
                depth -= 1
                if depth < 0:
                    return depth
                continue
            for j in range(i):
                first += widths[mine[j]]
            size, df, more = node[FIXED] + i, node[DF] + before[first], node[FREE] - i - 1
            if _promising(bounds[depth, i], size, df, more, narrowest, node[SPARE], scoring, best):
                break
        child, low, root = counts[depth + 1], before[first], roots[depth]
        child[FREE], child[FIXED], child[DF] = 0, size, df
        source, count = first + widths[mine[i]], 0
        for j in range(i + 1, node[FREE] + 1):
            last = j == node[FREE]  # the response
            width = 1 if last else widths[mine[j]]
            if last or not needs[mine[j], mine[i]]:
                for c in range(source, source + width):
                    heights[count] = before[c + 1] - low
                    for r in range(heights[count]):
                        work[count, r] = root[c, low + r]
                    for r in range(heights[count], work.shape[1] - low):
                        work[count, r] = 0.0
                    count += 1
                if not last:
                    terms[depth + 1, child[FREE]] = mine[j]
                    child[FREE] += 1
            source += width
        depth += 1
    return depth


_KERNEL = Kernel(_search, _orthogonalise, _drop_cost, _promising)


def best_of_each_size(
    matrix: Array,
    widths: Array,
    needs: Array,
    scoring: Array,
    floor: float,
    most: int,
    advance: Callable[[int], object],
) -> list[Array | None]:
    """For each size to `most`, the terms that minimise ``ssr * scoring[0, df] + scoring[1, df]``.

    `matrix` has the terms' columns in order, then the response. ``needs[a, b]`` says that term
    `a` cannot be in without `b`, which comes before it.
    """
    free, width = len(widths), matrix.shape[1]
    work = np.zeros((width, width + 1))
    triangle = upper_factor(matrix)
    work[:, : len(triangle)] = triangle.T
    heights, counts = np.arange(1, width + 1), np.zeros((free + 1, 5), np.int64)
    roots, ranks = np.zeros((free + 1, *work.shape)), np.zeros((free + 1, width + 1), np.int64)
    terms, bounds = np.tile(np.arange(free), (free + 1, 1)), np.zeros((free + 1, free))
    best, chosen = np.full(most + 1, np.inf), np.zeros((most + 1, free), np.int64)
    counts[0, FREE], depth, small = free, 0, width <= 16
    budget = 50 if small else max(20, 2_000_000_000 // width**3)  # so that Ctrl-C is noticed
    while depth >= 0:
        depth = _KERNEL(
            work, heights, widths, needs, scoring, floor, roots, terms, ranks, bounds, counts, best,
            chosen, depth, budget, small=small,
        )  # fmt: skip
        advance(budget)
    return [row[:size] if best[size] < np.inf else None for size, row in enumerate(chosen)]
