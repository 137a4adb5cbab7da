// SQL values on the device: their C types, the pg_*_t templates, and the state of a work-item.
//
// A library function takes `kern_context *cx` and then its arguments, none of them NULL, as these types:
//
//     boolean                                                   bool
//     integers up to int8, date, time, timestamp(tz), enum      long
//     numeric, uint8, int16, uuid                               numeric
//     float4, float8                                            float, double
//     text, bytes                                               text
//     interval                                                  interval
//
// It returns its result the same way. The generator deals with NULL arguments.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
// A fused multiply-add rounds once where the database rounds twice.
#pragma OPENCL FP_CONTRACT OFF

// Oclgrind cannot run what the inliner leaves behind.
#ifdef STROM_CHECK_RACES
#define INLINE static
#else
#define INLINE static inline __attribute__((always_inline))
#endif

// Why a kernel gave up, least grave first. codegen/faults.py has the same list.
#define FAULT_SCRATCH_FULL 1
#define FAULT_CANNOT_HOLD 2  // the database may well have an answer, but the device cannot give it
#define FAULT_TOO_MANY_ROWS 3
#define FAULT_INVALID_ARGUMENT 4
#define FAULT_OVERFLOW 5
#define FAULT_DIVISION_BY_ZERO 6

typedef struct {
    uint fault;
    bool gave_null;  // set by a library function whose result is NULL; the generator reads and clears it
    global uchar *scratch;
    ulong scratch_size;
    volatile global ulong *scratch_used;
    // Cores that share a counter wait for each other, so on a CPU a work-item takes more bytes than it needs at once.
    uint most_spare, spare;
    ulong spare_start, taken;
} kern_context;

// After a fault the statement runs in the database, so the caller may return any value that is safe to use.
INLINE void kern_fail(kern_context *cx, uint fault) { cx->fault = max(cx->fault, fault); }

typedef struct {
    ulong low;
    long high;
} int128;

// digits / 10^scale. The scale is never negative, and is also the one that the value is shown with.
typedef struct {
    int128 digits;
    int scale;
} numeric;

typedef struct {
    long microseconds;
    int days;
    int months;
} interval;

// `place` names the same bytes in a way that outlives a launch, which a pointer does not: the number of their
// buffer (a heap) times 2^TEXT_OFFSET_BITS, plus their offset in it. Heap 0 is the scratch buffer.
typedef struct {
    global const uchar *bytes;
    uint length;
    ulong place;
} text;

#define TEXT_OFFSET_BITS 34
#define TEXT_LENGTH_BITS 21

INLINE int128 int128_of(long value) { return (int128){(ulong)value, value >> 63}; }
INLINE numeric numeric_of(long digits, int scale) { return (numeric){int128_of(digits), scale}; }

INLINE text text_slice(text whole, uint start, uint length) {
    return (text){whole.bytes + start, length, whole.place + start};
}

#ifdef STROM_PTX
// A bit for each of the warp's `lanes` whose value is not 0.
INLINE uint lanes_with(uint lanes, uint value) {
    uint found;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, %2; }"
                     : "=r"(found) : "r"(value), "r"(lanes));
    return found;
}

INLINE uint value_in_lane(uint lanes, uint value, uint lane) {
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(value) : "r"(lane), "r"(lanes));
    return value;
}

