// Counts the digits of each work-group's stretch.
// requires: sort_radix

// What it first puts into each entry.
#define FETCH_NOTHING 0
#define FETCH_WORD 1  // its row's key word, where the pass is the first of that word
#define FETCH_ENTRY 2  // its position too, in the first pass of all

RADIX_KERNEL {
    local uint totals[DIGITS], shared_count;
    global const long *words = parameters + block;
    const ulong row_words = words[6], word = words[7], fetch = words[9];
    FOR_EACH_IN_GROUP(digit, DIGITS) totals[digit] = 0;
    const radix_pass pass = begin_radix_pass(words, status, block, entries, &shared_count);
    for (uint i = pass.first + get_local_id(0); i < pass.end; i += get_local_size(0)) {
        ulong2 entry = fetch == FETCH_ENTRY ? (ulong2)(0, i) : pass.source[i];
        if (fetch != FETCH_NOTHING) pass.source[i] = entry = (ulong2)(rows[entry.y * row_words + word], entry.y);
        atomic_inc(totals + DIGIT_OF(entry.x));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_IN_GROUP(digit, shared_count ? DIGITS : 0) counts[get_group_id(0) * DIGITS + digit] = totals[digit];
}
