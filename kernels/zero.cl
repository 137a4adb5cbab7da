// Zeroes the starts of up to eight buffers, one tile to a work-group. Drivers have stalled on large fills of their own.

#define TILE_BYTES 32768UL  // as in device/queue.py

kernel void run(ulong8 lengths, global uint4 *a, global uint4 *b, global uint4 *c, global uint4 *d,
                global uint4 *e, global uint4 *f, global uint4 *g, global uint4 *h) {
    ulong start = get_group_id(0) * TILE_BYTES;
    uint n = 0;
    for (; start >= lengths.s0; n++) {
        start -= (lengths.s0 + TILE_BYTES - 1) / TILE_BYTES * TILE_BYTES;
        lengths = lengths.s12345670;
    }
    global uint4 *target = n == 0 ? a : n == 1 ? b : n == 2 ? c : n == 3 ? d : n == 4 ? e : n == 5 ? f : n == 6 ? g : h;
    const ulong end = min(start + TILE_BYTES, lengths.s0);
    const ulong step = get_local_size(0);
    for (ulong i = start / sizeof(uint4) + get_local_id(0); i < end / sizeof(uint4); i += step) target[i] = (uint4)(0);
    for (ulong i = end - end % sizeof(uint4) + get_local_id(0); i < end; i += step) ((global uchar *)target)[i] = 0;
}
