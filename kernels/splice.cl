// Builds one part of a column from runs of an older buffer's items and of added ones, one tile to a work-group.

typedef struct {
    long start;     // in the target
    long source;    // where its first item comes from
    long addend;    // for each item, wrapping around
    long is_added;
} Run;

typedef struct {
    long items;  // the target has zeros from here on
    long slots;  // items in the target, or bytes if it is a bitmap
    long old_width, added_width, width;  // in bytes; 0 for bits
    long run_count;  // one more run follows, which starts at `items`, and then the added items
} Splice;

// A bitmap that is missing has all its bits set.
static ulong item_at(global const uchar *items, long width, long index) {
    switch (width) {
        case 0: return items ? items[index >> 3] >> (index & 7) & 1 : 1;
        case 1: return items[index];
        case 2: return ((global const ushort *)items)[index];
        case 4: return ((global const uint *)items)[index];
        default: return ((global const ulong *)items)[index];
    }
}

static long run_holding(global const Run *runs, long count, long index) {
    long low = 0, high = count;
    while (high - low > 1) {
        const long middle = (low + high) / 2;
        if (runs[middle].start <= index) low = middle;
        else high = middle;
    }
    return low;
}

#define COPY_TILE(type)                                                      \
    for (long i = first + get_local_id(0); i < end; i += get_local_size(0)) \
    ((global type *)target)[i] = ((global const type *)old)[i + shift]

// `translation`, if given, replaces each old item. Items whose bit in `valid` is clear become 0.
kernel void run(global const long *parameters, uint tile, global const uchar *old,
                global const uint *translation, global const uchar *valid, global uchar *target) {
    const Splice splice = *(global const Splice *)parameters;
    global const Run *runs = (global const Run *)(parameters + sizeof(Splice) / sizeof(long));
    global const uchar *added = (global const uchar *)(runs + splice.run_count + 1);
    const long items_per_slot = splice.width ? 1 : 8;
    const long first = (long)get_group_id(0) * tile, end = min(first + tile, splice.slots);
    long at = run_holding(runs, splice.run_count, first * items_per_slot);

    // Most tiles lie within one run of old items that stay as they are.
    const bool is_plain = !runs[at].is_added && !runs[at].addend && !translation && splice.old_width == splice.width;
    const long moved = runs[at].source - runs[at].start, shift = moved / items_per_slot;
    if (old && end * items_per_slot <= runs[at + 1].start && is_plain && moved % items_per_slot == 0) {
        switch (splice.width) {
            case 0:
            case 1: COPY_TILE(uchar); return;
            case 2: COPY_TILE(ushort); return;
            case 4: COPY_TILE(uint); return;
            default: COPY_TILE(ulong); return;
        }
    }

    for (long slot = first + get_local_id(0); slot < end; slot += get_local_size(0)) {
        ulong value = 0;
        if (!splice.width && old && slot * 8 < splice.items) {
            while (runs[at + 1].start <= slot * 8) at++;
            if (!runs[at].is_added && runs[at].source == runs[at].start && slot * 8 + 8 <= runs[at + 1].start) {
                target[slot] = old[slot];
                continue;
            }
        }
        for (long bit = 0, index = slot * items_per_slot; bit < items_per_slot && index < splice.items; bit++, index++) {
            if (!item_at(valid, 0, index)) continue;
            while (runs[at + 1].start <= index) at++;
            const Run from = runs[at];
            const long source = from.source + index - from.start;
            ulong item = from.is_added ? item_at(added, splice.added_width, source)
                                       : item_at(old, splice.old_width, source);
            if (translation && !from.is_added) item = translation[item];
            value |= (item + (ulong)from.addend) << bit;
        }
        switch (splice.width) {
            case 2: ((global ushort *)target)[slot] = value; break;
            case 4: ((global uint *)target)[slot] = value; break;
            case 8: ((global ulong *)target)[slot] = value; break;
            default: target[slot] = value;
        }
    }
}
