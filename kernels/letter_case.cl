// Upper and lower case.
//
// A map covers the characters past ASCII with sorted runs of three entries: the first character; twice the last, plus
// 1 if the run takes only every other one; and what to add to each, or 0 where only the database can tell.
// requires: text

OUTLINED uint map_beyond_ascii(kern_context *cx, uint code, text map) {
    uint low = 0, high = map.length / 12;
    while (low < high) {
        const uint middle = (low + high) / 2, first = table_entry(map, 3 * middle),
                   last = table_entry(map, 3 * middle + 1);
        if (code < first) {
            high = middle;
        } else if (code > last / 2) {
            low = middle + 1;
        } else {
            if ((code ^ first) & last & 1) break;
            const int change = table_entry(map, 3 * middle + 2);
            if (!change) kern_fail(cx, FAULT_CANNOT_HOLD);
            return code + change;
        }
    }
    return code;
}

INLINE uint map_character(kern_context *cx, uint code, text map, bool to_upper) {
    if (code >= 0x80) return map_beyond_ascii(cx, code, map);
    return code - (to_upper ? 'a' : 'A') < 26 ? code ^ 0x20 : code;
}

OUTLINED text text_change_case(kern_context *cx, text value, text map, bool to_upper) {
    ulong length = 0;
    bool changes = false;
    for (uint offset = 0; offset < value.length;) {
        const uint code = next_character(value, &offset), mapped = map_character(cx, code, map, to_upper);
        length += encoded_size(mapped);
        changes |= mapped != code;
    }
    if (!changes) return value;
    text result;
    global uchar *out = text_allocate(cx, length, &result);
    for (uint offset = 0; out && offset < value.length;)
        out = append_character(out, map_character(cx, next_character(value, &offset), map, to_upper));
    return result;
}
