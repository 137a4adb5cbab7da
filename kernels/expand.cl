// Gives a shared or a compressed column its plain form back, one tile to a work-group. See store/unpacking.py.
// requires: bit_packing symbols

typedef struct {
    long rows, first_row;
    long old_width, width;  // of the offsets
    long packing[3];
} Expansion;

static ulong offset_at(global const void *offsets, long width, ulong index) {
    return width == 4 ? ((global const uint *)offsets)[index] : ((global const ulong *)offsets)[index];
}

// Without `target` it writes each row's length to `places`. With it, those are the new offsets.
kernel void run(global const long *parameters, uint tile, global const uint *values, global const uint *bases,
                global const uchar *offsets, global const uchar *bytes, global const ulong *symbols,
                global uint *places, global uchar *target) {
    global const Expansion *task = (global const Expansion *)parameters;
    const long first = (long)get_group_id(0) * tile, end = min(first + tile, task->rows);
    for (long i = first + get_local_id(0); i < end; i += get_local_size(0)) {
        const ulong row = task->first_row + i, entry = values ? unpacked(task->packing, values, bases, row) : row;
        const ulong start = offset_at(offsets, task->old_width, entry);
        const text stored = {bytes + start, offset_at(offsets, task->old_width, entry + 1) - start, 0};
        if (!target) {
            places[i] = symbols ? expanded_length(symbols, stored) : stored.length;
            continue;
        }
        global uchar *out = target + offset_at(places, task->width, row);
        if (symbols) expand(symbols, stored, out);
        for (uint at = 0; !symbols && at < stored.length; at++) out[at] = stored.bytes[at];
    }
}
