"""The thresholds that choose between algorithms. None of them changes an answer, and tests run with hostile ones."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tuning:
    # Bounds on the first size of a buffer that can grow, in its items.
    least_capacity: int = 1024
    most_initial_capacity: int = 2**28
    direct_addressing: bool = True  # joins and groups may use an array over the key's range instead of a hash table
    hash_mask: int = 2**64 - 1  # the bits of a hash that count
    probe_limit: int = 256  # slots tried before a hash table counts as full
    # An expression over one dictionary column is computed once per value if there are this many rows for each.
    rows_per_lookup_entry: int = 16
    rows_per_shared_entry: int = 2
    least_lookup_rows: int = 50_000
    least_sifted_rows: int = 2_000
    # A GPU folds a join's keys into local memory where so many rows probe so wide a range. A narrower one stays cached.
    least_folding_rows: int = 2**24
    least_folded_span: int = 2**21
    least_contended_rows: int = 20_000  # from which a grouping caches its busiest groups in local memory
    least_prefetched_slots: int = 2**15  # of groups on a CPU; fewer stay in a core's cache
    least_cut_rows: int = 2**17  # from which a sort with a limit first finds a cutoff
    rows_per_sample: int = 64  # in which it looks for one
    gpu_group_size: int = 256
    gpu_groups_per_unit: int = 24  # With 8 the kernels take 15% longer, and with 48, or with groups of 128, no less.
    most_passed_words: int = 96
    # A GPU sorts by radix where it has room for so many rows, and their keys take at most so many bytes.
    least_radix_rows: int = 2**19
    most_radix_bytes: int = 24
    sorted_block: int = 8192  # rows that a CPU sorts in its first pass; a power of two above 1


CURRENT = Tuning()
