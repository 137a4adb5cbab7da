// Functions that make new text in the scratch buffer.
// requires: text

// Returns where the copy ends.
OUTLINED global uchar *append_text(global uchar *out, text value) {
    for (uint i = 0; i < value.length; i++) out[i] = value.bytes[i];
    return out + value.length;
}

OUTLINED text text_concatenate(kern_context *cx, text a, text b, text c, text d) {
    text result;
    global uchar *out = text_allocate(cx, (ulong)a.length + b.length + c.length + d.length, &result);
    if (out) append_text(append_text(append_text(append_text(out, a), b), c), d);
    return result;
}

OUTLINED text text_of_code(kern_context *cx, long code) {
    if (code <= 0 || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) kern_fail(cx, FAULT_CANNOT_HOLD);
    text result;
    global uchar *out = text_allocate(cx, encoded_size(code), &result);
    if (out) append_character(out, code);
    return result;
}

OUTLINED text text_repeat(kern_context *cx, text value, long times) {
    times = value.length ? max(checked_count(cx, times), 0L) : 0;
    text result;
    global uchar *out = text_allocate(cx, value.length * times, &result);
    for (; out && times > 0; times--) out = append_text(out, value);
    return result;
}

OUTLINED text text_replace(kern_context *cx, text value, text old, long head, text new) {
    long count = 0;
    for (long end = 0; old.length && (end = text_after_part(cx, value, end, old, head, false)) >= 0;) count++;
    if (!count) return value;
    text result;
    global uchar *out = text_allocate(cx, value.length + count * ((long)new.length - old.length), &result);
    if (!out) return result;
    for (; count > 0; count--) {
        const long end = text_after_part(cx, value, 0, old, head, false);
        out = append_text(append_text(out, text_slice(value, 0, end - old.length)), new);
        value = text_from(value, end);
    }
    append_text(out, value);
    return result;
}

// Databases disagree on an empty `fill`.
OUTLINED text text_pad(kern_context *cx, text value, long length, text fill, bool at_start) {
    const long missing = checked_count(cx, length) - text_length(cx, value), each = text_length(cx, fill);
    if (missing > 0 && !each) kern_fail(cx, FAULT_CANNOT_HOLD);
    if (missing <= 0 || !each) return text_slice(value, 0, skip_characters(value, length));
    const long size = missing / each * fill.length + skip_characters(fill, missing % each);
    text result;
    global uchar *out = text_allocate(cx, value.length + size, &result);
    if (!out) return result;
    append_text(out + (at_start ? size : 0), value);
    for (uint i = 0; i < size; i++) out[(at_start ? 0 : value.length) + i] = fill.bytes[i % fill.length];
    return result;
}

// `by_clusters` asks to keep marks with their letters and CR with LF, which is left to the database.
OUTLINED text text_reverse(kern_context *cx, text value, bool by_clusters) {
    text result;
    global uchar *out = text_allocate(cx, value.length, &result);
    for (uint offset = 0; out && offset < value.length;) {
        const uint start = offset, code = next_character(value, &offset);
        if (by_clusters && (code >= 0x300 || code == '\r')) kern_fail(cx, FAULT_CANNOT_HOLD);
        append_text(out + value.length - offset, text_slice(value, start, offset - start));
    }
    return result;
}
