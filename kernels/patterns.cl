// LIKE and ILIKE for any pattern. `escape` is an ASCII character, or -1 for none.
// requires: letter_case

// Takes the shortest stretch for each %, and after a mismatch lengthens only the last one.
INLINE bool matches_pattern(kern_context *cx, text value, text pattern, int escape, text map, bool folds) {
    uint escapes = 0;
    while (escapes < pattern.length && pattern.bytes[pattern.length - 1 - escapes] == escape) escapes++;
    if (escapes & 1) {  // whether a last, lone escape is an error depends on the database and on the text
        kern_fail(cx, FAULT_CANNOT_HOLD);
        return false;
    }
    uint offset = 0, step = 0, retry_offset = 0, retry_step = 0;
    while (offset < value.length) {
        if (step < pattern.length) {
            uint wanted = next_character(pattern, &step);
            if (wanted == '%') {
                if (step == pattern.length) return true;
                retry_offset = offset;
                retry_step = step;
                continue;
            }
            const bool takes_any = wanted == '_';
            if (wanted == (uint)escape) wanted = next_character(pattern, &step);
            uint met = next_character(value, &offset);
            if (folds) {
                // Past ASCII, only these two become ASCII letters, and only the first may become two characters.
                const bool matters = (wanted | met) < 0x80 || met == 0x130 || met == 0x212A || wanted >= 0x80;
                if (matters) met = map_character(cx, met, map, false);
                wanted = map_character(cx, wanted, map, false);
            }
            if (takes_any || wanted == met) continue;
        }
        if (!retry_step) return false;
        offset = retry_offset += character_size(value.bytes[retry_offset]);
        step = retry_step;
    }
    while (step < pattern.length && pattern.bytes[step] == '%') step++;
    return step == pattern.length;
}

OUTLINED bool text_like(kern_context *cx, text value, text pattern, long escape) {
    return matches_pattern(cx, value, pattern, escape, pattern, false);
}

OUTLINED bool text_like_any_case(kern_context *cx, text value, text pattern, long escape, text map) {
    return matches_pattern(cx, value, pattern, escape, map, true);
}
