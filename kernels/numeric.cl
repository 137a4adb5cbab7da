// Exact arithmetic on 128-bit integers and on numerics. A magnitude is an int128 read as unsigned.
// requires: outlined

INLINE int128 int128_add(int128 a, int128 b) {
    const ulong low = a.low + b.low;
    return (int128){low, (long)((ulong)a.high + (ulong)b.high + (low < a.low))};
}

INLINE int128 int128_subtract(int128 a, int128 b) {
    return (int128){a.low - b.low, (long)((ulong)a.high - (ulong)b.high - (a.low < b.low))};
}

INLINE int128 int128_negate(int128 a) { return int128_subtract(int128_of(0), a); }
INLINE int128 int128_product(long a, long b) { return (int128){(ulong)a * (ulong)b, mul_hi(a, b)}; }
INLINE int128 magnitude_product(ulong a, ulong b) { return (int128){a * b, (long)mul_hi(a, b)}; }

INLINE int128 int128_multiply(int128 a, int128 b) {
    return (int128){a.low * b.low, (long)(mul_hi(a.low, b.low) + a.low * (ulong)b.high + (ulong)a.high * b.low)};
}

INLINE int int128_compare(int128 a, int128 b) {
    return a.high != b.high ? (a.high > b.high) - (a.high < b.high) : (a.low > b.low) - (a.low < b.low);
}

// `bits` is 0 to 127, here and in the next function. OpenCL takes a shift count modulo 64.
INLINE int128 int128_shift_left(int128 a, int bits) {
    const ulong low = a.low << bits;
    return bits & 64 ? (int128){0, (long)low} : (int128){low, (long)((ulong)a.high << bits | a.low >> 1 >> ~bits)};
}

INLINE int128 magnitude_shift_right(int128 a, int bits) {
    const ulong high = (ulong)a.high >> bits;
    return bits & 64 ? (int128){high, 0} : (int128){a.low >> bits | (ulong)a.high << 1 << ~bits, (long)high};
}

INLINE bool int128_fits_long(int128 a) { return a.high == (long)a.low >> 63; }
INLINE bool int128_is_zero(int128 a) { return !(a.low | (ulong)a.high); }
INLINE int int128_sign(int128 a) { return a.high < 0 ? -1 : !int128_is_zero(a); }
INLINE int128 int128_negate_if(int128 a, bool negative) { return negative ? int128_negate(a) : a; }
INLINE int128 magnitude_of(int128 a) { return int128_negate_if(a, a.high < 0); }
INLINE int magnitude_bits(int128 a) { return a.high ? 128 - (int)clz(a.high) : 64 - (int)clz(a.low); }

INLINE bool magnitude_less(int128 a, int128 b) {
    return a.high != b.high ? (ulong)a.high < (ulong)b.high : a.low < b.low;
}

// `n` is 0 to 19.
INLINE ulong ulong_power_of_ten(int n) {
    const uint small = (n & 1 ? 10 : 1) * (n & 2 ? 100 : 1) * (n & 4 ? 10000 : 1);
    return small * (n & 16 ? 10000000000000000UL : n & 8 ? 100000000UL : 1UL);
}

// `n` is 0 to 38.
INLINE int128 int128_power_of_ten(int n) {
    return n < 20 ? (int128){ulong_power_of_ten(n), 0}
                  : magnitude_product(ulong_power_of_ten(19), ulong_power_of_ten(n - 19));
}

// How many decimal digits it has; none for zero.
INLINE int magnitude_digits(int128 a) {
    const int at_least = magnitude_bits(a) * 1233 >> 12;  // 1233 / 4096 is just under log10(2)
    return at_least + !magnitude_less(a, int128_power_of_ten(at_least));
}

typedef struct {
    int128 low, high;
} uint256;

INLINE uint256 uint256_of(int128 magnitude) { return (uint256){magnitude, int128_of(0)}; }

OUTLINED uint256 uint256_product(int128 a, int128 b) {
    const int128 lowest = magnitude_product(a.low, b.low);
    const int128 first = int128_add(magnitude_product(a.low, b.high), (int128){lowest.high, 0});
    const int128 second = int128_add(magnitude_product(a.high, b.low), (int128){first.low, 0});
    const int128 carried = int128_add((int128){first.high, 0}, (int128){second.high, 0});
    return (uint256){{lowest.low, (long)second.low}, int128_add(magnitude_product(a.high, b.high), carried)};
}

