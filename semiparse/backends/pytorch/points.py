"""Listing the values of variables, as arrays, for sentences of every length below some size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from semiparse.deduction.indices import LENGTH, ORIGIN
from semiparse.deduction.kinds import Label
from semiparse.deduction.zones import Zone
from semiparse.utils.arrays import IntArray, arange

Points = dict[str, IntArray]  # For each variable, and for 0, its value at each point.


def points(zone: Zone, variables: Iterable[str], labels: Mapping[str, Label], size: int) -> Points:
    """In order, with the labels fastest."""
    found = {ORIGIN: np.zeros(int(size - 1 >= -zone.bounds[ORIGIN, LENGTH]), np.int64)}
    for x in (*variables, *labels):
        lowest, highest = limits(zone, labels, x, found, size)
        counts = np.maximum(highest - lowest + 1, 0)
        found = {name: values.repeat(counts) for name, values in found.items()}
        found[x] = arange(counts.sum()) + (lowest + counts - counts.cumsum()).repeat(counts)
    return found


def limits(
    zone: Zone, labels: Mapping[str, Label], x: str, known: Points, size: int
) -> tuple[IntArray, IntArray]:
    """The least and the greatest value of one more variable, shaped as `known[ORIGIN]`."""
    if x in labels:
        return known[ORIGIN], known[ORIGIN] + (labels[x].size - 1)
    bounds, places = zone.bounds, in_zone(zone, known)
    lower = [value - int(bounds[y, x]) for y, value in places.items() if bounds[y, x] < math.inf]
    places[LENGTH] = known[ORIGIN] + (size - 1)
    upper = [value + int(bounds[x, y]) for y, value in places.items() if bounds[x, y] < math.inf]
    return reduce(np.maximum, lower), reduce(np.minimum, upper)


def lengths_at(zone: Zone, known: Points) -> tuple[IntArray, IntArray | None]:
    """The shortest sentence in which each point lies in the zone, and the longest if there is one."""
    bounds, places = zone.bounds, in_zone(zone, known)
    least = reduce(np.maximum, [value - int(bounds[x, LENGTH]) for x, value in places.items()])
    most = [value + int(bounds[LENGTH, x]) for x, value in places.items() if bounds[LENGTH, x] < math.inf]
    return least, reduce(np.minimum, most) if most else None


def in_zone(zone: Zone, known: Points) -> Points:
    return {name: values for name, values in known.items() if name == ORIGIN or name in zone.variables}
