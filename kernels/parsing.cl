// Values from text. Only the forms that every database reads alike are read here; any other is the database's business.
// requires: numeric_functions time

INLINE text without_blanks(text value) {
    while (value.length && value.bytes[0] == ' ') value = text_slice(value, 1, value.length - 1);
    while (value.length && value.bytes[value.length - 1] == ' ') value.length--;
    return value;
}

INLINE uint byte_at(text value, uint offset) { return offset < value.length ? value.bytes[offset] : 0; }

// Steps over a sign, and says whether it was a minus.
INLINE bool read_sign(text value, uint *offset) {
    const uint sign = byte_at(value, *offset);
    *offset += sign == '-' || sign == '+';
    return sign == '-';
}

// Reads exactly `count` digits.
static int read_digits(kern_context *cx, text value, uint offset, uint count) {
    uint number = 0;
    for (uint i = 0; i < count; i++) {
        const uint digit = byte_at(value, offset + i) - '0';
        if (digit > 9) kern_fail(cx, FAULT_CANNOT_HOLD);
        number = number * 10 + min(digit, 9U);
    }
    return number;
}

// An optional sign and up to 38 digits, with a point among them if `takes_point`.
OUTLINED numeric parse_numeric(kern_context *cx, text value, bool takes_point) {
    value = without_blanks(value);
    uint offset = 0, count = 0;
    const bool negative = read_sign(value, &offset);
    numeric result = numeric_of(0, 0);
    for (bool after_point = false; offset < value.length; offset++) {
        if (value.bytes[offset] == '.' && takes_point && !after_point) {
            after_point = true;
            continue;
        }
        result.digits =
            int128_add(int128_multiply(result.digits, int128_of(10)), int128_of(read_digits(cx, value, offset, 1)));
        result.scale += after_point;
        count++;
    }
    if (count && count <= 38) return negative ? numeric_negate(result) : result;
    kern_fail(cx, FAULT_CANNOT_HOLD);
    return numeric_of(0, 0);
}

// The same, and an exponent of up to two digits.
OUTLINED double parse_float(kern_context *cx, text value, bool for_float) {
    value = without_blanks(value);
    uint end = 0;
    while (end < value.length && (value.bytes[end] | 0x20) != 'e') end++;
    if (byte_at(value, end - 1) == ' ') kern_fail(cx, FAULT_CANNOT_HOLD);
    numeric number = parse_numeric(cx, text_slice(value, 0, end), true);
    if (end++ < value.length) {
        const bool negative = read_sign(value, &end);
        number.scale -=
            (negative ? -1 : 1) * read_digits(cx, value, end, checked_between(cx, value.length - end, 1, 2));
    }
    const double result = numeric_to_binary(numeric_spelled_out(cx, number), for_float);
    if (for_float && result != 0 && fabs(result) < FLT_MIN) kern_fail(cx, FAULT_CANNOT_HOLD);
    return byte_at(value, 0) == '-' ? -fabs(result) : result;
}

OUTLINED bool parse_boolean(kern_context *cx, text value) {
    ulong word = 0;
    for (uint i = 0; i < value.length && i < 6; i++)
        word = word << 8 | value.bytes[i] | (value.bytes[i] >= 'A' ? 0x20 : 0);
    word |= (ulong)value.length << 48;
    if (word == (1UL << 48 | 't') || word == (1UL << 48 | '1') || word == 0x4000074727565UL /* true */) return true;
    if (word != (1UL << 48 | 'f') && word != (1UL << 48 | '0') && word != 0x50066616C7365UL /* false */)
        kern_fail(cx, FAULT_CANNOT_HOLD);
    return false;
}

// YYYY-MM-DD, perhaps followed by HH:MM:SS and up to six more digits.
OUTLINED long parse_timestamp(kern_context *cx, text value) {
    const uint length = value.length;
    bool is_plain = byte_at(value, 4) == '-' && byte_at(value, 7) == '-';
    long time = 0;
    if (length > 10) {
        is_plain &= (value.bytes[10] == ' ' || value.bytes[10] == 'T') && byte_at(value, 13) == ':' &&
                    byte_at(value, 16) == ':';
        for (uint offset = 11; offset < 19; offset += 3)
            time = time * 60 + checked_between(cx, read_digits(cx, value, offset, 2), 0, offset == 11 ? 23 : 59);
        time *= 1000000;
    }
    if (length > 19) {
        is_plain &= value.bytes[19] == '.';
        const uint count = checked_between(cx, length - 20, 1, 6);
        time += read_digits(cx, value, 20, count) * ulong_power_of_ten(6 - count);
    }
    if (!is_plain) kern_fail(cx, FAULT_CANNOT_HOLD);
    const long date =
        date_from_parts(cx, read_digits(cx, value, 0, 4), read_digits(cx, value, 5, 2), read_digits(cx, value, 8, 2));
    return date * DAY_MICROSECONDS + time;
}
