// Finds the bounds of a column's stored values in each zone, one zone to a work-group. See store/zone_maps.py.
// requires: pipeline bit_packing

#define BOUND(load)                                                           \
    for (uint i = first + get_local_id(0); i < end; i += get_local_size(0)) { \
        const ulong value = load;                                             \
        const bool counts = !valid || bit_is_set(valid, i);                   \
        inverted_least = max(inverted_least, counts ? ~value : 0);            \
        greatest = max(greatest, counts ? value : 0);                         \
    }                                                                         \
    break

// The parameters are the rows, the plain width, and the packing or zeros.
kernel void run(global const long *parameters, uint zone_rows, global const uchar *values, global const uchar *bases,
                global const uint *valid, volatile global ulong *bounds) {
    const uint rows = parameters[0], zone = get_group_id(0);
    const uint first = zone * zone_rows, end = min(first + zone_rows, rows);
    ulong inverted_least = 0, greatest = 0;
    switch (parameters[2] ? 0 : parameters[1]) {
        case 0: BOUND(unpacked(parameters + 2, values, bases, i));
        case 1: BOUND(values[i]);
        case 2: BOUND(((global const ushort *)values)[i]);
        case 4: BOUND(((global const uint *)values)[i]);
        default: BOUND(((global const ulong *)values)[i]);
    }
    for (uint entry = sub_sat(zone, 1U); entry <= zone; entry++) {
        global_merge(MERGE_MAX, bounds + 2 * entry, inverted_least);
        global_merge(MERGE_MAX, bounds + 2 * entry + 1, greatest);
    }
}
