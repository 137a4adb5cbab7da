// One pass of a stable merge sort over rows of words, whose first `key_words` are the sort key.
// requires: strings
//
// No two work-items need to cooperate. On a GPU each finds one entry's place among the neighbouring runs by binary
// search. On a CPU each merges two runs in turn, for its own range of the output.
// Runs are cut to their first `keep` entries, which makes a top-k cheap. An entry is a row's first key word, and its
// position under the top half of the second, so that few comparisons have to read the rows.
// Passes alternate between the halves of `entries`, and each says in a status word which half it wrote.

typedef struct {
    global const ulong *rows;
    global const uchar *heap;
    uint row_words, key_words;
    ulong text_words, descending_words;  // a bit for each key word that is a reference to text
} sort_order;

INLINE global const ulong *row_of(const sort_order *order, uint position) {
    return order->rows + (ulong)position * order->row_words;
}

INLINE ulong2 entry_of(const sort_order *order, uint position) {
    global const ulong *row = row_of(order, position);
    const bool has_second = order->key_words > 1 && !(order->text_words & 3);
    return (ulong2)(row[0], (has_second ? row[1] >> 32 << 32 : 0) | position);
}

INLINE int entry_compare(const sort_order *order, ulong2 a, ulong2 b) {
    if (a.x != b.x && !(order->text_words & 1)) return a.x < b.x ? -1 : 1;
    if ((a.y ^ b.y) >> 32) return a.y < b.y ? -1 : 1;
    for (uint word = !(order->text_words & 1); word < order->key_words; word++) {
        const ulong x = row_of(order, a.y)[word], y = row_of(order, b.y)[word];
        if (x == y) continue;
        if (!(order->text_words >> word & 1)) return x < y ? -1 : 1;
        const int sign = text_compare(text_at(order->heap, x), text_at(order->heap, y));
        if (sign) return order->descending_words >> word & 1 ? -sign : sign;
    }
    return 0;
}

// Writes places `first` to `end` of the merger of two runs. Among equals, those of `a` come first.
INLINE void merge_range(const sort_order *order, global const ulong2 *a, uint a_length, global const ulong2 *b,
                        uint b_length, global ulong2 *target, uint first, uint end) {
    uint from_a = sub_sat(first, b_length), most = min(first, a_length);
    while (from_a < most) {
        const uint middle = (from_a + most) / 2;
        if (entry_compare(order, a[middle], b[first - middle - 1]) <= 0) from_a = middle + 1; else most = middle;
    }
    for (uint place = first, from_b = first - from_a; place < end; place++) {
        const bool takes_a = from_b == b_length || (from_a < a_length && entry_compare(order, a[from_a], b[from_b]) <= 0);
        target[place] = *(takes_a ? a + from_a : b + from_b);
        from_a += takes_a;
        from_b += !takes_a;
    }
}

kernel void run(global const long *restrict parameters, uint block, volatile global ulong *status,
                global const ulong *restrict rows, global ulong2 *entries, global const uchar *restrict heap) {
    global const long *words = parameters + block;
    const sort_order order = {rows, heap, words[0], words[1], words[2], words[3]};
    const ulong count = words[4] ? clamp((long)status[words[4]] - words[5], 0L, words[6]) : words[6];
    const ulong half_size = words[7], half_word = words[8], keep = words[9], run = words[10], fan_in = words[11];
    const ulong target_half = words[12];
    const bool contiguous = words[13];
    if (kern_halted(status, block) || (run > 1 && run >= count)) return;

    global const ulong2 *source = entries + (1 - target_half) * half_size;
    global ulong2 *target = entries + target_half * half_size;
    if (get_global_id(0) == 0) status[half_word] = target_half;

    const uint runs = (count + run - 1) / run, stride = min(run, keep);
    if (contiguous && run > 1) {
        const ulong merged = min(2 * run, keep), places = (runs + 1) / 2 * merged;
        const ulong first = places * get_global_id(0) / get_global_size(0);
        const ulong end = places * (get_global_id(0) + 1) / get_global_size(0);
        for (ulong pair = first / merged; pair * merged < end; pair++) {
            const ulong left = count - 2 * pair * run, start = pair * merged;
            const uint a_length = min((ulong)stride, left), b_length = min((ulong)stride, sub_sat(left, run));
            const uint from = sub_sat(first, start), to = min(min(end - start, merged), (ulong)a_length + b_length);
            global const ulong2 *a = source + 2 * pair * stride;
            if (from < to) merge_range(&order, a, a_length, a + stride, b_length, target + start, from, to);
        }
        return;
    }

    const uint total = min(count, (ulong)runs * stride);
    const uint first = contiguous ? kern_range_start(total, get_global_id(0)) : get_global_id(0);
    const uint end = contiguous ? kern_range_start(total, get_global_id(0) + 1) : total;
    for (uint i = first; i < end; i += contiguous ? 1 : get_global_size(0)) {
        const uint own_run = i / stride, group = own_run / (uint)fan_in;
        ulong place = i % stride;
        if (own_run * run + place >= count) continue;
        const ulong2 own = run == 1 ? entry_of(&order, i) : source[i];
        const uint last_run = min((ulong)runs, (group + 1) * fan_in);
        for (uint other = group * fan_in; other < last_run && place < keep; other++) {
            if (other == own_run) continue;
            uint low = 0, high = min((ulong)stride, count - other * run);
            while (low < high) {
                const uint middle = (low + high) / 2;
                const ulong2 entry = run == 1 ? entry_of(&order, other) : source[(ulong)other * stride + middle];
                // Among equals, an earlier run's come first.
                if (entry_compare(&order, entry, own) < (other < own_run)) low = middle + 1; else high = middle;
            }
            place += low;
        }
        if (place < keep) target[group * min(run * fan_in, keep) + place] = own;
    }
}