typedef struct {
    int128 quotient, remainder;
} division;

// The divisor is at most 2^127 and exceeds `dividend.high`, so that the quotient has at most 128 bits.
OUTLINED division uint256_divide(uint256 dividend, int128 divisor) {
    const bool is_narrow = int128_is_zero(dividend.high);
    if (is_narrow && !dividend.low.high && !divisor.high)
        return (division){{dividend.low.low / divisor.low, 0}, {dividend.low.low % divisor.low, 0}};
    const int bits = is_narrow ? magnitude_bits(dividend.low) : 128 + magnitude_bits(dividend.high);
    const int steps = clamp(bits - magnitude_bits(divisor) + 1, 1, 128);
    // The dividend's remaining bits leave `quotient` at the top as the quotient's own come in at the bottom.
    int128 quotient = int128_shift_left(dividend.low, 128 - steps);
    int128 remainder = int128_add(int128_shift_left(dividend.high, 128 - steps),
                                  magnitude_shift_right(magnitude_shift_right(dividend.low, 1), steps - 1));
    for (int step = 0; step < steps; step++) {
        remainder = int128_shift_left(remainder, 1);
        remainder.low |= quotient.high < 0;
        const bool goes = !magnitude_less(remainder, divisor);
        remainder = goes ? int128_subtract(remainder, divisor) : remainder;
        quotient = int128_shift_left(quotient, 1);
        quotient.low |= goes;
    }
    return (division){quotient, remainder};
}

// Half away from zero.
INLINE int128 division_rounded(division result, int128 divisor) {
    const bool up = !magnitude_less(int128_shift_left(result.remainder, 1), divisor);
    return int128_add(result.quotient, int128_of(up));
}

INLINE int128 int128_signed(kern_context *cx, uint256 magnitude, bool negative) {
    const int128 result = int128_negate_if(magnitude.low, negative);
    if (!int128_is_zero(magnitude.high) || int128_sign(result) == (negative ? 1 : -1)) kern_fail(cx, FAULT_CANNOT_HOLD);
    return result;
}

INLINE int128 int128_multiply_checked(kern_context *cx, int128 a, int128 b) {
    if (int128_fits_long(a) && int128_fits_long(b)) return int128_product(a.low, b.low);
    return int128_signed(cx, uint256_product(magnitude_of(a), magnitude_of(b)), (a.high ^ b.high) < 0);
}

// The digits of `a` at a scale no less than its own.
INLINE int128 numeric_digits_at(kern_context *cx, numeric a, int scale) {
    if (scale == a.scale) return a.digits;
    if (scale - a.scale > 38 && !int128_is_zero(a.digits)) kern_fail(cx, FAULT_CANNOT_HOLD);
    return int128_multiply_checked(cx, a.digits, int128_power_of_ten(min(scale - a.scale, 38)));
}

INLINE numeric numeric_negate(numeric a) { return (numeric){int128_negate(a.digits), a.scale}; }

INLINE numeric numeric_add(kern_context *cx, numeric a, numeric b) {
    const int scale = a.scale > b.scale ? a.scale : b.scale;
    const int128 x = numeric_digits_at(cx, a, scale), y = numeric_digits_at(cx, b, scale), sum = int128_add(x, y);
    if (((x.high ^ sum.high) & (y.high ^ sum.high)) < 0) kern_fail(cx, FAULT_CANNOT_HOLD);
    return (numeric){sum, scale};
}

INLINE numeric numeric_subtract(kern_context *cx, numeric a, numeric b) {
    const int scale = a.scale > b.scale ? a.scale : b.scale;
    const int128 x = numeric_digits_at(cx, a, scale), y = numeric_digits_at(cx, b, scale);
    const int128 difference = int128_subtract(x, y);
    if (((x.high ^ y.high) & (x.high ^ difference.high)) < 0) kern_fail(cx, FAULT_CANNOT_HOLD);
    return (numeric){difference, scale};
}

