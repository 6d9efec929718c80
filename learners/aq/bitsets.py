"""Sets of examples as bits, 64 to a word."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.core.simd import popcount


class Index(NamedTuple):
    """Line offsets[c] + c + v of `below` is the set of examples whose code in c is under v.

    A rule is a mask with a place for each code of each column, at offsets[c] + code.
    """

    codes: np.ndarray
    offsets: np.ndarray
    ordered: np.ndarray
    below: np.ndarray


def index_of(codes: np.ndarray, levels: np.ndarray, ordered: np.ndarray) -> Index:
    offsets = offsets_of(levels)
    below = np.zeros((offsets[-1] + len(levels), -(-len(codes) // 64)), np.uint64)
    index = Index(codes, offsets, ordered, below)
    fill(index)
    return index


def as_bits(members: np.ndarray) -> np.ndarray:
    packed = np.packbits(members, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.uint64)


@leaf
def fill(index: Index) -> None:
    """Works out the sets, which must be empty."""
    below, offsets = index.below, index.offsets
    for row in range(len(index.codes)):
        for column in range(len(offsets) - 1):
            line = offsets[column] + column + index.codes[row, column] + 1
            below[np.uint64(line), row >> 6] |= np.uint64(1) << np.uint64(row & 63)
    for column in range(len(offsets) - 1):
        for line in range(offsets[column] + column, offsets[column + 1] + column):
            source, target = below[line], below[line + 1]
            for word in range(len(source)):
                target[word] |= source[word]


@inlined
def holds(bits: np.ndarray, example: int) -> bool:
    return (bits[example >> 6] >> np.uint64(example & 63)) & np.uint64(1) != 0


@inlined
def lowest(word: np.uint64) -> int:
    return popcount(~word & (word - np.uint64(1)))


@leaf
def size(bits: np.ndarray) -> int:
    count = 0
    for word in range(len(bits)):
        count += popcount(bits[word])
    return count


@leaf
def narrow(bits: np.ndarray, index: Index, column: int, low: int, high: int, inside: bool) -> None:
    """Keeps the examples whose code lies inside, or outside, low..high."""
    first = index.offsets[column] + column
    under, through = index.below[first + low], index.below[first + high + 1]
    flip = np.uint64(0) if inside else ~np.uint64(0)
    for word in range(len(bits)):
        bits[word] &= (through[word] & ~under[word]) ^ flip


@kernel
def selector(rule: np.ndarray, index: Index, column: int) -> np.ndarray:
    """The rule's places for the codes of one column."""
    return rule[index.offsets[column] : index.offsets[column + 1]]


@leaf
def select(bits: np.ndarray, index: Index, column: int, allowed: np.ndarray) -> None:
    """Keeps the examples whose code is allowed."""
    start = 0
    for code in range(len(allowed) + 1):
        if code == len(allowed) or allowed[code]:
            if start < code:
                narrow(bits, index, column, start, code - 1, False)
            start = code + 1


@kernel
def covered_by(rule: np.ndarray, index: Index) -> np.ndarray:
    bits = index.below[index.offsets[1]].copy()  # everyone
    for column in range(len(index.ordered)):
        select(bits, index, column, selector(rule, index, column))
    return bits
