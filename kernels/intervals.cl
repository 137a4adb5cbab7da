// Arithmetic on intervals, whose months, days and microseconds never carry upwards.
// requires: time

// The extremes are left out: they are where saturating arithmetic ends up, and PostgreSQL's infinities.
INLINE interval interval_from_parts(kern_context *cx, long months, long days, long microseconds) {
    return (interval){checked_between(cx, microseconds, LONG_MIN + 2, LONG_MAX - 1),
                      checked_between(cx, days, -INT_MAX, INT_MAX), checked_between(cx, months, -INT_MAX, INT_MAX)};
}

INLINE long interval_months(kern_context *cx, interval a) { return a.months; }
INLINE long interval_days(kern_context *cx, interval a) { return a.days; }
INLINE long interval_microseconds(kern_context *cx, interval a) { return a.microseconds; }

INLINE interval interval_add(kern_context *cx, interval a, interval b) {
    return interval_from_parts(cx, (long)a.months + b.months, (long)a.days + b.days,
                               add_sat(a.microseconds, b.microseconds));
}

INLINE interval interval_negate(kern_context *cx, interval a) {
    return interval_from_parts(cx, -(long)a.months, -(long)a.days, sub_sat(0L, a.microseconds));
}

// Past 2^53 microseconds, or 285 years, databases that multiply floats and those that multiply integers part ways.
INLINE long checked_whole(kern_context *cx, double value) {
    if (!(fabs(value) < 0x1p53)) kern_fail(cx, FAULT_CANNOT_HOLD);
    return fabs(value) < 0x1p53 ? (long)value : 0;
}

INLINE double round_to_millionths(double value) { return rint(value * 1e6) / 1e6; }

// A month's fraction becomes days, at 30 a month, and a day's fraction becomes time.
OUTLINED interval interval_from_fractions(kern_context *cx, double months, double days, double microseconds) {
    if (months == trunc(months) && days == trunc(days))
        return interval_from_parts(cx, checked_whole(cx, months), checked_whole(cx, days),
                                   checked_whole(cx, rint(microseconds)));
    const double spilled = round_to_millionths((months - trunc(months)) * 30);
    const double seconds = round_to_millionths((days - trunc(days) + spilled - trunc(spilled)) * 86400);
    const double carried = trunc(seconds / 86400);
    return interval_from_parts(cx, checked_whole(cx, months), checked_whole(cx, trunc(days) + carried + trunc(spilled)),
                               checked_whole(cx, rint(microseconds + (seconds - carried * 86400) * 1e6)));
}

INLINE interval interval_multiply(kern_context *cx, interval a, double factor) {
    return interval_from_fractions(cx, a.months * factor, a.days * factor, a.microseconds * factor);
}

INLINE interval interval_divide(kern_context *cx, interval a, double divisor) {
    if (divisor == 0) kern_fail(cx, FAULT_CANNOT_HOLD);
    return interval_from_fractions(cx, a.months / divisor, a.days / divisor, a.microseconds / divisor);
}
