"""The algorithms as the papers state them, slowly, sharing no code with the learners."""

import itertools
import math
from collections import Counter


def discriminants(h, subsets):
    """Eq. 11 with b = 0. h(i, j, k, m) is a module's output, and subsets[i] is N_i."""

    def pair(i, j):
        return max(min(h(i, j, k, m) for m in range(subsets[j])) for k in range(subsets[i]))

    classes = len(subsets)
    return [
        min([pair(i, j) for j in range(i + 1, classes)] + [-pair(r, i) for r in range(i)])
        for i in range(classes)
    ]


def perceptron(rows, positive, orders, threshold=0.0, delta=1.0, margin=0, threshold_step=1):
    """The weights and threshold: the last if an epoch had no mistake, else their means."""
    weights, history = [0.0] * len(rows[0]), []
    for epoch, order in enumerate(orders, 1):
        mistakes, width = 0, epoch * delta * margin
        for example in order:
            y = sum(w * x for w, x in zip(weights, rows[example], strict=True))
            if y <= threshold + width if positive[example] else y > threshold - width:
                step = delta if positive[example] else -delta
                weights = [w + step * x for w, x in zip(weights, rows[example], strict=True)]
                threshold -= step * threshold_step
                mistakes += 1
            history.append([*weights, threshold])
        if mistakes == 0:
            return weights, threshold, True
    *weights, threshold = (sum(column) / len(history) for column in zip(*history, strict=True))
    return weights, threshold, False


def replicated_perceptron(rows, positive, hands, turn, epochs, margin, threshold_step):
    """The mean weights and threshold, where replica r sees the rows hands[r], `turn` at a time."""
    shared, pending, history = [0] * (len(rows[0]) + 1), [0] * (len(rows[0]) + 1), []
    longest = max(map(len, hands))
    for epoch, first in itertools.product(range(1, epochs + 1), range(0, longest, turn)):
        for hand in hands:
            *weights, steps = shared
            for example in hand[first : first + turn]:
                y = sum(w * x for w, x in zip(weights, rows[example], strict=True))
                beyond = y - steps * threshold_step
                if beyond <= epoch * margin if positive[example] else beyond > -epoch * margin:
                    sign = 1 if positive[example] else -1
                    weights = [w + sign * x for w, x in zip(weights, rows[example], strict=True)]
                    steps -= sign
            for node, weight in enumerate([*weights, steps]):
                pending[node] += weight - shared[node]
        for node, owed in enumerate(pending):
            step = int(math.copysign(math.ceil(abs(owed) / len(hands)), owed))
            shared[node], pending[node] = shared[node] + step, owed - step
        history += [list(shared)] * min(turn, longest - first)
    *weights, steps = (sum(column) / len(history) for column in zip(*history, strict=True))
    return weights, steps * threshold_step


def _entropy(labels):
    return -sum(n / len(labels) * math.log2(n / len(labels)) for n in Counter(labels).values())


def id3(rows, labels, numeric):
    """A leaf is a class. A node is (column, its branches), in the order of their values."""
    best, best_gain = None, -1.0
    for column in range(len(rows[0]) if len(set(labels)) > 1 else 0):
        values = sorted({row[column] for row in rows})
        if column in numeric:
            tests = [[values[:cut], values[cut:]] for cut in range(1, len(values))]
        else:
            tests = [[[value] for value in values]] * (len(values) > 1)
        for test in tests:
            parts = [[i for i, row in enumerate(rows) if row[column] in branch] for branch in test]
            rest = sum(len(p) / len(rows) * _entropy([labels[i] for i in p]) for p in parts)
            if _entropy(labels) - rest > best_gain + 1e-9:
                best, best_gain = (column, parts), _entropy(labels) - rest
    if best is None:
        return min(set(labels), key=lambda label: (-labels.count(label), label))
    column, parts = best
    return column, [id3([rows[i] for i in p], [labels[i] for i in p], numeric) for p in parts]


def aq(rows, positive, order, seeds):
    """Complexes, as {column: value}, from full stars of several seeds at a time."""

    def covers(complex_, row):
        return all(row[column] == value for column, value in complex_.items())

    negatives = [row for row, is_positive in zip(rows, positive, strict=True) if not is_positive]
    positives = [rows[example] for example in order if positive[example]]
    uncovered, cover = list(positives), []

    def lef(complex_):
        return -sum(covers(complex_, row) for row in uncovered), len(complex_)

    def best_of_star(seed):
        columns = range(len(seed))
        subsets = (c for size in columns for c in itertools.combinations(columns, size + 1))
        star = ({column: seed[column] for column in subset} for subset in subsets)
        return min((c for c in star if not any(covers(c, row) for row in negatives)), key=lef)

    while uncovered:
        cover.append(min(map(best_of_star, uncovered[:seeds]), key=lef))
        uncovered = [row for row in uncovered if not covers(cover[-1], row)]
    for complex_ in cover[::-1]:
        others = [other for other in cover if other is not complex_]
        if all(any(covers(other, row) for other in others) for row in positives):
            cover = others
    return cover
