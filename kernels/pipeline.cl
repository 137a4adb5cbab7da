// What every kernel needs: the status words, the division of rows, hashing, and the merging of accumulators.
// requires: types

#define STATUS_FAULT 0
#define STATUS_FULL 1

// A relaxed atomic load. OpenCL 1.2 has none; a volatile read of an aligned word serves on real devices.
// A race detector cannot know that, so under one it is a real atomic.
#ifdef STROM_CHECK_RACES
#define PEEK(pointer) atom_or(pointer, 0)
#define PEEK_CACHED PEEK
#else
#define PEEK(pointer) (*(pointer))
// It may give an old value, from a GPU's nearest cache. All volatile reads of one word queue at one place.
#define PEEK_CACHED(pointer) (*(global const ulong *)(pointer))
#endif

// OpenCL's own `prefetch` does nothing on PoCL.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(pointer) __builtin_prefetch((const void *)(ulong)(pointer))
#else
#define PREFETCH(pointer)
#endif

// These loops are short, and unrolling them would only lengthen a build.
#define FOR_EACH_IN_GROUP(i, count) \
    _Pragma("unroll 1") for (uint i = get_local_id(0); i < (count); i += get_local_size(0))

// All launches are queued at once, so each must do nothing if an earlier one gave up or ran out of room.
INLINE bool kern_halted(volatile global ulong *status, uint block) {
    return PEEK(status + STATUS_FAULT) != 0 || ~PEEK(status + STATUS_FULL) < block;
}

// The host cancels a run by setting all bits of the fault word. A loop calls this at each turn.
INLINE bool kern_stopped(volatile global ulong *status, uint *turns) {
    return (++*turns & 1023) == 0 && PEEK(status + STATUS_FAULT) == ULONG_MAX;
}

INLINE void kern_full(volatile global ulong *status, uint block) {
    if (PEEK(status + STATUS_FULL) < ~(ulong)block) atom_max(status + STATUS_FULL, ~(ulong)block);
}

INLINE void kern_report(kern_context *cx, volatile global ulong *status, uint block) {
    if (cx->fault) atom_max(status + STATUS_FAULT, (ulong)cx->fault << 32 | block);
}

// In the CPU schedule, where the rows of a work-item start.
INLINE uint kern_range_start(uint rows, ulong item, ulong items) { return rows * item / items; }

INLINE ulong hash_step(ulong hash, ulong word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15UL;
    hash = (hash ^ hash >> 32) * 0xD1342543DE82EF95UL;
    return hash ^ hash >> 29;
}

INLINE bool bit_is_set(global const uint *bits, uint position) { return bits[position >> 5] >> (position & 31) & 1; }

// How many bits are set before a position, given that number for the start of each word.
INLINE uint bit_rank(global const uint *bits, global const uint *ranks, uint position) {
    return ranks[position >> 5] + popcount(bits[position >> 5] & ((1U << (position & 31)) - 1));
}

// For a bitmap of the keys `low` to `high`: false only if it has none from `least` to `greatest`.
INLINE bool bits_may_hold(global const uint *bits, long low, long high, long least, long greatest, uint most_scanned) {
    if (greatest < low || least > high) return false;
    const uint first = max(least, low) - low, last = min(greatest, high) - low;
    if (last - first > most_scanned) return true;
    uint found = 0;
    for (uint word = first >> 5; word <= last >> 5; word++) {
        const uint from = word == first >> 5 ? first & 31 : 0, to = word == last >> 5 ? last & 31 : 31;
        found |= bits[word] >> from << from << (31 - to);
    }
    return found;
}

// The row of the lowest bit in a GPU's sieve. Each four bits are a tile, and the tiles lie a work-group's width apart.
INLINE uint first_survivor(uint survivors, uint first_tile, uint width) {
    const uint bit = 31 - clz(survivors & -survivors);
    return (first_tile + bit / 4 * width) * 4 + bit % 4;
}

// One bit for each of 64 bytes that are 0 or 1.
INLINE ulong mask_of_bytes(const ulong *bytes) {
    ulong mask = 0;
    for (uint word = 0; word < 8; word++) mask |= bytes[word] * 0x0102040810204080UL >> 56 << 8 * word;
    return mask;
}

// Keys often come in order, so a work-item gathers the bits of one word (x: which, y: the bits) before it writes them.
INLINE void bits_flush(volatile global uint *bits, uint2 pending) {
    if (pending.y) atomic_or(bits + pending.x, pending.y);
}

INLINE void bit_set_later(volatile global uint *bits, uint2 *pending, uint position) {
    if (position >> 5 != pending->x) {
        bits_flush(bits, *pending);
        *pending = (uint2)(position >> 5, 0U);
    }
    pending->y |= 1U << (position & 31);
}

