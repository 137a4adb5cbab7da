// A pass of the GPU's radix sort, which orders the entries of sort_order.cl by one byte of the key, from the last.
// requires: pipeline
//
// Each work-group owns a stretch of the entries. One launch counts the stretch's digits, and a second moves its entries
// behind all those with a smaller digit, or with the same in an earlier place. codegen/sorting.py has the words.

#define DIGITS 256
#define MOST_GROUPS 1024
#define MOST_GROUP_SIZE 256
#define MASK_WORDS (MOST_GROUP_SIZE / 32)

// What the counting launch first puts into each entry.
#define FETCH_NOTHING 0
#define FETCH_WORD 1  // its row's key word, where the pass is the first of that word
#define FETCH_ENTRY 2  // its position too, in the first pass of all

kernel void run(global const long *restrict parameters, uint block, volatile global ulong *status,
                global const ulong *restrict rows, global ulong2 *entries, global uint *counts) {
    local uint places[DIGITS], totals[DIGITS], shared_count;
    local uint masks[MASK_WORDS][DIGITS];  // for each digit, a bit for each work-item that has it in this round
    global const long *words = parameters + block;
    const ulong half_size = words[3], target_half = words[5], row_words = words[6], word = words[7];
    const uint shift = words[8], fetch = words[9], moves = words[10];
    const uint item = get_local_id(0), width = get_local_size(0), lanes = min(width, (uint)MOST_GROUP_SIZE);
    const uint group = get_group_id(0), groups = min((uint)get_num_groups(0), (uint)MOST_GROUPS);
    if (item == 0) {
        const ulong found = words[0] ? clamp((long)status[words[0]] - words[1], 0L, words[2]) : words[2];
        shared_count = kern_halted(status, block) || group >= groups ? 0 : found;
        if (moves && group == 0) status[words[4]] = target_half;
    }
    FOR_EACH_IN_GROUP(digit, DIGITS) places[digit] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const ulong count = shared_count;
    const uint first = count * group / groups, end = count * (group + 1) / groups;
    global ulong2 *source = entries + (1 - target_half) * half_size, *target = entries + target_half * half_size;

    for (uint i = first + item; !moves && i < end; i += width) {
        ulong2 entry = fetch == FETCH_ENTRY ? (ulong2)(0, i) : source[i];
        if (fetch != FETCH_NOTHING) source[i] = entry = (ulong2)(rows[entry.y * row_words + word], entry.y);
        atomic_inc(places + (entry.x >> shift) % DIGITS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_IN_GROUP(digit, count ? DIGITS : 0) {
        if (!moves) {
            counts[group * DIGITS + digit] = places[digit];
            continue;
        }
        uint earlier = 0, later = 0;
        for (uint other = 0; other < group; other++) earlier += counts[other * DIGITS + digit];
        for (uint other = group; other < groups; other++) later += counts[other * DIGITS + digit];
        places[digit] = earlier;
        totals[digit] = earlier + later;
        for (uint part = 0; part < MASK_WORDS; part++) masks[part][digit] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint stop = moves ? end : first;
    FOR_EACH_IN_GROUP(digit, first < stop ? DIGITS : 0) {
        uint smaller = 0;
        for (uint other = 0; other < digit; other++) smaller += totals[other];
        places[digit] += smaller;
    }

    ulong2 next = item < lanes && first + item < stop ? source[first + item] : 0;
    for (uint start = first; start < stop; start += lanes) {
        const bool has_entry = item < lanes && start + item < stop;
        const ulong2 entry = next;
        const uint own = (entry.x >> shift) % DIGITS;
        if (has_entry && start + item + lanes < stop) next = source[start + item + lanes];
        if (has_entry) atomic_or(&masks[item / 32][own], 1U << item % 32);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (has_entry) {
            uint place = places[own] + popcount(masks[item / 32][own] & ((1U << item % 32) - 1));
            for (uint part = 0; part < item / 32; part++) place += popcount(masks[part][own]);
            target[place] = entry;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH_IN_GROUP(digit, DIGITS) {
            uint moved = 0;
            for (uint part = 0; part < MASK_WORDS; part++) {
                moved += popcount(masks[part][digit]);
                masks[part][digit] = 0;
            }
            places[digit] += moved;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
