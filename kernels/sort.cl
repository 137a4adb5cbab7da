// One pass of a stable merge sort over rows of words, whose first `key_words` are the sort key.
// requires: strings
//
// Each work-item finds its entry's place among the neighbouring runs by binary search, so no two need to cooperate.
// Runs are cut to their first `keep` entries, which makes a top-k cheap. An entry is a row's first key word and its
// position. Passes alternate between the halves of `entries`, and each says in a status word which half it wrote.

typedef struct {
    global const ulong *rows;
    global const uchar *heap;
    uint row_words, key_words;
    ulong text_words, descending_words;  // a bit for each key word that is a reference to text
} sort_order;

INLINE int entry_compare(const sort_order *order, ulong2 a, ulong2 b) {
    if (a.x != b.x && !(order->text_words & 1)) return a.x < b.x ? -1 : 1;
    for (uint word = !(order->text_words & 1); word < order->key_words; word++) {
        const ulong x = order->rows[a.y * order->row_words + word], y = order->rows[b.y * order->row_words + word];
        if (x == y) continue;
        if (!(order->text_words >> word & 1)) return x < y ? -1 : 1;
        const int sign = text_compare(text_at(order->heap, x), text_at(order->heap, y));
        if (sign) return order->descending_words >> word & 1 ? -sign : sign;
    }
    return 0;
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
    const uint total = min(count, (ulong)runs * stride);
    const uint first = contiguous ? kern_range_start(total, get_global_id(0)) : get_global_id(0);
    const uint end = contiguous ? kern_range_start(total, get_global_id(0) + 1) : total;
    for (uint i = first; i < end; i += contiguous ? 1 : get_global_size(0)) {
        const uint own_run = i / stride, group = own_run / (uint)fan_in;
        ulong place = i % stride;
        if (own_run * run + place >= count) continue;
        const ulong2 own = run == 1 ? (ulong2)(rows[(ulong)i * order.row_words], i) : source[i];
        const uint last_run = min((ulong)runs, (group + 1) * fan_in);
        for (uint other = group * fan_in; other < last_run && place < keep; other++) {
            if (other == own_run) continue;
            uint low = 0, high = min((ulong)stride, count - other * run);
            while (low < high) {
                const uint middle = (low + high) / 2;
                const ulong2 entry = run == 1 ? (ulong2)(rows[(ulong)other * order.row_words], other)
                                              : source[(ulong)other * stride + middle];
                // Among equals, an earlier run's come first.
                if (entry_compare(&order, entry, own) < (other < own_run)) low = middle + 1; else high = middle;
            }
            place += low;
        }
        if (place < keep) target[group * min(run * fan_in, keep) + place] = own;
    }
}
