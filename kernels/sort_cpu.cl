// A pass of the CPU's merge sort. The first sorts blocks that fit a core's cache. The others merge pairs of runs, and each
// work-item writes its own range of the output.
// requires: sort_order

typedef global const ulong2 *cursor;

// Works from both ends at once, since each step has to wait for the one before it.
static void merge(sort_order order, cursor a, cursor a_end, cursor b, cursor b_end, global ulong2 *target) {
    global ulong2 *back = target + (a_end - a) + (b_end - b);
    for (long steps; (steps = min((long)(a_end - a), (long)(b_end - b)));) {
        for (; steps; steps--) {
            const bool a_leads = PRECEDES(&order, *a, *b), b_trails = PRECEDES(&order, a_end[-1], b_end[-1]);
            *target++ = *(a_leads ? a : b);
            *--back = (b_trails ? b_end : a_end)[-1];
            a += a_leads, b += !a_leads;
            a_end -= !b_trails, b_end -= b_trails;
        }
    }
    while (a < a_end) *target++ = *a++;
    while (b < b_end) *target++ = *b++;
}

// How many of the first `places` entries of two runs' merger come from `a`.
static uint taken_from(const sort_order *order, cursor a, uint a_length, cursor b, uint b_length, uint places) {
    uint low = sub_sat(places, b_length), high = min(places, a_length);
    while (low < high) {
        const uint middle = (low + high) / 2;
        if (PRECEDES(order, a[middle], b[places - middle - 1])) low = middle + 1; else high = middle;
    }
    return low;
}

static void sort_block(const sort_order *order, uint first, uint length, global ulong2 *target, global ulong2 *spare) {
    const bool ends_where_it_starts = length <= 2 || clz(length - 1) % 2;
    global ulong2 *from = ends_where_it_starts ? target : spare, *to = ends_where_it_starts ? spare : target;
    for (uint i = 0; i + 1 < length; i += 2) {
        const ulong2 a = entry_of(order, first + i), b = entry_of(order, first + i + 1);
        const bool in_order = PRECEDES(order, a, b);
        from[i + !in_order] = a;
        from[i + in_order] = b;
    }
    if (length % 2) from[length - 1] = entry_of(order, first + length - 1);
    for (uint run = 2; run < length; run *= 2) {
        for (uint start = 0; start < length; start += 2 * run) {
            cursor middle = from + min(start + run, length);
            merge(*order, from + start, middle, middle, from + min(start + 2 * run, length), to + start);
        }
        global ulong2 *written = to;
        to = from;
        from = written;
    }
}

// For a small `keep`, which most rows miss after one comparison.
static void keep_first(const sort_order *order, uint first, uint length, uint keep, global ulong2 *target) {
    for (uint i = 0; i < length; i++) {
        const ulong2 own = entry_of(order, first + i);
        if (i >= keep && !PRECEDES(order, own, target[keep - 1])) continue;
        uint place = min(i, keep - 1);
        for (; place && PRECEDES(order, own, target[place - 1]); place--) target[place] = target[place - 1];
        target[place] = own;
    }
}

SORT_KERNEL {
    const sort_order order = order_of(parameters + block, rows, heap);
    const sort_pass pass = begin_pass(parameters + block, status, block, entries);
    const ulong run = pass.run, size = run * pass.fan_in, stride = min(run, pass.keep), kept = min(size, pass.keep);
    const ulong groups = (pass.count + size - 1) / size;
    if (run == 1) {
        for (ulong group = get_global_id(0); group < groups; group += get_global_size(0)) {
            const ulong first = group * size, length = min(size, pass.count - first);
            if (kept < size) keep_first(&order, first, length, kept, pass.target + group * kept);
            else sort_block(&order, first, length, pass.target + first, pass.source + first);
        }
        return;
    }
    const ulong places = min(groups * kept, pass.count);
    const ulong first = places * get_global_id(0) / get_global_size(0);
    const ulong end = places * (get_global_id(0) + 1) / get_global_size(0);
    for (ulong pair = first / kept; pair * kept < end; pair++) {
        const ulong left = pass.count - pair * size, start = pair * kept;
        const uint a_length = min(stride, left), b_length = min(stride, sub_sat(left, run));
        const uint from = sub_sat(first, start), to = min(min(end - start, kept), (ulong)a_length + b_length);
        if (from >= to) continue;
        cursor a = pass.source + 2 * pair * stride, b = a + stride;
        const uint a_from = taken_from(&order, a, a_length, b, b_length, from);
        const uint a_to = taken_from(&order, a, a_length, b, b_length, to);
        merge(order, a + a_from, a + a_to, b + from - a_from, b + to - a_to, pass.target + start + from);
    }
}
