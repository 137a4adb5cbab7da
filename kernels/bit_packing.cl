// Reads values of up to 31 bits that lie end to end, lowest bit first. See `Packing` in plan/statistics.py.
// requires: types
//
// Where `bits` is a constant, all the conditions fold away.

// The 32 bits from `shift` on, which is below 32.
INLINE uint funnel(uint low, uint high, uint shift) { return ((ulong)high << 32 | low) >> shift; }

INLINE uint packed_at(global const uint *words, uint bits, ulong position) {
    const ulong first = position * bits;
    words += first >> 5;
    return funnel(words[0], 32 % bits ? words[1] : 0, first & 31) & ((1U << bits) - 1);
}

// The values from position 4 * `tile` on.
INLINE uint4 packed_tile(global const uint *words, uint bits, uint tile) {
    const ulong first = (ulong)tile * (4 * bits);
    const uint shift = first & 31, reach = 4 * bits + 32 - min(4 * bits & -(4 * bits), 32U);
    words += first >> 5;
    const uint w0 = words[0], w1 = reach > 32 ? words[1] : 0, w2 = reach > 64 ? words[2] : 0;
    const uint w3 = reach > 96 ? words[3] : 0, w4 = reach > 128 ? words[4] : 0;
    const uint a = funnel(w0, w1, shift), b = funnel(w1, w2, shift), c = funnel(w2, w3, shift), d = funnel(w3, w4, shift);
    const uint third = 2 * bits < 32 ? funnel(a, b, 2 * bits & 31) : funnel(b, c, 2 * bits & 31);
    const uint fourth = 3 * bits < 32   ? funnel(a, b, 3 * bits & 31)
                        : 3 * bits < 64 ? funnel(b, c, 3 * bits & 31)
                                        : funnel(c, d, 3 * bits & 31);
    return (uint4)(a, funnel(a, b, bits), third, fourth) & ((1U << bits) - 1);
}

INLINE ulong4 wide_tile(uint4 tile) { return (ulong4)(tile.x, tile.y, tile.z, tile.w); }

// For kernels that serve any packing. `packing` has its bits, its step and the width of its bases.
INLINE ulong unpacked(global const long *packing, global const void *values, global const void *bases, ulong position) {
    const ulong base = packing[2] == 8   ? ((global const ulong *)bases)[position / 64]
                       : packing[2] == 4 ? ((global const uint *)bases)[position / 32]
                                         : 0;
    return (base + packed_at(values, packing[0], position)) * packing[1];
}
