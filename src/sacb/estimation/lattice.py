"""Regular grids on the unit cube, for kernels. Cells and points are numbered with the last axis fastest."""

import math

from sacb.arrays import Floats, Ints
from sacb.compiling import inlined


@inlined
def cell_of(x: Floats, bins: int) -> int:
    cell, axis = min(int(x[0] * bins), bins - 1), 1
    while axis < len(x):
        cell = cell * bins + min(int(x[axis] * bins), bins - 1)
        axis += 1
    return cell


@inlined
def place(index: int, count: int, first: float, step: float, point: Floats) -> None:
    """Write the coordinates of grid point `index`. Each axis has `count` points, at first + i·step."""
    for axis in range(len(point) - 1, -1, -1):
        point[axis] = first + (index % count) * step
        index //= count


@inlined
def open_box(x: Floats, radius: float, count: int, first: float, step: float, box: Ints) -> int:
    """Count the grid points within `radius` of `x`. Write each axis's first index and length to `box`."""
    total = 1
    for axis in range(len(x)):
        low = max(math.ceil((x[axis] - radius - first) / step), 0)
        high = min(math.floor((x[axis] + radius - first) / step), count - 1)
        box[axis, 0] = low
        box[axis, 1] = max(high - low + 1, 0)
        total *= box[axis, 1]
    return total


@inlined
def box_point(box: Ints, member: int, count: int, first: float, step: float, point: Floats) -> int:
    """Write the coordinates of point `member` of a box from `open_box`, and return its index in the grid."""
    index = 0
    for axis in range(len(point)):
        position = box[axis, 0] + member % box[axis, 1]
        member //= box[axis, 1]
        point[axis] = first + position * step
        index = index * count + position
    return index