INLINE numeric numeric_multiply(kern_context *cx, numeric a, numeric b) {
    return (numeric){int128_multiply_checked(cx, a.digits, b.digits), a.scale + b.scale};
}

// Divides the magnitudes at the given common scale.
INLINE division numeric_division(kern_context *cx, numeric a, numeric b, int scale) {
    const int128 x = numeric_digits_at(cx, a, scale), y = numeric_digits_at(cx, b, scale);
    if (int128_is_zero(b.digits)) kern_fail(cx, FAULT_DIVISION_BY_ZERO);
    return uint256_divide(uint256_of(magnitude_of(x)), int128_is_zero(y) ? int128_of(1) : magnitude_of(y));
}

INLINE numeric numeric_modulo(kern_context *cx, numeric a, numeric b) {
    const int scale = a.scale > b.scale ? a.scale : b.scale;
    return (numeric){int128_negate_if(numeric_division(cx, a, b, scale).remainder, a.digits.high < 0), scale};
}

INLINE numeric numeric_quotient(kern_context *cx, numeric a, numeric b) {
    const int128 quotient = numeric_division(cx, a, b, a.scale > b.scale ? a.scale : b.scale).quotient;
    return (numeric){int128_signed(cx, uint256_of(quotient), (a.digits.high ^ b.digits.high) < 0), 0};
}

// PostgreSQL holds a number in base 10,000. Returns the first digit in that base (x) and its exponent (y).
OUTLINED int2 leading_group(int128 magnitude, int scale) {
    if (int128_is_zero(magnitude)) return (int2)(0, 0);
    const int weight = (magnitude_digits(magnitude) - 1 - scale) >> 2, below = 4 * weight + scale;
    if (below <= 0) return (int2)((int)(magnitude.low * ulong_power_of_ten(-below)), weight);
    return (int2)((int)uint256_divide(uint256_of(magnitude), int128_power_of_ten(below)).quotient.low, weight);
}

// The quotient has at least 16 significant digits, and no less a scale than either operand.
OUTLINED numeric numeric_divide(kern_context *cx, numeric a, numeric b) {
    const int128 x = magnitude_of(a.digits), y = magnitude_of(b.digits);
    if (int128_is_zero(y)) {
        kern_fail(cx, FAULT_DIVISION_BY_ZERO);
        return a;
    }
    const int2 first = leading_group(x, a.scale), second = leading_group(y, b.scale);
    const int scale = max(16 - 4 * (first.y - second.y - (first.x <= second.x)), max(a.scale, b.scale));
    const int shift = scale - a.scale + b.scale, last = min(shift, 38);
    const uint256 dividend =
        uint256_product(numeric_digits_at(cx, (numeric){x, last}, shift), int128_power_of_ten(last));
    if (scale > 1000 || !magnitude_less(int128_shift_left(dividend.high, 1), y)) {
        kern_fail(cx, FAULT_CANNOT_HOLD);
        return a;
    }
    const int128 quotient = division_rounded(uint256_divide(dividend, y), y);
    return (numeric){int128_signed(cx, uint256_of(quotient), (a.digits.high ^ b.digits.high) < 0), scale};
}

// Orders a * 10^shift against b.
OUTLINED int int128_compare_shifted(int128 a, int shift, int128 b) {
    const int sign = int128_sign(a), other = int128_sign(b);
    if (sign != other) return sign > other ? 1 : -1;
    const uint256 x = uint256_product(magnitude_of(a), int128_power_of_ten(min(shift, 38)));
    if (shift > 38 || !int128_is_zero(x.high)) return sign;
    return sign * (magnitude_less(magnitude_of(b), x.low) - magnitude_less(x.low, magnitude_of(b)));
}

INLINE int numeric_compare(numeric a, numeric b) {
    if (a.scale == b.scale) return int128_compare(a.digits, b.digits);
    const bool swap = a.scale > b.scale;
    const int shift = swap ? a.scale - b.scale : b.scale - a.scale;
    const int128 coarse = swap ? b.digits : a.digits, fine = swap ? a.digits : b.digits;
    const int order = shift <= 18 && int128_fits_long(coarse)
                          ? int128_compare(int128_product(coarse.low, ulong_power_of_ten(shift)), fine)
                          : int128_compare_shifted(coarse, shift, fine);
    return swap ? -order : order;
}

