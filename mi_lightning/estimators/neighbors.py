"""The exact nearest-neighbor search of KSG, in the maximum norm.

Wide or short input is searched by brute force, on values quantized to 16-bit levels. Only a pair
whose quantized distance is too close to a radius to decide is compared again in float64.

Narrow, long input is ordered as the leaves of a k-d tree, so that bounding boxes prune most of
them. A leaf is a column-major block, whose distances to one row take a few SIMD instructions.

Each kernel processes every `thread_count`-th unit of work, starting at `thread_index`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import config, njit

BLOCK_SIZE = 64
MAX_LEVEL = 32_000  # The widest column is quantized to the levels from 0 to this.
EXCLUDED_LEVEL = 32_767  # The quantized distance to a row of the same group.
MAX_DISTANCE = 1e300  # Replaces infinity, which the fastmath flags rule out.
PADDING_GROUP = -1  # The group code of the rows that pad the last block.
MIN_OPERATIONS_PER_THREAD = 50_000_000

jit_kernel = njit(cache=True, nogil=True, fastmath={"nnan", "ninf", "nsz"})
jit_inline = njit(inline="always")


def count_neighbors(
    x: np.ndarray, y: np.ndarray, group_codes: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count, in x and in y, the rows strictly closer than each row's k-th joint neighbor.

    `group_codes` are integers from 0. Only rows of other groups are neighbors, or are counted.
    """
    row_count, column_count = len(x), x.shape[1] + y.shape[1]
    # The measured break-even point of the tree. Pruning weakens with each additional column.
    if row_count < 200 * 1.55 ** min(column_count, 99):
        return _count_by_brute_force(x, y, group_codes, k)
    radii = _find_radii(np.hstack([x, y]), group_codes, k)
    return _count_within_radii(x, group_codes, radii), _count_within_radii(y, group_codes, radii)


