"""One folder per database: its catalog, its freshness protocol, its way to send columns, and its rules."""
