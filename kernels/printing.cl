// Values as text.
// requires: numeric_functions time

// Writes the last `count` decimal digits, and returns where they end.
OUTLINED global uchar *append_digits(global uchar *out, ulong number, int count) {
    for (int i = count - 1; i >= 0; i--, number /= 10) out[i] = '0' + number % 10;
    return out + count;
}

// Shows at least `least_whole` digits before the point, and leaves `spare` bytes at the end for the caller.
OUTLINED text print_with_spare(kern_context *cx, numeric a, int least_whole, int spare) {
    const bool negative = a.digits.high < 0;
    const int count = max(magnitude_digits(magnitude_of(a.digits)), a.scale + least_whole);
    text result;
    global uchar *out = text_allocate(cx, negative + count + (a.scale > 0) + spare, &result);
    if (!out) return result;
    const division halves = uint256_divide(uint256_of(magnitude_of(a.digits)), int128_power_of_ten(19));
    if (negative) *out = '-';
    out += result.length - spare;
    ulong number = halves.remainder.low;
    for (int i = 0; i < count; i++, number /= 10) {
        if (i == 19) number = halves.quotient.low;
        *--out = '0' + number % 10;
        if (i + 1 == a.scale) *--out = '.';
    }
    return result;
}

INLINE text print_numeric(kern_context *cx, numeric a, long least_whole) {
    return print_with_spare(cx, a, least_whole, 0);
}

// Whether `digits` lies half-way between `x` and its neighbour, where databases differ.
INLINE bool is_between_floats(numeric digits, double x, bool is_float) {
    const double half_gap = ldexp(1.0, ilogb(x) - (is_float ? 24 : 53));
    const int128 distance = magnitude_of(int128_subtract(magnitude_of(digits.digits), magnitude_of_whole(x)));
    return half_gap >= 1 && !int128_compare(distance, magnitude_of_whole(half_gap));
}

// Whether `x` lies half-way between two numbers of `count` digits.
INLINE bool is_between_digits(kern_context *cx, double x, int count) {
    const numeric longer = significant_digits(cx, x, count + 1);
    const double shifted = ldexp(x, longer.scale);
    return magnitude_digits(magnitude_of(longer.digits)) > count && longer.scale > 0 && shifted == trunc(shifted);
}

// The fewest digits that read back as `x`. With `exact_ties`, a float that lies half-way between two such numbers shows
// all its digits, and from 2^24 on only the database knows when it does.
OUTLINED numeric shortest_digits(kern_context *cx, double x, bool is_float, bool exact_ties) {
    const int fewest = is_float ? 6 : 15;
    for (int count = fewest; count <= 17; count++) {
        const numeric digits = significant_digits(cx, x, count), plain = numeric_spelled_out(cx, digits);
        const double read = numeric_to_binary(plain, is_float);
        if ((is_float ? (float)read : read) == x) {
            if (is_between_floats(plain, x, is_float) || (exact_ties && fabs(x) >= 0x1p24)) break;
            return exact_ties && is_between_digits(cx, x, count) ? significant_digits(cx, x, count + 1) : digits;
        }
        // Below a power of two the floats lie closer, so the nearest digits may fail where others do not.
        if (count > fewest && !(as_ulong(x) << 12)) break;
    }
    kern_fail(cx, FAULT_CANNOT_HOLD);
    return numeric_of(0, 0);
}

// `x` is finite. From 10^`exponent_from` on it has an exponent; below, a whole number shows `least_scale` zeros.
OUTLINED text print_float(kern_context *cx, double x, bool is_float, bool exact_ties, long exponent_from,
                          long least_scale) {
    numeric digits = x == 0 ? numeric_of(0, 0) : shortest_digits(cx, x, is_float, exact_ties);
    const int count = max(magnitude_digits(magnitude_of(digits.digits)), 1), exponent = count - 1 - digits.scale;
    const bool is_plain = exponent >= -4 && exponent < exponent_from, is_minus_zero = x == 0 && signbit(x);
    if (is_minus_zero) digits.digits = int128_of(-1);  // for its sign; the digit is put right below
    digits = is_plain ? numeric_rescale(cx, digits, max(digits.scale, (int)least_scale))
                      : (numeric){digits.digits, count - 1};
    const text result = print_with_spare(cx, digits, 1, is_plain ? 0 : 4);
    global uchar *out = (global uchar *)result.bytes;
    if (result.length && is_minus_zero) out[1] = '0';
    if (result.length && !is_plain) {
        out += result.length - 4;
        *out++ = 'e';
        *out++ = exponent < 0 ? '-' : '+';
        append_digits(out, abs(exponent), 2);
    }
    return result;
}

// In ISO form, without trailing zeros in the fraction.
OUTLINED text print_timestamp(kern_context *cx, long timestamp, bool with_date, bool with_time) {
    const long time = timestamp_time(cx, timestamp);
    uint fraction = time % 1000000, places = fraction ? 6 : 0;
    for (; fraction && fraction % 10 == 0; places--) fraction /= 10;
    text result;
    global uchar *out =
        text_allocate(cx, 10 * with_date + with_time * (with_date + 8 + (places > 0) + places), &result);
    if (out && with_date) {
        const calendar_date date = calendar_date_of(date_of(timestamp));
        out = append_digits(out, date.year * 1000000L + date.month * 1000 + date.day, 10);
        out[-6] = out[-3] = '-';
        if (with_time) *out++ = ' ';
    }
    if (out && with_time) {
        const uint seconds = time / 1000000;
        out = append_digits(out, seconds / 3600 * 1000000 + seconds / 60 % 60 * 1000 + seconds % 60, 8);
        out[-6] = out[-3] = ':';
        if (places) *out++ = '.';
        append_digits(out, fraction, places);
    }
    return result;
}

// With leading zeros up to `width`. The number is not negative and has at most 18 digits.
OUTLINED text print_field(kern_context *cx, long number, long width) {
    const int count = max(magnitude_digits(int128_of(number)), (int)width);
    text result;
    global uchar *out = text_allocate(cx, count, &result);
    if (out) append_digits(out, number, count);
    return result;
}

OUTLINED text print_uuid(kern_context *cx, numeric uuid) {
    text result;
    global uchar *out = text_allocate(cx, 36, &result);
    for (int i = 0; out && i < 32; i++) {
        if (i >= 8 && i <= 20 && i % 4 == 0) *out++ = '-';
        const uint digit = (i < 16 ? uuid.digits.high ^ 1UL << 63 : uuid.digits.low) >> (60 - 4 * (i & 15)) & 15;
        *out++ = digit + (digit < 10 ? '0' : 'a' - 10);
    }
    return result;
}
