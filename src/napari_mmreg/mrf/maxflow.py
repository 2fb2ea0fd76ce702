"""Maximum flow by augmenting paths in a search forest that is repaired, not rebuilt (Boykov and Kolmogorov 2004).

Only the sources grow trees: once Fast-PD's duals are warm there are few of them, and most of the graph is never seen.
"""

import numpy as np

from napari_mmreg.parallel import inline, kernel

_FREE, _ROOT, _ORPHAN = -1, -2, -3


@inline
def _depth(node: int, parent: np.ndarray, depth: np.ndarray, stamp: np.ndarray, now: int) -> int:
    """Arcs from `node` up to a source, or -1 if the way is cut. Notes the depths along it, valid at time `now`."""
    steps, at = 0, node
    while stamp[at] != now and parent[at] >= 0:
        steps, at = steps + 1, parent[at]
    if stamp[at] != now:
        if parent[at] != _ROOT:
            return -1
        stamp[at], depth[at] = now, 0
    total = steps + depth[at]
    at = node
    for step in range(steps):
        stamp[at], depth[at] = now, total - step
        at = parent[at]
    return total


@kernel
def max_flow(
    starts: np.ndarray, arcs: np.ndarray, heads: np.ndarray, capacity: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """Move as much as possible from nodes of positive `excess` to nodes of negative, within each arc's `capacity`.

    Both arrays are left holding what remains. Returns which nodes the remaining excess still reaches: the smallest
    source side of a minimum cut. The graph is as `arcs_by_node` gives it.
    """
    nodes = len(excess)
    parent, via = np.full(nodes, _FREE, np.int32), np.empty(nodes, np.int32)
    depth, stamp = np.zeros(nodes, np.int32), np.zeros(nodes, np.int32)
    queue, queued, orphans = np.empty(nodes + 1, np.int32), np.zeros(nodes, np.bool_), np.empty(nodes, np.int32)
    front = back = now = 0
    for node in range(nodes):
        if excess[node] > 0:
            parent[node], queue[back], queued[node] = _ROOT, node, True
            back += 1
    while front != back:
        node = queue[front]
        front = front + 1 if front < nodes else 0
        queued[node] = False
        slot = starts[node]
        while slot < starts[node + 1] and parent[node] != _FREE:
            arc, head = arcs[slot], heads[slot]
            if capacity[arc] <= 0 or parent[head] != _FREE:
                slot += 1
                continue
            if excess[head] >= 0:
                parent[head], via[head], depth[head], stamp[head] = node, arc, depth[node] + 1, stamp[node]
                if not queued[head]:
                    queue[back], queued[head] = head, True
                    back = back + 1 if back < nodes else 0
                continue

            flow, at = min(capacity[arc], -excess[head]), node
            while parent[at] != _ROOT:
                flow, at = min(flow, capacity[via[at]]), parent[at]
            flow = min(flow, excess[at])
            excess[head] += flow
            capacity[arc] -= flow
            capacity[arc ^ 1] += flow
            waiting, at = 0, node
            while at >= 0:
                above = parent[at]
                if above == _ROOT:
                    excess[at] -= flow
                    left = excess[at]
                else:
                    capacity[via[at]] -= flow
                    capacity[via[at] ^ 1] += flow
                    left = capacity[via[at]]
                if left <= 0:
                    parent[at], orphans[waiting] = _ORPHAN, at
                    waiting += 1
                at = above

            now += 1
            while waiting:
                waiting -= 1
                orphan, best, nearest = orphans[waiting], -1, nodes
                for other in range(starts[orphan], starts[orphan + 1]):
                    if parent[heads[other]] != _FREE and capacity[arcs[other] ^ 1] > 0:
                        distance = _depth(heads[other], parent, depth, stamp, now)
                        if 0 <= distance < nearest:
                            best, nearest = other, distance
                if best >= 0:
                    parent[orphan], via[orphan] = heads[best], arcs[best] ^ 1
                    depth[orphan], stamp[orphan] = nearest + 1, now
                    continue
                parent[orphan] = _FREE
                for other in range(starts[orphan], starts[orphan + 1]):
                    neighbour = heads[other]
                    if parent[neighbour] != _FREE and capacity[arcs[other] ^ 1] > 0 and not queued[neighbour]:
                        queue[back], queued[neighbour] = neighbour, True
                        back = back + 1 if back < nodes else 0
                    if parent[neighbour] == orphan:
                        parent[neighbour], orphans[waiting] = _ORPHAN, neighbour
                        waiting += 1
    for node in range(nodes):
        queued[node] = parent[node] != _FREE
    return queued