// Rounds half away from zero.
INLINE numeric numeric_rescale(kern_context *cx, numeric a, int scale) {
    if (scale >= a.scale) return (numeric){numeric_digits_at(cx, a, scale), scale};
    const int dropped = a.scale - scale;
    if (dropped > 38) return numeric_of(0, scale);
    const int128 x = magnitude_of(a.digits), unit = int128_power_of_ten(dropped);
    const int128 rounded = dropped <= 18 && int128_fits_long(x)
                               ? int128_of((x.low + unit.low / 2) / unit.low)
                               : division_rounded(uint256_divide(uint256_of(x), unit), unit);
    return (numeric){int128_negate_if(rounded, a.digits.high < 0), scale};
}

// magnitude * 2^exponent, and a little more if `is_inexact`. The magnitude is not zero.
typedef struct {
    int128 magnitude;
    int exponent;
    bool is_inexact;
} binary_number;

// The quotient keeps at least 127 bits. The divisor is below 2^127.
OUTLINED binary_number binary_divide(binary_number a, int128 divisor) {
    const int up = 128 - magnitude_bits(a.magnitude), down = 129 - magnitude_bits(divisor);
    const int128 top = int128_shift_left(a.magnitude, up);
    const int128 high = magnitude_shift_right(magnitude_shift_right(top, 1), down - 1);
    const division result = uint256_divide((uint256){int128_shift_left(top, 128 - down), high}, divisor);
    return (binary_number){result.quotient, a.exponent - up - 128 + down,
                           a.is_inexact || !int128_is_zero(result.remainder)};
}

// With `for_float` it rounds to an odd last bit, after which rounding to a float is as good as rounding only once.
OUTLINED double binary_to_double(binary_number a, bool for_float) {
    const int up = 128 - magnitude_bits(a.magnitude);
    const int128 top = int128_shift_left(a.magnitude, up);
    const ulong bits = (ulong)top.high | (a.is_inexact || top.low);
    return ldexp((double)(for_float && bits & 2047 ? (bits & ~2047UL) | 2048 : bits), a.exponent + 64 - up);
}

OUTLINED double numeric_to_binary(numeric a, bool for_float) {
    if (int128_is_zero(a.digits)) return 0;
    // 10^scale is 2^scale * 5^scale, and 5^54 is the greatest power that one division takes.
    binary_number value = {magnitude_of(a.digits), -a.scale, false};
    for (int left = a.scale; left > 0; left -= 54) {
        int128 divisor = int128_of(1);
        for (int count = min(left, 54); count > 0; count--)
            divisor = int128_add(int128_shift_left(divisor, 2), divisor);
        value = binary_divide(value, divisor);
    }
    return int128_sign(a.digits) * binary_to_double(value, for_float);
}

INLINE bool int128_within(int128 a, int bits) { return int128_fits_long(a) && a.low + (1UL << bits) <= 2UL << bits; }

INLINE double numeric_to_double(numeric a) {
    if (a.scale > 18 || !int128_within(a.digits, 53)) return numeric_to_binary(a, false);
    return (double)(long)a.digits.low / (double)(long)ulong_power_of_ten(a.scale);
}

INLINE float numeric_to_float(numeric a) {
    if (a.scale > 10 || !int128_within(a.digits, 24)) return (float)numeric_to_binary(a, true);
    return float_quotient((long)a.digits.low, (long)ulong_power_of_ten(a.scale));
}

// Gives equal numbers the same digits and scale: 38 digits, or none. 39 digits stay unless the last is a zero.
OUTLINED numeric numeric_normalize(numeric a) {
    if (int128_is_zero(a.digits)) return numeric_of(0, 0);
    const int missing = 38 - magnitude_digits(magnitude_of(a.digits));
    if (missing >= 0) return (numeric){int128_multiply(a.digits, int128_power_of_ten(missing)), a.scale + missing};
    const division tenth = uint256_divide(uint256_of(magnitude_of(a.digits)), int128_of(10));
    return tenth.remainder.low ? a : (numeric){int128_negate_if(tenth.quotient, a.digits.high < 0), a.scale - 1};
}
