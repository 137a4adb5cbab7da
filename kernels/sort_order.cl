// What both schedules' merge sorts share. They order rows of words, whose first `key_words` are the sort key.
// requires: strings
//
// An entry is a row's first key word, and its position under the top half of the second, so that few comparisons have to
// read the rows. Positions break ties. Runs are cut to their first `keep` entries, which makes a top-k cheap. Passes
// alternate between the halves of `entries`, and each says in a status word which half it wrote.

typedef struct {
    global const ulong *rows;
    global const uchar *heap;
    uint row_words, key_words;
    ulong text_words, descending_words;  // a bit for each key word that is a reference to text
    bool entries_decide;  // they hold all of the key
} sort_order;

// One pass merges `fan_in` runs of `run` rows at a time.
typedef struct {
    ulong count, keep, run, fan_in;
    global ulong2 *source, *target;
} sort_pass;

#define SORT_KERNEL                                                                                    \
    kernel void run(global const long *restrict parameters, uint block, volatile global ulong *status, \
                    global const ulong *restrict rows, global ulong2 *entries, global const uchar *restrict heap)

INLINE sort_order order_of(global const long *words, global const ulong *rows, global const uchar *heap) {
    return (sort_order){rows, heap, words[0], words[1], words[2], words[3], words[4]};
}

// Its count is 0 if there is nothing to do.
INLINE sort_pass begin_pass(global const long *words, volatile global ulong *status, uint block, global ulong2 *entries) {
    const ulong count = words[5] ? clamp((long)status[words[5]] - words[6], 0L, words[7]) : words[7];
    const ulong half_size = words[8], half_word = words[9], run = words[11], target_half = words[13];
    const bool is_idle = kern_halted(status, block) || (run > 1 && run >= count);
    if (!is_idle && get_global_id(0) == 0) status[half_word] = target_half;
    global ulong2 *source = entries + (1 - target_half) * half_size, *target = entries + target_half * half_size;
    return (sort_pass){is_idle ? 0 : count, words[10], run, words[12], source, target};
}

INLINE global const ulong *row_of(const sort_order *order, uint position) {
    return order->rows + (ulong)position * order->row_words;
}

INLINE ulong2 entry_of(const sort_order *order, uint position) {
    global const ulong *row = row_of(order, position);
    const bool has_second = order->key_words > 1 && !(order->text_words & 3);
    return (ulong2)(row[0], (has_second ? row[1] >> 32 << 32 : 0) | position);
}

static bool row_precedes(const sort_order *order, uint a, uint b) {
    for (uint word = !(order->text_words & 1); word < order->key_words; word++) {
        const ulong x = row_of(order, a)[word], y = row_of(order, b)[word];
        if (x == y) continue;
        if (!(order->text_words >> word & 1)) return x < y;
        const int sign = text_compare(text_at(order->heap, x), text_at(order->heap, y));
        if (sign) return (sign < 0) != (order->descending_words >> word & 1);
    }
    return a < b;
}

// Takes no branch that depends on the answer.
INLINE bool precedes(const sort_order *order, ulong a_first, ulong a_second, ulong b_first, ulong b_second) {
    const ulong differences = (a_first ^ b_first) | (a_second ^ b_second) >> 32;
    if (!order->entries_decide && (differences == 0 || order->text_words & 1)) {
        return row_precedes(order, a_second, b_second);
    }
    return (a_first < b_first) | ((a_first == b_first) & (a_second < b_second));
}

#define PRECEDES(order, a, b) precedes(order, (a).x, (a).y, (b).x, (b).y)
