// Finds the ends of a run of sorted rows whose keys start alike: a window's partition, or a row's peers.
// requires: strings

typedef struct {
    global const ulong2 *entries;  // see sort_order.cl
    global const ulong *rows;
    global const uchar *heap;
    uint count, row_words, key_words;
    ulong text_words;
} sorted_rows;

INLINE bool keys_agree(const sorted_rows *sorted, uint a, uint b) {
    const ulong2 first = sorted->entries[a], second = sorted->entries[b];
    if (!(sorted->text_words & 1) && (first.x != second.x || sorted->key_words == 1)) return first.x == second.x;
    global const ulong *x = sorted->rows + (ulong)(uint)first.y * sorted->row_words;
    global const ulong *y = sorted->rows + (ulong)(uint)second.y * sorted->row_words;
    for (uint word = 0; word < sorted->key_words; word++) {
        if (x[word] == y[word]) continue;
        if (!(sorted->text_words >> word & 1)) return false;
        if (!text_equal(text_at(sorted->heap, x[word]), text_at(sorted->heap, y[word]))) return false;
    }
    return true;
}

// The nearest row that does not agree with `row`, on the way to `outside`: -1 or the count. Runs are mostly short, so the
// step grows before it halves. It lands on multiples of itself, so that a GPU's neighbouring rows read the same entries.
INLINE long first_outside(const sorted_rows *sorted, uint row, long outside) {
    const bool goes_up = outside > row;
    long inside = row;
    for (long step = 1; abs(outside - inside) > 1; step = min(4 * step, 1L << 33)) {
        const long next = goes_up ? (inside | (step - 1)) + 1 : (inside - 1) & -step;
        const long probe = (goes_up ? next < outside : next > outside) ? next : (inside + outside) / 2;
        if (keys_agree(sorted, row, probe)) inside = probe; else outside = probe;
    }
    return outside;
}

INLINE uint run_start(sorted_rows sorted, uint row) { return first_outside(&sorted, row, -1) + 1; }
INLINE uint run_end(sorted_rows sorted, uint row) { return first_outside(&sorted, row, sorted.count); }

// Both ends, for a work-item that takes rows in turn. `last` keeps those of the run that it was in.
INLINE uint2 run_around(sorted_rows sorted, uint row, uint2 *last) {
    if (row < last->x || row >= last->y) {
        *last = (uint2)(row == last->y ? row : run_start(sorted, row), run_end(sorted, row));
    }
    return *last;
}
