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

// How many of the `room` rows next to `row`, in `direction` 1 or -1, agree with it. Runs are mostly short, so the
// step doubles outward before it halves.
INLINE uint run_reach(const sorted_rows *sorted, uint row, int direction, uint room) {
    uint reach = 0;
    bool growing = true;
    for (uint step = 1; step;) {
        const bool agrees = step <= room - reach && keys_agree(sorted, row, row + direction * (reach + step));
        if (agrees) reach += step;
        growing &= agrees;
        step = growing ? step * 2 : step / 2;
    }
    return reach;
}

INLINE uint run_start(sorted_rows sorted, uint row) { return row - run_reach(&sorted, row, -1, row); }
INLINE uint run_end(sorted_rows sorted, uint row) { return row + 1 + run_reach(&sorted, row, 1, sorted.count - row - 1); }

// Both ends, for a work-item that takes rows in turn. `last` keeps those of the run that it was in.
INLINE uint2 run_around(sorted_rows sorted, uint row, uint2 *last) {
    if (row < last->x || row >= last->y) {
        *last = (uint2)(row == last->y ? row : run_start(sorted, row), run_end(sorted, row));
    }
    return *last;
}
