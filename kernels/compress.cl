// Compresses texts, one tile of rows to a work-group. See store/encoding/compressed_texts.py.
// requires: symbols

// Without `codes` it writes each row's size to `places`. With them, it reads from there where each row starts.
kernel void run(global const long *parameters, uint tile, global const uint *offsets, global const uchar *bytes,
                global const ulong *symbols, global const uchar *chains, global uint *places, global uchar *codes) {
    const uint first = get_group_id(0) * tile, last = min(first + tile, (uint)parameters[0]);
    for (uint row = first + get_local_id(0); row < last; row += get_local_size(0)) {
        uint place = codes ? places[row] : 0;
        for (uint at = offsets[row], end = offsets[row + 1]; at < end;) {
            const ulong word = word_from(bytes + at);
            uint code = chains[256 + (word & 0xFFFF)];
            for (; code != SYMBOL_ESCAPE; code = chains[code]) {
                const uint length = symbol_length(symbols[code]);
                if (length <= end - at && (word ^ symbols[code]) << (64 - 8 * length) == 0) break;
            }
            const bool escapes = code == SYMBOL_ESCAPE;
            if (codes) codes[place] = code;
            if (codes && escapes) codes[place + 1] = word;
            place += 1 + escapes;
            at += escapes ? 1 : symbol_length(symbols[code]);
        }
        if (!codes) places[row] = place;
    }
}
