// Uses what the library does in NVIDIA's own assembly language. strom_sqla/device/probe.py knows the right answers.
// requires: pipeline

kernel void run(volatile global ulong *totals, uint divisor) {
    const uint item = get_global_id(0);
    global_merge(MERGE_FLOAT_ADD, totals, as_ulong((double)item / divisor));
    if (item % 3) {  // If the ranges follow one another, the differences of their ends' squares add up to the last's.
        const ulong start = counter_add(totals + 1, item), end = start + item;
        atom_add(totals + 2, end * end - start * start);
    }
}
