// Moves each work-group's stretch. It orders a tile at a time in local memory, so that neighbouring work-items write to
// neighbouring places.
// requires: sort_radix

#define MOST_GROUP_SIZE 256
#define MASK_WORDS (MOST_GROUP_SIZE / 32)
#define ROUNDS 6  // a tile's entries for each work-item. With so many it takes 30 of the 32 kB that every GPU has.
#define FOR_EACH_ROUND _Pragma("unroll") for (uint round = 0; round < ROUNDS; round++)

// For each digit, the sum of the totals before it. The whole work-group calls it.
INLINE void sum_smaller(local const uint *totals, local uint *partial_sums, local uint *sums) {
    FOR_EACH_IN_GROUP(part, DIGITS / 16) {
        uint sum = 0;
        for (uint digit = 16 * part; digit < 16 * part + 16; digit++) sum += totals[digit];
        partial_sums[part] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH_IN_GROUP(digit, DIGITS) {
        uint sum = 0;
        for (uint part = 0; part < digit / 16; part++) sum += partial_sums[part];
        for (uint other = digit / 16 * 16; other < digit; other++) sum += totals[other];
        sums[digit] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

RADIX_KERNEL {
    local uint places[DIGITS], totals[DIGITS], starts[DIGITS], partial_sums[DIGITS / 16], shared_count;
    local uint masks[MASK_WORDS][DIGITS];  // for each digit, a bit for each work-item that has it in this round
    local ulong tile_keys[MOST_GROUP_SIZE * ROUNDS];
    local uint tile_positions[MOST_GROUP_SIZE * ROUNDS];
    global const long *words = parameters + block;
    const uint item = get_local_id(0), lanes = min((uint)get_local_size(0), (uint)MOST_GROUP_SIZE);
    const radix_pass pass = begin_radix_pass(words, status, block, entries, &shared_count);
    const uint groups = shared_count ? pass.groups : 0, group = min((uint)get_group_id(0), groups);
    if (get_global_id(0) == 0) status[words[4]] = words[5];
    FOR_EACH_IN_GROUP(digit, DIGITS) {
        uint earlier = 0, later = 0;
        for (uint other = 0; other < group; other++) earlier += counts[other * DIGITS + digit];
        for (uint other = group; other < groups; other++) later += counts[other * DIGITS + digit];
        places[digit] = earlier;
        totals[digit] = earlier + later;
        for (uint part = 0; part < MASK_WORDS; part++) masks[part][digit] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    sum_smaller(totals, partial_sums, starts);
    FOR_EACH_IN_GROUP(digit, DIGITS) places[digit] += starts[digit];

    for (uint start = pass.first; start < pass.end; start += lanes * ROUNDS) {
        const uint length = min(pass.end - start, lanes * ROUNDS), own_end = item < lanes ? length : 0;
        ulong2 own[ROUNDS];
        uint ranks[ROUNDS];  // among the tile's entries with the same digit
        FOR_EACH_ROUND own[round] = round * lanes + item < own_end ? pass.source[start + round * lanes + item] : 0;
        FOR_EACH_IN_GROUP(digit, DIGITS) totals[digit] = 0;
        FOR_EACH_ROUND {
            const uint digit = DIGIT_OF(own[round].x);
            if (round * lanes + item < own_end) atomic_or(&masks[item / 32][digit], 1U << item % 32);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < lanes) {
                ranks[round] = totals[digit] + popcount(masks[item / 32][digit] & ((1U << item % 32) - 1));
                for (uint part = 0; part < item / 32; part++) ranks[round] += popcount(masks[part][digit]);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            FOR_EACH_IN_GROUP(each, DIGITS) {
                uint found = 0;
                for (uint part = 0; part < MASK_WORDS; part++) {
                    found += popcount(masks[part][each]);
                    masks[part][each] = 0;
                }
                totals[each] += found;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        sum_smaller(totals, partial_sums, starts);
        FOR_EACH_ROUND {
            if (round * lanes + item >= own_end) continue;
            const uint place = starts[DIGIT_OF(own[round].x)] + ranks[round];
            tile_keys[place] = own[round].x;
            tile_positions[place] = own[round].y;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH_ROUND {  // PoCL 3 miscompiles a loop up to `length` here, where some work-items have no turn.
            const uint place = round * lanes + item;
            if (place >= own_end) continue;
            const uint digit = DIGIT_OF(tile_keys[place]);
            const ulong2 entry = (ulong2)(tile_keys[place], (ulong)tile_positions[place]);
            pass.target[places[digit] + (place - starts[digit])] = entry;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_EACH_IN_GROUP(digit, DIGITS) places[digit] += totals[digit];
    }
}
