// Measuring, searching and slicing UTF-8 text. Offsets count bytes from 0; positions count characters from 1.
// requires: outlined

INLINE bool is_continuation(uchar byte) { return (byte & 0xC0) == 0x80; }
INLINE uint character_size(uchar first) { return 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0); }
INLINE text text_from(text value, uint start) { return text_slice(value, start, value.length - start); }

// Reads the character at `*offset` and steps over it.
INLINE uint next_character(text value, uint *offset) {
    uint code = value.bytes[(*offset)++];
    if (code < 0x80) return code;
    const uint size = character_size(code);
    code &= 0x7F >> size;
    const uint end = min(*offset + size - 1, value.length);
    if (*offset < end) code = code << 6 | (value.bytes[(*offset)++] & 0x3F);
    if (*offset < end) code = code << 6 | (value.bytes[(*offset)++] & 0x3F);
    if (*offset < end) code = code << 6 | (value.bytes[(*offset)++] & 0x3F);
    return code;
}

INLINE uint encoded_size(uint code) { return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000); }

// Returns where the character ends.
INLINE global uchar *append_character(global uchar *out, uint code) {
    const int rest = encoded_size(code) - 1;
    *out++ = rest ? 0xFF80 >> rest | code >> 6 * rest : code;
    for (int i = rest - 1; i >= 0; i--) *out++ = 0x80 | (code >> 6 * i & 0x3F);
    return out;
}

// The offset after `count` characters, or the end.
INLINE uint skip_characters(text value, long count) {
    uint offset = 0;
    for (uint left = clamp(count, 0L, (long)value.length); left && offset < value.length; left--)
        offset += character_size(value.bytes[offset]);
    return min(offset, value.length);
}

#define LOW_BITS 0x0101010101010101UL
#define HIGH_BITS 0x8080808080808080UL

// With `folds`, here and below, the text's ASCII letters are read in lower case.
INLINE ulong folded(ulong word, bool folds) {
    const ulong ascii = word & ~HIGH_BITS;
    const ulong capitals = (ascii + (0x80 - 'A') * LOW_BITS) & ~(ascii + (0x7F - 'Z') * LOW_BITS) & ~word & HIGH_BITS;
    return folds ? word | capitals >> 2 : word;
}

// Whether `part` stands at `offset`, where there is room for it.
INLINE bool holds_at(text value, uint offset, text part, bool folds) {
    for (uint i = 0; i < part.length; i++) {
        if (folded(value.bytes[offset + i], folds) != part.bytes[i]) return false;
    }
    return true;
}

// Entry `index` of a table of little-endian 32-bit integers, which need not be aligned.
INLINE int table_entry(text table, uint index) { return as_int(vload4(index, table.bytes)); }

INLINE long text_octets(kern_context *cx, text value) { return value.length; }

OUTLINED long text_length(kern_context *cx, text value) {
    uint count = 0;
    for (uint i = 0; i < value.length; i++) count += !is_continuation(value.bytes[i]);
    return count;
}

INLINE long text_first_code(kern_context *cx, text value) {
    uint offset = 0;
    return value.length ? next_character(value, &offset) : 0;
}

// Now and then it says no because of a neighbour's bytes in the same aligned word.
OUTLINED bool text_surely_ascii(kern_context *cx, text value) {
    const uint skipped = (size_t)value.bytes & 7, count = value.length ? (skipped + value.length + 7) / 8 : 0;
    global const ulong *words = (global const ulong *)(value.bytes - skipped);
    ulong bits = 0;
    for (uint i = 0; i < count; i++) bits |= words[i];
    return !(bits & HIGH_BITS);
}

// The first eight bytes as a word, for `text_after_part`.
OUTLINED long text_head(kern_context *cx, text value) {
    ulong head = 0;
    for (uint i = min(value.length, 8U); i > 0; i--) head = head << 8 | value.bytes[i - 1];
    return head;
}

// The `after` functions chain: each takes and gives the offset that a match has reached, or -1 once it has failed.

INLINE long text_after_prefix(kern_context *cx, text value, text prefix, bool folds) {
    return prefix.length <= value.length && holds_at(value, 0, prefix, folds) ? (long)prefix.length : -1;
}

// Finds the first `part` from `from` on. It reads aligned words, and looks at eight places at once for the first two
// bytes. Every buffer of text is a whole number of words.
OUTLINED int find_part(text value, int from, text part, long head, bool folds) {
    if (from < 0 || from + part.length > value.length) return -1;
    if (!part.length) return from;
    const ulong first = (head & 0xFF) * LOW_BITS, second = (head >> 8 & 0xFF) * LOW_BITS;
    const ulong head_mask = ~0UL >> 8 * (8 - min(part.length, 8U)), second_mask = part.length > 1 ? ~0UL : 0;
    const int skipped = (size_t)(value.bytes + from) & 7, last = value.length - part.length;
    global const ulong *words = (global const ulong *)(value.bytes + from - skipped);
    ulong word = folded(*words, folds), allowed = HIGH_BITS << 8 * skipped;
    for (int start = from - skipped; start <= last; start += 8) {
        const ulong next = start + 8 < (int)value.length ? folded(*++words, folds) : 0;
        const ulong differing = (word ^ first) | (((word >> 8 | next << 56) ^ second) & second_mask);
        // Marks every zero byte, and now and then another.
        for (ulong marks = (differing - LOW_BITS) & ~differing & allowed; marks; marks &= marks - 1) {
            const int bits = 56 - (int)clz(marks & -marks), found = start + bits / 8;
            if (found <= last && ((word >> bits | next << 1 << ~bits) & head_mask) == (ulong)head &&
                (part.length <= 8 || holds_at(value, found + 8, text_from(part, 8), folds)))
                return found + part.length;
        }
        word = next;
        allowed = HIGH_BITS;
    }
    return -1;
}

