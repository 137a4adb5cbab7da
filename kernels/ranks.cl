// The order of computed text under a collation that only the database knows.
// requires: strings
//
// `ranked` is a count, then two words for each text in the order of their bytes: its offset from `ranked` above its
// length, and its rank. A text that is not there is added to `missing`, and the host has the database rank it and runs
// the statement again. `missing` starts as zeros, and each text in it ends in one, which no collated text holds.

typedef struct {
    global const long *ranked;
    global uchar *missing;
    ulong room;
    volatile global ulong *used;
} ranking;

INLINE int text_rank(ranking order, text value) {
    uint low = 0, high = order.ranked[0];
    while (low < high) {
        const uint middle = (low + high) / 2;
        const ulong entry = order.ranked[1 + 2 * middle];
        const int sign = text_compare((text){(global const uchar *)order.ranked + (entry >> 32), (uint)entry, 0}, value);
        if (sign == 0) return order.ranked[2 + 2 * middle];
        if (sign < 0) low = middle + 1; else high = middle;
    }
    if (PEEK(order.used) < order.room) {
        const ulong start = atom_add(order.used, value.length + 1UL);
        for (uint i = 0; i < value.length && start + value.length < order.room; i++) {
            order.missing[start + i] = value.bytes[i];
        }
    }
    return 0;
}
