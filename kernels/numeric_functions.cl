// Rounding and roots of numerics, and their conversions to and from floats that are particular to a database.
// requires: numeric

// Drops the digits below `scale`, which may be negative. If any was not zero, a number whose sign is `away` then
// takes a step away from zero: -1 gives the floor, 1 the ceiling, and 0 truncates.
INLINE numeric numeric_cut(kern_context *cx, numeric a, long scale, long away) {
    if (scale >= a.scale) return (numeric){numeric_digits_at(cx, a, scale), scale};
    const int dropped = a.scale - scale;
    const int128 x = magnitude_of(a.digits), unit = int128_power_of_ten(min(dropped, 38));
    division parts = {int128_of(0), x};
    if (dropped <= 19 && !x.high)
        parts = (division){{x.low / unit.low, 0}, {x.low % unit.low, 0}};
    else if (dropped <= 38)
        parts = uint256_divide(uint256_of(x), unit);
    const bool steps = !int128_is_zero(parts.remainder) && int128_sign(a.digits) == away;
    return (numeric){int128_negate_if(int128_add(parts.quotient, int128_of(steps)), a.digits.high < 0), scale};
}

INLINE int checked_scale(kern_context *cx, long scale) {
    if (scale < -38 || scale > 38) kern_fail(cx, FAULT_CANNOT_HOLD);
    return clamp(scale, -38L, 38L);
}

// Turns a negative scale into zeros.
INLINE numeric numeric_spelled_out(kern_context *cx, numeric a) {
    return a.scale < 0 ? (numeric){numeric_digits_at(cx, a, 0), 0} : a;
}

static numeric numeric_round(kern_context *cx, numeric a, long scale) {
    return numeric_spelled_out(cx, numeric_rescale(cx, a, checked_scale(cx, scale)));
}

static numeric numeric_trunc(kern_context *cx, numeric a, long scale) {
    return numeric_spelled_out(cx, numeric_cut(cx, a, checked_scale(cx, scale), 0));
}

// Rounded to `scale`, which is no less than the argument's.
OUTLINED numeric numeric_root_at(kern_context *cx, numeric a, int scale) {
    if (a.digits.high < 0) kern_fail(cx, FAULT_INVALID_ARGUMENT);
    const int shift = 2 * scale - a.scale, last = min(shift, 38);
    const uint256 square =
        uint256_product(numeric_digits_at(cx, (numeric){a.digits, last}, shift), int128_power_of_ten(last));
    // The rounded root is the greatest r for which r * (r - 1) is less than the square.
    int128 root = int128_of(0);
    for (int bit = 126; bit >= 0; bit--) {
        const int128 tried = int128_add(root, int128_shift_left(int128_of(1), bit));
        const uint256 product = uint256_product(tried, int128_subtract(tried, int128_of(1)));
        const bool ties = !int128_compare(product.high, square.high);
        if (ties ? magnitude_less(product.low, square.low) : magnitude_less(product.high, square.high)) root = tried;
    }
    return (numeric){root, scale};
}

INLINE numeric numeric_root_at_own_scale(kern_context *cx, numeric a) { return numeric_root_at(cx, a, a.scale); }

// With PostgreSQL's scale: at least 16 significant digits.
INLINE numeric numeric_sqrt(kern_context *cx, numeric a) {
    return numeric_root_at(cx, a, max(15 - 2 * leading_group(magnitude_of(a.digits), a.scale).y, a.scale));
}

// The sum's digits over count * 10^scale, rounded once. NULL for a count of zero.
OUTLINED double numeric_average(kern_context *cx, numeric sum, long count) {
    cx->gave_null |= !count;
    if (!count || int128_is_zero(sum.digits)) return 0;
    const uint256 divisor = uint256_product(int128_of(count), int128_power_of_ten(sum.scale));
    if (!int128_is_zero(divisor.high) || divisor.low.high < 0) return numeric_to_binary(sum, false) / count;
    if (int128_within(sum.digits, 53) && int128_within(divisor.low, 53))
        return (double)(long)sum.digits.low / (long)divisor.low.low;
    binary_number quotient = {magnitude_of(sum.digits), 0, false};
    return int128_sign(sum.digits) * binary_to_double(binary_divide(quotient, divisor.low), false);
}

