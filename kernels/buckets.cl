// Says which part of a partitioned result a row belongs to. Equal values agree, whatever their stored form.
// requires: strings

#define BUCKET_BITS 12  // as in plan/buckets.py

INLINE long bucket_of_float(kern_context *cx, double value) { return hash_step(1, double_key(value)) >> (64 - BUCKET_BITS); }
INLINE long bucket_of_text(kern_context *cx, text value) { return hash_step(1, text_hash(value)) >> (64 - BUCKET_BITS); }

// These never decrease as the value grows.
INLINE long rank_of_float(kern_context *cx, double value) { return double_key(value) >> 2; }

INLINE long rank_of_text(kern_context *cx, text value) {
    long rank = 0;
    for (uint i = 0; i < 7; i++) rank = rank << 8 | (i < value.length ? value.bytes[i] : 0);
    return rank;
}
