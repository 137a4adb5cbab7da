// Text as a value: order, equality, hashing, and references that are stored in rows.
// requires: pipeline

INLINE text text_in(global const uchar *heap, ulong heap_number, ulong offset, uint length) {
    return (text){heap + offset, length, heap_number << TEXT_OFFSET_BITS | offset};
}

INLINE ulong text_reference(text value) { return value.place << TEXT_LENGTH_BITS | value.length; }
INLINE uint reference_heap(ulong reference) { return reference >> (TEXT_LENGTH_BITS + TEXT_OFFSET_BITS); }

INLINE text text_at(global const uchar *heap, ulong reference) {
    const ulong place = reference >> TEXT_LENGTH_BITS;
    return (text){heap + (place & ((1UL << TEXT_OFFSET_BITS) - 1)), reference & ((1U << TEXT_LENGTH_BITS) - 1), place};
}

// The eight bytes from `offset` on, which need not be aligned.
INLINE ulong text_word(text value, uint offset) { return as_ulong(vload8(0, value.bytes + offset)); }

INLINE int text_compare(text a, text b) {
    const uint shorter = min(a.length, b.length);
    uint i = 0;
    while (i + 8 <= shorter && text_word(a, i) == text_word(b, i)) i += 8;
    for (; i < shorter; i++) {
        if (a.bytes[i] != b.bytes[i]) return a.bytes[i] < b.bytes[i] ? -1 : 1;
    }
    return (a.length > b.length) - (a.length < b.length);
}

INLINE bool text_equal(text a, text b) {
    if (a.length != b.length) return false;
    // From the end, where names and codes tend to differ.
    if (a.length >= 8) {
        if (a.bytes == b.bytes) return true;  // as rows that share an entry do
        for (uint i = a.length; i > 8; i -= 8) {
            if (text_word(a, i - 8) != text_word(b, i - 8)) return false;
        }
        return text_word(a, 0) == text_word(b, 0);
    }
    for (uint i = a.length; i > 0; i--) {
        if (a.bytes[i - 1] != b.bytes[i - 1]) return false;
    }
    return true;
}

INLINE ulong text_hash(text value) {
    ulong hash = value.length;
    if (value.length < 8) {
        for (uint i = 0; i < value.length; i++) hash = hash << 8 | value.bytes[i];
        return hash;
    }
    for (uint i = 0; i + 8 < value.length; i += 8) hash = hash_step(hash, text_word(value, i));
    return hash ^ text_word(value, value.length - 8);
}

// A copy in the scratch buffer of `cx`.
INLINE text text_duplicate(kern_context *cx, text value) {
    text copy;
    global uchar *bytes = text_allocate(cx, value.length, &copy);
    for (uint i = 0; i < copy.length; i++) bytes[i] = value.bytes[i];
    return copy;
}

// `list` is a length followed by that many references into `heap`, in the order of their bytes.
INLINE bool list_holds_text(global const long *list, global const uchar *heap, text value) {
    uint low = 0, high = list[0];
    while (low < high) {
        const uint middle = (low + high) / 2;
        const int order = text_compare(text_at(heap, list[1 + middle]), value);
        if (order == 0) return true;
        if (order < 0) low = middle + 1; else high = middle;
    }
    return false;
}
