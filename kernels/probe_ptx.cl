// Uses what the library does in NVIDIA's own assembly language. strom_sqla/device/probe.py knows the right answer.
// requires: pipeline

kernel void run(volatile global ulong *total, uint divisor) {
    global_merge(MERGE_FLOAT_ADD, total, as_ulong((double)get_global_id(0) / divisor));
}
