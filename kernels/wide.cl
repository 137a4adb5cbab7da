// Sums and keys that need 128 bits.
// requires: numeric

// Joins the sums of the four 32-bit pieces of many numbers. Only the top piece is signed.
INLINE int128 int128_of_4_pieces(kern_context *cx, ulong first, ulong second, ulong third, long top) {
    second += first >> 32;
    third += second >> 32;
    top += third >> 32;
    if (top != (int)top) kern_fail(cx, FAULT_CANNOT_HOLD);
    return (int128){second << 32 | (uint)first, (ulong)top << 32 | (uint)third};
}

INLINE int128 int128_of_2_pieces(kern_context *cx, ulong first, long top) {
    top += first >> 32;
    return (int128){(ulong)top << 32 | (uint)first, top >> 32};
}

// Intervals compare by their length, with 30 days to a month.
INLINE int128 interval_length(interval value) {
    return int128_add(int128_product(value.months * 30L + value.days, 86400000000L), int128_of(value.microseconds));
}

// Orders by months, then days, then time, once whole days and whole months have been carried up toward zero.
INLINE int128 interval_parts_key(interval value) {
    const long day = 86400000000L, days = value.days + value.microseconds / day;
    const long position = (value.months + days / 30) * 60 + days % 30;
    return int128_add(int128_product(position, 2 * day), int128_of(value.microseconds % day));
}
