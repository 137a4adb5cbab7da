// Appends bytes, and then zeros, to each of up to sixteen buffers. Neighbouring work-groups take different buffers.

#define TILE_BYTES 4096L  // as in store/runs.py

typedef struct {
    long at;       // in the target
    long source;   // among the parameters' bytes
    long length;   // of the content
    long padded;   // its length with the zeros
    long shares;   // whether the first byte holds bits already
} Append;

kernel void run(global const long *parameters, uint count,
                global uchar *t0, global uchar *t1, global uchar *t2, global uchar *t3,
                global uchar *t4, global uchar *t5, global uchar *t6, global uchar *t7,
                global uchar *t8, global uchar *t9, global uchar *t10, global uchar *t11,
                global uchar *t12, global uchar *t13, global uchar *t14, global uchar *t15) {
    const uint n = get_group_id(0) % count;
    const Append append = ((global const Append *)parameters)[n];
    global uchar *low = n == 0 ? t0 : n == 1 ? t1 : n == 2 ? t2 : n == 3 ? t3 : n == 4 ? t4 : n == 5 ? t5 : n == 6 ? t6 : t7;
    global uchar *high =
        n == 8 ? t8 : n == 9 ? t9 : n == 10 ? t10 : n == 11 ? t11 : n == 12 ? t12 : n == 13 ? t13 : n == 14 ? t14 : t15;
    global uchar *target = (n < 8 ? low : high) + append.at;
    global const uchar *content = (global const uchar *)parameters + append.source;
    const long first = (long)(get_group_id(0) / count) * TILE_BYTES, end = min(first + TILE_BYTES, append.padded);
    for (long i = first + get_local_id(0); i < end; i += get_local_size(0)) {
        const uchar kept = i == 0 && append.shares ? target[0] : 0;
        target[i] = i < append.length ? content[i] | kept : 0;
    }
}
