"""What a user could change about each reason for the database's route.

Reasons are sentences from all over the package. A test holds each phrase below to the source that it comes from.
"""

_WARM = "To use the device from the first run, call warm(engine, statements=[...]) or set strom_mode='always'."
_NOTHING = "Nothing needs to change."
_OTHERWISE = "If the statement is valid and its speed matters, rewrite that part: see docs/supported-sql.md."

# The first entry with a phrase that the reason contains is taken.
ADVICE: dict[tuple[str, ...], str] = {
    ("No OpenCL device is usable", "OpenCL could not be loaded"): "Run `strom doctor`, which says what to install.",
    ("does not survive a fork",): "Open no accelerated connection in the parent process.",
    ("An internal error",): "This is a fault in strom_sqla. Please report it, with the traceback from the log.",
    ("strom_accelerate is off",): "Set strom_accelerate=True.",
    ("not a single SELECT", "reads none of the user's tables"): f"{_NOTHING} The device is for queries over tables.",
    ("The database raised an error", "The database refused a statement"): "See the database's own error, if any.",
    ("Its tables have changed",): "Accept older answers with strom_max_staleness, or on PostgreSQL call track().",
    ("until it has shown that", "being prepared in the background", "does not wait", "was interrupted"): _WARM,
    ("Call warm()", "for loading in the background"): "Call warm(engine), which uses an ordinary connection.",
    ("times it in the database now and then",): f"{_NOTHING} Later runs go back to the device.",
    ("mode auto leaves",): f"{_NOTHING} To use the device all the same, set strom_mode='always'.",
    ("Device memory is short", "exceeds the device's largest"): (
        "Raise strom_memory_limit if it is set, free columns with clear_cache(engine), or read fewer columns."
    ),
    ("needs Dask", "The Dask client is", "cluster's", "The cluster has", "of the cluster"): "See docs/cluster.md.",
    ("Host memory is short",): "Raise strom_host_memory_limit, or read fewer columns or rows.",
    ("The device failed", "The device kept failing", "did not load a program"): "If it goes on, run `strom doctor`.",
    ("A kernel could not be built",): "`strom programs` shows the compiler's log. Please report it.",
    ("written to the database",): "Commit first, or query on another connection.",
    ("A SERIALIZABLE transaction",): "Query under REPEATABLE READ or READ COMMITTED.",
    ("Row security applies", "with row security"): "Query as a role to which no row security applies.",
    ("is temporary or unlogged",): "Keep the rows in an ordinary table.",
    ("The transaction is aborted",): "Roll the transaction back, or read the pending result first.",
    ("server-side cursor",): "Use a cursor without a name.",
    ("a row factory", "the driver's own methods"): "Fetch tuples from a plain cursor, with fetchall or fetchmany.",
    ("many sets of parameters",): "Execute it with one set of parameters at a time.",
    ("The setting ", "The settings ", "preserve_insertion_order"): "Give that setting its default value.",
    ("driver is not supported", "`creator`"): "Connect as docs/options.md describes.",
    ("of the user's own",): "Cast that column to another type, or query on a connection without the converter.",
    ("A file was modified", "changed while", "changed before", "changed as the", "after the transaction"): (
        "Run it again in a new transaction."
    ),
    ("changed by another connection",): "Run it again while no other connection to the database is writing.",
    ("Changes cannot be detected in DuckDB",): "Install a version of DuckDB that docs/installing.md lists.",
    ("cannot hold",): "Filter out or round the outsized values: see 'Values that send a statement back' in the docs.",
    ("A kernel met",): "If the database raises an error too, guard the expression with CASE or NULLIF.",
}


def advice_for(reason: str) -> str:
    return next((advice for phrases, advice in ADVICE.items() if any(p in reason for p in phrases)), _OTHERWISE)