def _count_by_brute_force(
    x: np.ndarray, y: np.ndarray, group_codes: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    columns = np.vstack([x.T, y.T])
    columns -= columns.min(axis=1, keepdims=True)
    scale = MAX_LEVEL / max(columns.max(), 1.0)
    levels = (columns * scale).astype(np.int16, order="C")
    counts = np.empty((2, len(x)), np.int64)
    x, y, groups = np.ascontiguousarray(x), np.ascontiguousarray(y), group_codes.astype(np.int32)
    _run_kernel(_scan_all_pairs, len(levels), groups, x, y, levels, scale, k, counts)
    return counts[0], counts[1]


def _find_radii(points: np.ndarray, group_codes: np.ndarray, k: int) -> np.ndarray:
    order = _compute_tree_order(points)
    groups, leaves = _build_group_blocks(group_codes, order), _build_leaves(points, order)
    ordered_radii, radii = np.empty((2, len(order)))
    _run_kernel(_find_radii_in_tree, points.shape[1], groups, *leaves, k, ordered_radii)
    radii[order] = ordered_radii
    return radii


def _count_within_radii(
    points: np.ndarray, group_codes: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    order = _compute_tree_order(points)
    groups, leaves = _build_group_blocks(group_codes, order), _build_leaves(points, order)
    ordered_counts, counts = np.zeros((2, len(order)), np.int64)
    _run_kernel(_count_in_tree, points.shape[1], groups, *leaves, radii[order], ordered_counts)
    counts[order] = ordered_counts
    return counts[: len(points)]


def _run_kernel(
    kernel: Callable[..., None], column_count: int, groups: np.ndarray, *arguments: object
) -> None:
    """Run `kernel` on Python threads, which unlike numba's are fork-safe."""
    useful_thread_count = 1 + groups.size**2 * column_count // MIN_OPERATIONS_PER_THREAD
    thread_count = min(config.NUMBA_NUM_THREADS, useful_thread_count)  # ty: ignore[missing-attribute]
    if thread_count == 1:
        kernel(0, 1, groups, *arguments)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        futures = [
            executor.submit(kernel, thread_index, thread_count, groups, *arguments)
            for thread_index in range(thread_count)
        ]
    for future in futures:
        future.result()


def _compute_tree_order(points: np.ndarray) -> np.ndarray:
    """Order rows so that each block is a k-d tree leaf. Indices past the last row are padding."""
    row_count, column_count = points.shape
    order = np.arange(row_count + -row_count % BLOCK_SIZE)
    columns = points.take(order, axis=0, mode="wrap").T.copy()
    if column_count == 1:
        return columns[0].argsort()
    nodes = [(order, 0)]
    while nodes:
        indices, depth = nodes.pop()
        if split := len(indices) // (2 * BLOCK_SIZE) * BLOCK_SIZE:
            indices[:] = indices[columns[depth % column_count][indices].argpartition(split)]
            nodes += [(indices[:split], depth + 1), (indices[split:], depth + 1)]
    return order


def _build_group_blocks(group_codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the ordered group codes with shape (block_count, BLOCK_SIZE)."""
    is_real = order < len(group_codes)
    ordered = np.where(is_real, group_codes.take(order, mode="wrap"), PADDING_GROUP)
    return ordered.reshape(-1, BLOCK_SIZE)


def _build_leaves(
    points: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ordered rows, and the two corners of each block's bounding box.

    The shapes are (block_count, column_count, BLOCK_SIZE) and (column_count, block_count).
    """
    ordered = points.take(order, axis=0, mode="wrap")
    blocks = ordered.reshape(-1, BLOCK_SIZE, points.shape[1]).transpose(0, 2, 1).copy()
    return blocks, blocks.min(axis=2).T.copy(), blocks.max(axis=2).T.copy()


@jit_inline
def _compute_distances(
    blocks: np.ndarray,
    groups: np.ndarray,
    query_block: int,
    i: int,
    block: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with the distances from row `i` of `query_block` to `block`."""
    query_group, value = groups[query_block, i], blocks[query_block, 0, i]
    for j in range(BLOCK_SIZE):
        is_excluded = (groups[block, j] == query_group) | (groups[block, j] == PADDING_GROUP)
        out[j] = max(abs(blocks[block, 0, j] - value), MAX_DISTANCE if is_excluded else 0.0)
    column_count = blocks.shape[1]
    unrolled_start = 1 + (column_count - 1) % 4
    for c in range(1, unrolled_start):
        value = blocks[query_block, c, i]
        for j in range(BLOCK_SIZE):
            out[j] = max(out[j], abs(blocks[block, c, j] - value))
    # Unrolling by four columns saves three quarters of the stores.
    for c in range(unrolled_start, column_count, 4):
        value_0, value_1 = blocks[query_block, c, i], blocks[query_block, c + 1, i]
        value_2, value_3 = blocks[query_block, c + 2, i], blocks[query_block, c + 3, i]
        for j in range(BLOCK_SIZE):
            max_01 = max(abs(blocks[block, c, j] - value_0), abs(blocks[block, c + 1, j] - value_1))
            max_23 = max(
                abs(blocks[block, c + 2, j] - value_2), abs(blocks[block, c + 3, j] - value_3)
            )
            out[j] = max(out[j], max(max_01, max_23))


@jit_inline
def _count_closer(distances: np.ndarray, radius: float) -> int:
    count = 0
    for j in range(BLOCK_SIZE):
        count += distances[j] < radius
    return count


@jit_inline
def _insert_distance(distance: float, nearest: np.ndarray, i: int) -> None:
    """Merge `distance` into `nearest[i]`, the k smallest so far in descending order."""
    if distance < nearest[i, 0]:
        for rank in range(nearest.shape[1] - 1):
            nearest[i, rank] = max(nearest[i, rank + 1], min(distance, nearest[i, rank]))
        nearest[i, -1] = min(distance, nearest[i, -1])


@jit_inline
def _compute_quantized_distances(
    levels: np.ndarray, groups: np.ndarray, i: int, out: np.ndarray
) -> None:
    """Write the distance in levels from row `i` to each row. `levels` is (columns, rows)."""
    query_group = groups[i]
    for j in range(len(out)):
        out[j] = EXCLUDED_LEVEL if groups[j] == query_group else 0
    for c in range(len(levels)):
        level = levels[c, i]
        for j in range(len(out)):
            # Numba promotes integers to 64 bits. The casts keep 16 values in one AVX2 register.
            out[j] = max(out[j], np.int16(abs(np.int16(levels[c, j] - level))))


@jit_inline
def _compute_exact_distance(points: np.ndarray, i: int, j: int) -> float:
    distance = 0.0
    for c in range(points.shape[1]):
        distance = max(distance, abs(points[i, c] - points[j, c]))
    return distance


@jit_inline
def _bracket_radius(radius: float, scale: float) -> tuple[np.int16, np.int16]:
    """Return (lower, upper): a distance < lower is within `radius`, and one >= upper is not.

    Truncation changes a distance by less than one level, and one more allows for rounding.
    """
    level = int(min(radius * scale, MAX_LEVEL))
    return np.int16(level - 1), np.int16(level + 3)


@jit_inline
def _count_below(distances: np.ndarray, start: int, level: np.int16) -> int:
    count, block = np.int16(0), distances[start : start + BLOCK_SIZE]
    for j in range(len(block)):
        count = np.int16(count + (block[j] < level))
    return int(count)


@jit_inline
def _count_closer_rows(
    points: np.ndarray, distances: np.ndarray, i: int, radius: float, scale: float
) -> int:
    lower, upper = _bracket_radius(radius, scale)
    count = 0
    for start in range(0, len(distances), BLOCK_SIZE):
        certain_count = _count_below(distances, start, lower)
        count += certain_count
        if _count_below(distances, start, upper) > certain_count:
            for j in range(start, min(start + BLOCK_SIZE, len(distances))):
                if (distances[j] >= lower) & (distances[j] < upper):
                    count += _compute_exact_distance(points, i, j) < radius
    return count


@jit_kernel
def _scan_all_pairs(
    thread_index: int,
    thread_count: int,
    groups: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    levels: np.ndarray,
    scale: float,
    k: int,
    counts: np.ndarray,
) -> None:
    """Write n_x and n_y to `counts[0]` and `counts[1]`, from the distances to all rows."""
    row_count, x_dim = x.shape
    x_distances, y_distances = np.empty(row_count, np.int16), np.empty(row_count, np.int16)
    joint_distances, nearest = np.empty(row_count, np.int16), np.empty((1, k))
    for i in range(thread_index, row_count, thread_count):
        _compute_quantized_distances(levels[:x_dim], groups, i, x_distances)
        _compute_quantized_distances(levels[x_dim:], groups, i, y_distances)
        for j in range(row_count):
            joint_distances[j] = max(x_distances[j], y_distances[j])
        nearest[:] = MAX_DISTANCE
        upper = _bracket_radius(MAX_DISTANCE, scale)[1]
        for start in range(0, row_count, BLOCK_SIZE):
            if _count_below(joint_distances, start, upper):
                for j in range(start, min(start + BLOCK_SIZE, row_count)):
                    if joint_distances[j] < upper:
                        x_distance = _compute_exact_distance(x, i, j)
                        distance = max(x_distance, _compute_exact_distance(y, i, j))
                        _insert_distance(distance, nearest, 0)
                        upper = _bracket_radius(nearest[0, 0], scale)[1]
        counts[0, i] = _count_closer_rows(x, x_distances, i, nearest[0, 0], scale)
        counts[1, i] = _count_closer_rows(y, y_distances, i, nearest[0, 0], scale)


@jit_inline
def _compute_box_distances(
    lower: np.ndarray, upper: np.ndarray, query_block: int, out: np.ndarray
) -> None:
    """Write the minimum distance between the bounding boxes of `query_block` and each block."""
    out[:] = 0.0
    for c in range(len(lower)):
        query_lower, query_upper = lower[c, query_block], upper[c, query_block]
        for block in range(len(out)):
            gap = max(lower[c, block] - query_upper, query_lower - upper[c, block])
            out[block] = max(out[block], gap)


@jit_inline
def _compute_row_distances(
    blocks: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    query_block: int,
    block: int,
    out: np.ndarray,
) -> None:
    """Write the minimum distance between each row of `query_block` and the box of `block`."""
    out[:] = 0.0
    for c in range(len(lower)):
        box_lower, box_upper = lower[c, block], upper[c, block]
        for i in range(BLOCK_SIZE):
            value = blocks[query_block, c, i]
            out[i] = max(out[i], max(box_lower - value, value - box_upper))


@jit_kernel
def _find_radii_in_tree(
    thread_index: int,
    thread_count: int,
    groups: np.ndarray,
    blocks: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    k: int,
    radii: np.ndarray,
) -> None:
    """Write each row's distance to its k-th nearest neighbor to `radii`."""
    block_count = len(groups)
    box_distances, row_distances = np.empty(block_count), np.empty(BLOCK_SIZE)
    distances, nearest = np.empty(BLOCK_SIZE), np.empty((BLOCK_SIZE, k))
    for query_block in range(thread_index, block_count, thread_count):
        _compute_box_distances(lower, upper, query_block, box_distances)
        nearest[:] = MAX_DISTANCE
        max_radius = MAX_DISTANCE
        for step in range(2 * block_count):
            # XOR visits the nearest subtrees first, so that the radii shrink early.
            block = query_block ^ step
            if block >= block_count or box_distances[block] >= max_radius:
                continue
            _compute_row_distances(blocks, lower, upper, query_block, block, row_distances)
            max_radius = 0.0
            for i in range(BLOCK_SIZE):
                if row_distances[i] < nearest[i, 0]:
                    _compute_distances(blocks, groups, query_block, i, block, distances)
                    if _count_closer(distances, nearest[i, 0]):
                        for j in range(BLOCK_SIZE):
                            _insert_distance(distances[j], nearest, i)
                max_radius = max(max_radius, nearest[i, 0])
        for i in range(BLOCK_SIZE):
            radii[query_block * BLOCK_SIZE + i] = nearest[i, 0]


@jit_kernel
def _count_in_tree(
    thread_index: int,
    thread_count: int,
    groups: np.ndarray,
    blocks: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    radii: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add to `counts` the number of rows strictly within each row's radius."""
    block_count = len(groups)
    box_distances, row_distances = np.empty(block_count), np.empty(BLOCK_SIZE)
    distances = np.empty(BLOCK_SIZE)
    for query_block in range(thread_index, block_count, thread_count):
        _compute_box_distances(lower, upper, query_block, box_distances)
        start, max_radius = query_block * BLOCK_SIZE, 0.0
        for i in range(BLOCK_SIZE):
            max_radius = max(max_radius, radii[start + i])
        for block in range(block_count):
            if box_distances[block] >= max_radius:
                continue
            _compute_row_distances(blocks, lower, upper, query_block, block, row_distances)
            for i in range(BLOCK_SIZE):
                if row_distances[i] < radii[start + i]:
                    _compute_distances(blocks, groups, query_block, i, block, distances)
                    counts[start + i] += _count_closer(distances, radii[start + i])