INLINE long text_after_part(kern_context *cx, text value, long from, text part, long head, bool folds) {
    return find_part(value, from, part, head, folds);
}

INLINE bool text_ends_after(kern_context *cx, text value, long from, text suffix, bool folds) {
    return from >= 0 && (uint)from + suffix.length <= value.length &&
           holds_at(value, value.length - suffix.length, suffix, folds);
}

OUTLINED long text_position(kern_context *cx, text value, text part, long head) {
    const long end = text_after_part(cx, value, 0, part, head, false);
    return end < 0 ? 0 : 1 + text_length(cx, text_slice(value, 0, end - part.length));
}

// The characters from position `first` up to, but without, position `end`.
INLINE text text_between(text value, long first, long end) {
    first = max(first, 1L);
    const text rest = text_from(value, skip_characters(value, first - 1));
    return end - first >= rest.length ? rest : text_slice(rest, 0, skip_characters(rest, end - first));
}

// Databases refuse counts past 32 bits, each in its own way.
INLINE long checked_count(kern_context *cx, long count) {
    if (count != (int)count) kern_fail(cx, FAULT_CANNOT_HOLD);
    return (int)count;
}

INLINE text text_substring(kern_context *cx, text value, long first, long count) {
    if (count < 0) kern_fail(cx, FAULT_INVALID_ARGUMENT);
    return text_between(value, checked_count(cx, first), checked_count(cx, first) + checked_count(cx, count));
}

// A negative `first` counts from the end, and a negative `count` goes backwards.
INLINE text text_substring_both_ways(kern_context *cx, text value, long first, long count) {
    first = checked_count(cx, first) + (first < 0 ? text_length(cx, value) + 1 : 0);
    const long other = first + checked_count(cx, count);
    return text_between(value, min(first, other), max(first, other));
}

INLINE text text_rest(kern_context *cx, text value, long first, bool both_ways) {
    first = checked_count(cx, first) + (both_ways && first < 0 ? text_length(cx, value) + 1 : 0);
    return text_from(value, skip_characters(value, first - 1));
}

INLINE text text_left(kern_context *cx, text value, long count) {
    count = checked_count(cx, count) + (count < 0 ? text_length(cx, value) : 0);
    return text_slice(value, 0, skip_characters(value, count));
}

INLINE text text_right(kern_context *cx, text value, long count) {
    checked_count(cx, -checked_count(cx, count));
    return text_from(value, skip_characters(value, (count < 0 ? 0 : text_length(cx, value)) - (int)count));
}

OUTLINED bool holds_character(text set, uint code) {
    for (uint offset = 0; offset < set.length;) {
        if (next_character(set, &offset) == code) return true;
    }
    return false;
}

OUTLINED text text_trim_start(kern_context *cx, text value, text set) {
    uint start = 0;
    for (uint next = 0; start < value.length && holds_character(set, next_character(value, &next));) start = next;
    return text_from(value, start);
}

OUTLINED text text_trim_end(kern_context *cx, text value, text set) {
    for (uint start = value.length; start > 0;) {
        uint offset = --start;
        if (is_continuation(value.bytes[start])) continue;
        if (!holds_character(set, next_character(value, &offset))) break;
        value.length = start;
    }
    return value;
}

// A negative `number` counts from the end. Databases disagree on an empty separator and on part 0.
OUTLINED text text_split_part(kern_context *cx, text value, text separator, long head, long number) {
    if (!separator.length || !checked_count(cx, number)) {
        kern_fail(cx, FAULT_CANNOT_HOLD);
        return value;
    }
    if (number < 0) {
        number++;
        for (long start = 0; start >= 0; number++) start = text_after_part(cx, value, start, separator, head, false);
    }
    for (long start = 0; start >= 0 && number > 0; number--) {
        const long next = text_after_part(cx, value, start, separator, head, false);
        if (number == 1) return text_slice(value, start, (next < 0 ? value.length : next - separator.length) - start);
        start = next;
    }
    return text_slice(value, 0, 0);
}

// `labels` starts with the offsets of each label and of the end.
INLINE text text_label(kern_context *cx, text labels, long index) {
    const uint start = table_entry(labels, index);
    return text_slice(labels, start, table_entry(labels, index + 1) - start);
}

OUTLINED long text_label_index(kern_context *cx, text labels, text value) {
    for (int index = 0; index < table_entry(labels, 0) / 4 - 1; index++) {
        const text label = text_label(cx, labels, index);
        if (label.length == value.length && holds_at(value, 0, label, false)) return index;
    }
    kern_fail(cx, FAULT_INVALID_ARGUMENT);
    return 0;
}