// Floats as integers of the same order, with NaN of either sign at an end.
INLINE long double_order(double value) { return as_long(value) ^ (as_long(value) >> 63 & LONG_MAX); }
INLINE double double_of_order(long order) { return as_double(order ^ (order >> 63 & LONG_MAX)); }
// As above, but equal floats give the same integer and NaN gives the greatest.
INLINE long double_key(double value) { return value != value ? LONG_MAX : value == 0 ? 0 : double_order(value); }

// An accumulator is one or more words that start at 0, which changes nothing under any of these merges.
#define MERGE_ADD 0
#define MERGE_FLOAT_ADD 1
#define MERGE_MAX 2
#define MERGE_OR 3
#define MERGE_XOR 4

INLINE ulong merged(uint merge, ulong a, ulong b) {
    switch (merge) {
        case MERGE_ADD: return a + b;
        case MERGE_FLOAT_ADD: return as_ulong(as_double(a) + as_double(b));
        case MERGE_MAX: return max(a, b);
        case MERGE_OR: return a | b;
        default: return a ^ b;
    }
}

INLINE void global_add(volatile global ulong *word, ulong value) {
    if (value) atom_add(word, value);
}

// GPUs add 32 bits in local memory in one instruction, but 64 only in a loop. Little-endian order is required.
INLINE void local_add(volatile local ulong *word, ulong value) {
    if (!value) return;  // as most terms of conditional sums are
    volatile local uint *halves = (volatile local uint *)word;
    const uint low = value;
    const uint high = (uint)(value >> 32) + (atomic_add(halves, low) + low < low);
    if (high) atomic_add(halves + 1, high);
}

// Whether the device could add a double in one instruction. OpenCL has no such function, and a loop retries under skew.
INLINE bool global_float_added(volatile global ulong *word, ulong value) {
#ifdef STROM_PTX
    __asm__ volatile("red.global.add.f64 [%0], %1;" : : "l"((ulong)word), "d"(as_double(value)) : "memory");
    return true;
#else
    return false;
#endif
}

INLINE bool local_float_added(volatile local ulong *word, ulong value) { return false; }

#define ATOMIC_MERGE(space)                                                                    \
    INLINE void space##_merge(uint merge, volatile __##space ulong *word, ulong value) {       \
        if (merge == MERGE_ADD) {                                                              \
            space##_add(word, value);                                                          \
        } else if (merge == MERGE_MAX) {                                                       \
            if (value && PEEK(word) < value) atom_max(word, value);                            \
        } else if (value && !(merge == MERGE_FLOAT_ADD && space##_float_added(word, value))) { \
            ulong expected, seen = PEEK(word);                                                 \
            do {                                                                               \
                expected = seen;                                                               \
                seen = atom_cmpxchg(word, expected, merged(merge, expected, value));           \
            } while (seen != expected);                                                        \
        }                                                                                      \
    }
ATOMIC_MERGE(global)
ATOMIC_MERGE(local)

// Hash tables of groups take no locks. A key is claimed one word at a time, and a word never changes once set, so
// whoever matches all but the last word completes the slot. Key words have this bit set; an empty one is 0.
#define KEY_PRESENT 0x8000000000000000UL

// Returns the word that the slot holds, and says whether this call put it there.
INLINE ulong key_claim(volatile global ulong *word, ulong key, bool *claimed) {
    ulong seen = PEEK_CACHED(word);
    if (seen == 0) seen = PEEK(word);
    if (seen == 0) seen = atom_cmpxchg(word, 0UL, key);
    *claimed = seen == 0;
    return seen == 0 ? key : seen;
}

#define NO_LINE UINT_MAX
#define LINE_TRIES 3

// Returns a slot's line in the work-group's cache of groups. The first slot to ask for a line keeps it.
INLINE uint line_claim(volatile local uint *tags, uint lines, uint slot, uint copy) {
    uint line = (ulong)((slot + copy * 0x61C88647U) * 0x9E3779B1U) * lines >> 32;
#pragma unroll 1
    for (uint tries = 0; tries < LINE_TRIES; tries++, line = (line + 1) & (lines - 1)) {
        uint seen = PEEK(tags + line);
        if (seen == 0) seen = atomic_cmpxchg(tags + line, 0, slot + 1);
        if (seen == 0 || seen == slot + 1) return line;
    }
    return NO_LINE;
}

// `list` is a length followed by that many ascending values.
INLINE bool list_holds(global const long *list, long value) {
    uint low = 0, high = list[0];
    while (low < high) {
        const uint middle = (low + high) / 2;
        const long item = list[1 + middle];
        if (item == value) return true;
        if (item < value) low = middle + 1; else high = middle;
    }
    return false;
}

// A position plus one, or 0 if the position lies before `start`.
INLINE uint position_above(uint following, uint start) { return following > start ? following : 0; }
