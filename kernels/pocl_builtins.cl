// OpenCL's built-in functions, for PoCL. Its compiler spends nearly half of a build reading the declarations of all of
// them for every vector width. The loader switches that header off, and puts this in its place.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define BUILTIN __attribute__((overloadable))
#define CONSTANT_BUILTIN __attribute__((overloadable, const))

CONSTANT_BUILTIN size_t get_global_id(uint), get_global_size(uint), get_group_id(uint), get_num_groups(uint);
CONSTANT_BUILTIN size_t get_local_id(uint), get_local_size(uint);
BUILTIN __attribute__((convergent)) void barrier(cl_mem_fence_flags);

#define DECLARE_FOR_NUMBER(T)                                           \
    CONSTANT_BUILTIN T min(T, T), max(T, T), clamp(T, T, T);            \
    CONSTANT_BUILTIN float convert_float_rte(T);                        \
    CONSTANT_BUILTIN double convert_double_rte(T);                      \
    BUILTIN __attribute__((pure)) T##3 vload3(size_t, const global T *); \
    BUILTIN __attribute__((pure)) T##4 vload4(size_t, const global T *); \
    BUILTIN __attribute__((pure)) T##8 vload8(size_t, const global T *);

#define DECLARE_FOR_INTEGER(T, U)                                                     \
    DECLARE_FOR_NUMBER(T)                                                             \
    CONSTANT_BUILTIN T clz(T), popcount(T), mul_hi(T, T), add_sat(T, T), sub_sat(T, T); \
    CONSTANT_BUILTIN U abs(T);

#define DECLARE_FOR_FLOAT(T)                                                                                    \
    DECLARE_FOR_NUMBER(T)                                                                                       \
    CONSTANT_BUILTIN T fabs(T), floor(T), ceil(T), trunc(T), rint(T), round(T), sqrt(T), cbrt(T), exp(T), log(T); \
    CONSTANT_BUILTIN T log2(T), log10(T), sin(T), cos(T), tan(T), asin(T), acos(T), atan(T), sinh(T), cosh(T);    \
    CONSTANT_BUILTIN T tanh(T), atan2(T, T), pow(T, T), fmod(T, T), fma(T, T, T), ldexp(T, int);                  \
    CONSTANT_BUILTIN int ilogb(T), isfinite(T), isinf(T), isnan(T), signbit(T);

#define DECLARE_ATOMICS_IN(SPACE, P, T)                                                           \
    BUILTIN T P##_inc(volatile SPACE T *), P##_cmpxchg(volatile SPACE T *, T, T);                 \
    BUILTIN T P##_add(volatile SPACE T *, T), P##_xchg(volatile SPACE T *, T);                    \
    BUILTIN T P##_min(volatile SPACE T *, T), P##_max(volatile SPACE T *, T);                     \
    BUILTIN T P##_and(volatile SPACE T *, T), P##_or(volatile SPACE T *, T);
#define DECLARE_ATOMICS(P, T) DECLARE_ATOMICS_IN(global, P, T) DECLARE_ATOMICS_IN(local, P, T)

DECLARE_FOR_INTEGER(char, uchar)
DECLARE_FOR_INTEGER(uchar, uchar)
DECLARE_FOR_INTEGER(short, ushort)
DECLARE_FOR_INTEGER(ushort, ushort)
DECLARE_FOR_INTEGER(int, uint)
DECLARE_FOR_INTEGER(uint, uint)
DECLARE_FOR_INTEGER(long, ulong)
DECLARE_FOR_INTEGER(ulong, ulong)
DECLARE_FOR_FLOAT(float)
DECLARE_FOR_FLOAT(double)
DECLARE_ATOMICS(atomic, int)
DECLARE_ATOMICS(atomic, uint)
DECLARE_ATOMICS(atom, long)
DECLARE_ATOMICS(atom, ulong)
