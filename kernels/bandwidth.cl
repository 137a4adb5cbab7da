// Reads `count` items once, as fast as the device can. A work-group takes a contiguous share.

kernel void run(global uint4 *items, uint count) {
    const uint start = (ulong)count * get_group_id(0) / get_num_groups(0);
    const uint end = (ulong)count * (get_group_id(0) + 1) / get_num_groups(0);
    uint4 seen = 0;
#pragma unroll 4
    for (uint i = start + get_local_id(0); i < end; i += get_local_size(0)) seen |= items[i];
    if (seen.x | seen.y | seen.z | seen.w) items[start] = 0;  // never, as they are zero; it keeps the loads alive
}
