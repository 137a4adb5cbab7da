// Rows on which only the database can decide a condition.

// Whether the database has passed this row. If it has not judged the row yet, the row is added to `listed`: a count,
// and then up to `room` pairs of a condition's number and a row's identity.
INLINE bool recheck_verdict(long condition, long identity, global const long *passed, global const long *failed,
                            volatile global ulong *listed, ulong room) {
    if (list_holds(passed, identity)) return true;
    if (list_holds(failed, identity) || PEEK(listed) >= room) return false;
    const ulong entry = atom_inc(listed);
    if (entry < room) {
        listed[1 + 2 * entry] = condition;
        listed[2 + 2 * entry] = identity;
    }
    return false;
}