// Atomics on one word take turns, so the lanes that arrive together add up their amounts, bit by bit, and make one.
INLINE ulong counter_add(volatile global ulong *counter, uint amount) {
    uint lanes, lower, before = 0, total = 0;
    __asm__ volatile("activemask.b32 %0;" : "=r"(lanes));
    __asm__("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
    for (uint bit = 0; lanes_with(lanes, amount >> bit); bit++) {
        const uint odd = lanes_with(lanes, amount >> bit & 1);
        before += popcount(odd & lower) << bit;
        total += popcount(odd) << bit;
    }
    const uint last = 31 - clz(lanes);
    const ulong start = popcount(lower) == last ? atom_add(counter, (ulong)total) : 0;
    return ((ulong)value_in_lane(lanes, start >> 32, last) << 32 | value_in_lane(lanes, start, last)) + before;
}
#else
INLINE ulong counter_add(volatile global ulong *counter, uint amount) { return atom_add(counter, (ulong)amount); }
#endif

// Makes room for a new string and returns where to write it. Without room it returns 0 and an empty `result`.
INLINE global uchar *text_allocate(kern_context *cx, ulong length, text *result) {
    *result = (text){cx->scratch, 0, 0};
    if (length >> TEXT_LENGTH_BITS) {
        kern_fail(cx, FAULT_CANNOT_HOLD);
        return 0;
    }
    ulong start = cx->spare_start;
    if (!cx->most_spare || length > cx->spare) {
        const uint spare = min(cx->taken / 8, (ulong)cx->most_spare);
        start = counter_add(cx->scratch_used, length + spare);
        if (start + length + spare > cx->scratch_size) {
            kern_fail(cx, FAULT_SCRATCH_FULL);
            return 0;
        }
        for (uint i = 0; i < spare; i++) cx->scratch[start + length + i] = 0;  // The host may decode the gaps too.
        cx->spare = length + spare;
        cx->taken += cx->spare;
    }
    cx->spare -= length;
    cx->spare_start = start + length;
    *result = (text){cx->scratch + start, (uint)length, start};
    return cx->scratch + start;
}

// A value that may be NULL. A NULL's `value` means nothing, but is always safe to read.
#define PG_TYPE(name, base)                                                                       \
    typedef struct {                                                                              \
        base value;                                                                               \
        bool isnull;                                                                              \
    } pg_##name##_t;                                                                              \
    INLINE pg_##name##_t pg_##name(base value, bool isnull) { return (pg_##name##_t){value, isnull}; }

// Orders are -1, 0 or 1.
#define PG_INTEGER_TYPE(name, base) \
    PG_TYPE(name, base)             \
    INLINE int name##_compare(base a, base b) { return (a > b) - (a < b); }

// NaN equals itself and exceeds everything else.
#define PG_FLOAT_TYPE(name, base)                                        \
    PG_TYPE(name, base)                                                  \
    INLINE int name##_compare(base a, base b) {                          \
        return a != a || b != b ? (a != a) - (b != b) : (a > b) - (a < b); \
    }

// The correctly rounded quotient of two floats. A device's own division of floats may be 2.5 units in the last place
// off. Without `volatile`, NVIDIA's compiler sees that the doubles are needless in theory, and divides floats.
INLINE float float_quotient(double a, double b) {
    volatile double quotient = a / b;
    return (float)quotient;
}

PG_TYPE(bool, bool)
PG_INTEGER_TYPE(int2, short)
PG_INTEGER_TYPE(int4, int)
PG_INTEGER_TYPE(int8, long)
PG_INTEGER_TYPE(date, int)
PG_INTEGER_TYPE(timestamp, long)
PG_FLOAT_TYPE(float4, float)
PG_FLOAT_TYPE(float8, double)
PG_TYPE(numeric, numeric)
PG_TYPE(interval, interval)
PG_TYPE(text, text)

INLINE bool pg_is_true(pg_bool_t a) { return a.value & !a.isnull; }
INLINE bool pg_is_false(pg_bool_t a) { return !a.value & !a.isnull; }

INLINE pg_bool_t pg_and(pg_bool_t a, pg_bool_t b) {
    const bool is_false = pg_is_false(a) | pg_is_false(b);
    return pg_bool(!is_false, !is_false & (a.isnull | b.isnull));
}

INLINE pg_bool_t pg_or(pg_bool_t a, pg_bool_t b) {
    const bool is_true = pg_is_true(a) | pg_is_true(b);
    return pg_bool(is_true, !is_true & (a.isnull | b.isnull));
}
