// Reads compressed text, whose bytes are the codes of symbols. See store/encoding/symbols.py.
// requires: outlined

#define SYMBOL_ESCAPE 255  // is followed by a byte that stands for itself

INLINE uint symbol_length(ulong symbol) { return symbol >> 56; }

// Eight bytes from any address, by two aligned loads. Every column is padded.
INLINE ulong word_from(global const uchar *bytes) {
    const uint skipped = (size_t)bytes & 7;
    global const ulong *words = (global const ulong *)(bytes - skipped);
    return words[0] >> 8 * skipped | words[1] << 1 << (63 - 8 * skipped);
}

INLINE uint expanded_length(global const ulong *symbols, text codes) {
    uint length = 0;
    for (uint i = 0; i < codes.length; i++) {
        const bool escapes = codes.bytes[i] == SYMBOL_ESCAPE;
        length += escapes ? 1 : symbol_length(symbols[codes.bytes[i]]);
        i += escapes;
    }
    return length;
}

INLINE void store_bytes(global ulong *target, ulong word, uint first, uint end) {
    for (uint i = first; i < end; i++) ((global uchar *)target)[i] = word >> 8 * i;
}

// Writes aligned words, but for the first and the last, which other texts share.
INLINE void expand(global const ulong *symbols, text codes, global uchar *out) {
    uint skipped = (size_t)out & 7, filled = skipped;
    global ulong *target = (global ulong *)(out - skipped);
    ulong word = 0;
    for (uint i = 0; i < codes.length; i++) {
        const uint code = codes.bytes[i];
        const ulong symbol = code == SYMBOL_ESCAPE ? 1UL << 56 | codes.bytes[++i] : symbols[code];
        const ulong bytes = symbol << 8 >> 8;
        word |= bytes << 8 * filled;
        filled += symbol_length(symbol);
        if (filled >= 8) {
            if (skipped) store_bytes(target, word, skipped, 8);
            else *target = word;
            target++, skipped = 0, filled -= 8;
            word = bytes >> 8 * (symbol_length(symbol) - filled);
        }
    }
    store_bytes(target, word, skipped, filled);
}

// The text itself, in the scratch buffer.
OUTLINED text text_expanded(kern_context *cx, global const ulong *symbols, text codes) {
    text result;
    global uchar *out = text_allocate(cx, expanded_length(symbols, codes), &result);
    if (result.length) expand(symbols, codes, out);
    return result;
}

// LIKE runs on the codes, as an automaton with a table of the next state for each state and code. The pattern is its
// `parts` between the % signs, and a state says how many of their bytes have been matched.
#define STATE_FAILED 127
#define STATE_ESCAPED 128  // is added while the next code is a byte

typedef struct {
    const text *parts;
    uint count;
    bool has_prefix, has_suffix;  // the first part must be at the text's start; the last at its end
} like_pattern;

OUTLINED uint state_after_byte(like_pattern pattern, uint state, uchar byte) {
    uint number = 0, start = 0;
    while (number + 1 < pattern.count && start + pattern.parts[number].length <= state)
        start += pattern.parts[number++].length;
    const text part = pattern.parts[number];
    const uint matched = state - start;
    if (matched > part.length) return STATE_FAILED;
    if (matched == part.length && !(pattern.has_suffix && matched)) return state;
    if (number == 0 && pattern.has_prefix) return part.bytes[matched] == byte ? state + 1 : STATE_FAILED;
    // The longest start of the part that the text now ends with.
    for (uint length = min(matched + 1, part.length); length; length--) {
        bool holds = part.bytes[length - 1] == byte;
        for (uint i = 0; holds && i + 1 < length; i++) holds = part.bytes[i] == part.bytes[matched + 1 - length + i];
        if (holds) return start + length;
    }
    return start;
}

// The table's entry for state `entry / 256` and code `entry % 256`. All the parts have `length` bytes.
INLINE uint state_after(kern_context *cx, global const ulong *symbols, like_pattern pattern, uint length, uint entry) {
    const uint code = entry % 256;
    const bool is_byte = entry / 256 >= STATE_ESCAPED;
    uint state = entry / 256 % STATE_ESCAPED;
    if (length >= STATE_FAILED) kern_fail(cx, FAULT_CANNOT_HOLD);
    if (state > length || length >= STATE_FAILED) return STATE_FAILED;
    if (code == SYMBOL_ESCAPE && !is_byte) return state + STATE_ESCAPED;
    ulong symbol = is_byte ? 1UL << 56 | code : symbols[code];
    for (uint left = symbol_length(symbol); left; left--, symbol >>= 8) state = state_after_byte(pattern, state, symbol);
    return state;
}

// Whether the automaton ends in the state `length`. Without a suffix, it never leaves that.
INLINE bool codes_match(global const uchar *table, text codes, uint length, bool has_suffix) {
    uint state = 0;
    for (uint i = 0; i < codes.length && state != STATE_FAILED && (has_suffix || state != length); i += 8) {
        const ulong word = word_from(codes.bytes + i);
        const uint left = codes.length - i;
#pragma unroll
        for (uint k = 0; k < 8; k++) {
            if (k < left) state = table[state << 8 | (uchar)(word >> 8 * k)];
        }
    }
    return state == length;
}
