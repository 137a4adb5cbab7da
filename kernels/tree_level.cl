// Builds one level of a tree from the level below it.
// requires: trees

kernel void run(global const long *restrict parameters, uint block, volatile global ulong *status, global ulong *tree) {
    global const long *words = parameters + block;
    if (kern_halted(status, block)) return;
    uint nodes = words[0] ? clamp((long)status[words[0]] - words[1], 0L, words[2]) : words[2];
    const uint height = words[3], width = words[4];
    const bool contiguous = words[5];
    global const long *merges = words + 6;

    global ulong *below = tree;
    for (uint level = 1; level < height; level++, nodes = tree_level_above(nodes)) below += (ulong)nodes * width;
    // No range reaches a level above fewer nodes than one parent takes.
    if (nodes < TREE_FAN_OUT) return;
    global ulong *above = below + (ulong)nodes * width;

    const uint total = tree_level_above(nodes);
    const uint first = contiguous ? kern_range_start(total, get_global_id(0), get_global_size(0)) : get_global_id(0);
    const uint end = contiguous ? kern_range_start(total, get_global_id(0) + 1, get_global_size(0)) : total;
    for (uint parent = first; parent < end; parent += contiguous ? 1 : get_global_size(0)) {
        const uint last = min((parent + 1) * TREE_FAN_OUT, nodes);
        for (uint word = 0; word < width; word++) {
            ulong sum = 0;
            for (uint child = parent * TREE_FAN_OUT; child < last; child++) {
                sum = merged(merges[word], sum, below[(ulong)child * width + word]);
            }
            above[(ulong)parent * width + word] = sum;
        }
    }
}
