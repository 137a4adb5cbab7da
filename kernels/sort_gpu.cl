// A pass of the GPU's merge sort. Each work-item finds one entry's place among the neighbouring runs by binary search.
// requires: sort_order

SORT_KERNEL {
    const sort_order order = order_of(parameters + block, rows, heap);
    const sort_pass pass = begin_pass(parameters + block, status, block, entries);
    const ulong count = pass.count, run = pass.run, keep = pass.keep, fan_in = pass.fan_in;
    const uint runs = (count + run - 1) / run, stride = min(run, keep), total = min(count, (ulong)runs * stride);
    for (uint i = get_global_id(0); i < total; i += get_global_size(0)) {
        const uint own_run = i / stride, group = own_run / (uint)fan_in;
        ulong place = i % stride;
        if (own_run * run + place >= count) continue;
        const ulong2 own = run == 1 ? entry_of(&order, i) : pass.source[i];
        const uint last_run = min((ulong)runs, (group + 1) * fan_in);
        for (uint other = group * fan_in; other < last_run && place < keep; other++) {
            if (other == own_run) continue;
            uint low = 0, high = min((ulong)stride, count - other * run);
            while (low < high) {
                const uint middle = (low + high) / 2;
                const ulong2 entry = run == 1 ? entry_of(&order, other) : pass.source[(ulong)other * stride + middle];
                if (PRECEDES(&order, entry, own)) low = middle + 1; else high = middle;
            }
            place += low;
        }
        if (place < keep) pass.target[group * min(run * fan_in, keep) + place] = own;
    }
}
