// Writes the n-th highest of the buckets' words behind them. With fewer than n buckets, that word stays 0.
// requires: pipeline

#define BUCKETS 1024  // as in codegen/order/cutoffs.py

kernel void run(global const long *restrict parameters, uint block, volatile global ulong *status, global ulong *bests) {
    if (kern_halted(status, block)) return;
    for (uint own = get_global_id(0); own < BUCKETS; own += get_global_size(0)) {
        const ulong best = bests[own];
        uint place = 1;
        for (uint other = 0; other < BUCKETS; other++) place += bests[other] > best | (bests[other] == best & other < own);
        if (place == parameters[block]) bests[BUCKETS] = best;
    }
}
