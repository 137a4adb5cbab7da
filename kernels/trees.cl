// Trees of accumulator words over sorted rows, which answer a reduction over any range of rows in logarithmic time.
// requires: pipeline
//
// The rows themselves are the lowest level. Each level above has one node for every TREE_FAN_OUT below it, and follows
// it in the same buffer. A node is `width` words.

#define TREE_FAN_OUT 8

INLINE uint tree_level_above(uint nodes) { return (nodes + TREE_FAN_OUT - 1) / TREE_FAN_OUT; }

// Merges one word of the rows from `start` up to `end`.
INLINE ulong tree_reduce(global const ulong *level, uint width, uint rows, uint merge, uint start, uint end) {
    ulong total = 0;
    while (start < end) {
        for (; start < end && start % TREE_FAN_OUT; start++) total = merged(merge, total, level[(ulong)start * width]);
        for (; start < end && end % TREE_FAN_OUT; end--) total = merged(merge, total, level[(ulong)(end - 1) * width]);
        level += (ulong)rows * width;
        rows = tree_level_above(rows);
        start /= TREE_FAN_OUT;
        end /= TREE_FAN_OUT;
    }
    return total;
}

// In a tree of maxima one word wide: the last row before `end` that is at least `least`, plus one; or 0.
INLINE uint tree_last_at_least(global const ulong *tree, uint rows, uint end, ulong least) {
    ulong level = 0;
    uint height = 0, nodes = rows;
    // Up and to the left, to a node that holds one.
    while (end && tree[level + end - 1] < least) {
        end--;
        while (end && end % TREE_FAN_OUT == 0) {
            level += nodes;
            nodes = tree_level_above(nodes);
            end /= TREE_FAN_OUT;
            height++;
        }
    }
    // Down to its last row that is.
    while (end && height--) {
        nodes = rows;
        for (uint i = 0; i < height; i++) nodes = tree_level_above(nodes);
        level -= nodes;
        for (end *= TREE_FAN_OUT; tree[level + end - 1] < least;) end--;
    }
    return end;
}
