// Functions of floats, and the bits of integers.
// requires: outlined

#define MATH_FUNCTION(name) \
    INLINE double math_##name(kern_context *cx, double x) { return name(x); }

MATH_FUNCTION(fabs)
MATH_FUNCTION(floor)
MATH_FUNCTION(ceil)
MATH_FUNCTION(trunc)
MATH_FUNCTION(rint)
MATH_FUNCTION(round)
MATH_FUNCTION(sqrt)
MATH_FUNCTION(cbrt)
MATH_FUNCTION(exp)
MATH_FUNCTION(log)
MATH_FUNCTION(log2)
MATH_FUNCTION(sin)
MATH_FUNCTION(cos)
MATH_FUNCTION(tan)
MATH_FUNCTION(asin)
MATH_FUNCTION(acos)
MATH_FUNCTION(atan)
MATH_FUNCTION(sinh)
MATH_FUNCTION(cosh)
MATH_FUNCTION(tanh)

INLINE double math_cot(kern_context *cx, double x) { return 1 / tan(x); }
INLINE double math_atan2(kern_context *cx, double y, double x) { return atan2(y, x); }
INLINE long math_sign(kern_context *cx, double x) { return (x > 0) - (x < 0); }
INLINE bool math_isnan(kern_context *cx, double x) { return isnan(x); }
INLINE bool math_isinf(kern_context *cx, double x) { return isinf(x); }
INLINE bool math_isfinite(kern_context *cx, double x) { return isfinite(x); }

// Where a function leaves its domain or range, most databases raise an error. These two let them decide.
INLINE double math_finite(kern_context *cx, double result, double x) {
    if (!isfinite(result) && !isnan(x)) kern_fail(cx, FAULT_CANNOT_HOLD);
    return result;
}

INLINE double math_not_underflowed(kern_context *cx, double result, double x) {
    if (fabs(result) < DBL_MIN && x != 0) kern_fail(cx, FAULT_CANNOT_HOLD);
    return result;
}

INLINE double math_divisor(kern_context *cx, double x) {
    if (x == 0) kern_fail(cx, FAULT_CANNOT_HOLD);
    return x;
}

INLINE double math_fmod(kern_context *cx, double x, double y) { return fmod(x, y); }

// OpenCL may be a few units off even where the power is a whole number, which floor() would make a gross error.
OUTLINED double math_pow(kern_context *cx, double x, double y) {
    if (y == 2) return x * x;
    if (y == 1) return x;
    if (y == 0.5 && x > 0) return sqrt(x);
    if (x == trunc(x) && y == trunc(y) && fabs(y) < 64) {
        double power = 1;
        bool is_exact = true;
        for (int count = fabs(y); count > 0; count--) {
            is_exact &= fma(power, x, -(power * x)) == 0;
            power *= x;
        }
        if (is_exact) return y < 0 ? 1 / power : power;
    }
    return pow(x, y);
}

OUTLINED double math_log10(kern_context *cx, double x) {
    const double result = log10(x), whole = rint(result);
    return fabs(result - whole) < 1e-12 && x == math_pow(cx, 10, whole) ? whole : result;
}

// The next three take `unit`, 10^|digits|, and `up`, which says that the digits follow the point.
INLINE double scale_back(double whole, double x, double unit, bool up) {
    const double result = up ? whole / unit : whole * unit;
    return isfinite(result) ? result : x;
}

INLINE double math_trunc_digits(kern_context *cx, double x, double unit, bool up) {
    return math_finite(cx, scale_back(trunc(up ? x * unit : x / unit), x, unit, up), up ? NAN : x);
}

INLINE double math_round_digits(kern_context *cx, double x, double unit, bool up) {
    return math_finite(cx, scale_back(round(up ? x * unit : x / unit), x, unit, up), up ? NAN : x);
}

// A product that became a tie only by its own rounding is no tie.
INLINE double math_round_digits_exactly(kern_context *cx, double x, double unit, bool up) {
    const double scaled = x * unit, lost = fma(x, unit, -scaled);
    if (up && fabs(scaled - trunc(scaled)) == 0.5 && (x > 0 ? lost < 0 : lost > 0)) return trunc(scaled) / unit;
    return math_round_digits(cx, x, unit, up);
}

INLINE long bits_and(kern_context *cx, long a, long b) { return a & b; }
INLINE long bits_or(kern_context *cx, long a, long b) { return a | b; }
INLINE long bits_xor(kern_context *cx, long a, long b) { return a ^ b; }

// As the processor does it: in at least 32 bits, the count modulo that width, the result cut to `bits`.
INLINE long bits_left_wrapping(kern_context *cx, long a, long count, long bits) {
    return (long)((ulong)a << (count & (max(bits, 32L) - 1)) << (64 - bits)) >> (64 - bits);
}

INLINE long bits_right_wrapping(kern_context *cx, long a, long count, long bits) {
    return a >> (count & (max(bits, 32L) - 1));
}

INLINE long bits_left_checked(kern_context *cx, long a, long count, long bits) {
    if (a >= 0 && count >= 0 && (!a || (count < bits && !(a >> (bits - 1 - count))))) return a << count;
    kern_fail(cx, FAULT_OVERFLOW);
    return 0;
}

INLINE long bits_right_checked(kern_context *cx, long a, long count, long bits) {
    return count < 0 || count >= bits ? 0 : a >> count;
}