// The conversions of DuckDB before 2.0, which round several times. `is_wide` says that the type has 128 bits.
INLINE double digits_to_double(int128 a, bool is_wide) {
    if (!is_wide) return (double)(long)a.low;
    return a.high == -1 ? -(double)~a.low - 1 : (double)a.low + (double)a.high * 0x1p64;
}

OUTLINED double numeric_to_double_by_parts(kern_context *cx, numeric a, double unit, bool is_wide) {
    if (int128_within(a.digits, 53) || !a.scale) return digits_to_double(a.digits, is_wide) / unit;
    const division parts = uint256_divide(uint256_of(magnitude_of(a.digits)), int128_power_of_ten(a.scale));
    return digits_to_double(int128_negate_if(parts.quotient, a.digits.high < 0), is_wide) +
           digits_to_double(int128_negate_if(parts.remainder, a.digits.high < 0), is_wide) / unit;
}

INLINE float digits_to_float(int128 a, bool is_wide) {
    return is_wide ? (float)digits_to_double(a, true) : (float)(long)a.low;
}

OUTLINED float numeric_to_float_by_parts(kern_context *cx, numeric a, double unit, bool is_wide) {
    const double divisor = (float)unit;
    if (int128_within(a.digits, 24) || !a.scale) return float_quotient(digits_to_float(a.digits, is_wide), divisor);
    const division parts = uint256_divide(uint256_of(magnitude_of(a.digits)), int128_power_of_ten(a.scale));
    return digits_to_float(int128_negate_if(parts.quotient, a.digits.high < 0), is_wide) +
           float_quotient(digits_to_float(int128_negate_if(parts.remainder, a.digits.high < 0), is_wide), divisor);
}

// The magnitude of a float that is whole and below 2^127.
INLINE int128 magnitude_of_whole(double x) {
    const double high = trunc(fabs(x) * 0x1p-64);
    return (int128){(ulong)(fabs(x) - high * 0x1p64), (long)high};
}

// Rounds the float product of `x` and `unit`, 10^scale. With `via_float` the digits are then rounded to a float.
INLINE numeric numeric_from_product(kern_context *cx, double x, double unit, long scale, bool via_float) {
    const double digits = via_float ? (float)round(x * unit) : round(x * unit);
    if (fabs(digits) < 1e38) return (numeric){int128_negate_if(magnitude_of_whole(digits), digits < 0), scale};
    kern_fail(cx, FAULT_OVERFLOW);
    return numeric_of(0, scale);
}

// |x| * 10^scale, exactly, rounded half to even. `x` is at least 1e-21 and the result is below 10^19.
OUTLINED ulong scaled_digits(double x, int scale) {
    const ulong mantissa = (as_ulong(x) & 0xFFFFFFFFFFFFFUL) | 1UL << 52;
    const int exponent = (as_ulong(x) >> 52 & 0x7FF) - 1075;
    const int128 up = int128_shift_left((int128){mantissa, 0}, max(exponent, 0));
    const int128 down = int128_shift_left(int128_power_of_ten(max(-scale, 0)), max(-exponent, 0));
    const division parts = uint256_divide(uint256_product(up, int128_power_of_ten(max(scale, 0))), down);
    int128 doubled = int128_shift_left(parts.remainder, 1);
    doubled.low |= parts.quotient.low & 1;
    return parts.quotient.low + magnitude_less(down, doubled);
}

// The nearest number of `count` significant digits, at most 17, without trailing zeros. Its scale may be negative.
OUTLINED numeric significant_digits(kern_context *cx, double x, int count) {
    if (!(fabs(x) >= 1e-21 && fabs(x) < 1e38)) {
        if (x != 0) kern_fail(cx, FAULT_CANNOT_HOLD);
        return numeric_of(0, 0);
    }
    // The binary exponent gives the decimal one, or one less.
    int scale = count - 1 - (((int)(as_ulong(x) >> 52 & 0x7FF) - 1023) * 1233 >> 12);
    ulong digits;
    for (int tries = 0; tries < 2 && (digits = scaled_digits(x, scale)) > ulong_power_of_ten(count); tries++) scale--;
    for (; digits && digits % 10 == 0; scale--) digits /= 10;
    return numeric_of(x < 0 ? -(long)digits : digits, scale);
}

INLINE numeric numeric_from_digits(kern_context *cx, double x, long count) {
    return numeric_spelled_out(cx, significant_digits(cx, x, count));
}
