// Zeroes the start of a buffer, one tile to a work-group. Drivers have stalled on large fills of their own.

kernel void run(global uint4 *target, ulong nbytes, ulong tile_bytes) {
    const ulong start = get_group_id(0) * tile_bytes;
    const ulong end = min(start + tile_bytes, nbytes);
    const ulong step = get_local_size(0);
    for (ulong i = start / sizeof(uint4) + get_local_id(0); i < end / sizeof(uint4); i += step) target[i] = (uint4)(0);
    for (ulong i = end - end % sizeof(uint4) + get_local_id(0); i < end; i += step) ((global uchar *)target)[i] = 0;
}
