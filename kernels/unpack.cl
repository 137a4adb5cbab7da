// Gives a bit-packed column its plain form back, one tile to a work-group. See store/unpacking.py.
// requires: bit_packing

// The parameters are the rows, the plain width, and the packing.
kernel void run(global const long *parameters, uint tile, global const uint *values, global const uchar *bases,
                global uchar *target) {
    const long first = (long)get_group_id(0) * tile, end = min(first + tile, parameters[0]);
    for (long i = first + get_local_id(0); i < end; i += get_local_size(0)) {
        const ulong value = unpacked(parameters + 2, values, bases, i);
        switch (parameters[1]) {
            case 1: target[i] = value; break;
            case 2: ((global ushort *)target)[i] = value; break;
            case 4: ((global uint *)target)[i] = value; break;
            default: ((global ulong *)target)[i] = value;
        }
    }
}
