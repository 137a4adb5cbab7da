"""SQL for digests of the catalog. A row that is written gets a new `xmin`, so one never returns to an earlier value."""

from collections.abc import Iterable, Sequence

from strom_sqla.backends.postgresql.dialect.quoting import oid_array
from strom_sqla.backends.postgresql.dialect.types import FIRST_USER_OID

_DEFINITION = """
    encode(sha256(textsend(concat_ws(' ', {oid},
        (SELECT string_agg(pg_relation_filenode(member)::text, ',' ORDER BY member) FROM unnest({members}) AS member),
        (SELECT string_agg(concat_ws(':', attrelid, attnum, xmin), ',' ORDER BY attrelid, attnum)
         FROM pg_attribute WHERE attrelid = ANY ({members})),
        (SELECT string_agg(concat_ws(':', inhrelid, xmin), ',' ORDER BY inhrelid, inhparent)
         FROM pg_inherits WHERE inhparent = ANY ({members}))))), 'hex')
"""
_OF_TABLES = {
    "pg_class": "oid",
    "pg_attribute": "attrelid",
    "pg_inherits": "inhparent",
    "pg_index": "indrelid",
    "pg_trigger": "tgrelid",
    "pg_publication_rel": "prrelid",
}
# Transaction 1 wrote the server's own functions, which all may call.
_OF_MEANINGS = (
    "xidsend(xmin) || boolsend(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc WHERE xmin <> '1'::xid",
    "xidsend(xmin) || boolsend(has_schema_privilege(oid, 'USAGE')) FROM pg_namespace",
    f"xidsend(xmin) FROM pg_operator WHERE oid >= {FIRST_USER_OID}",
    f"xidsend(xmin) FROM pg_cast WHERE oid >= {FIRST_USER_OID}",
)
_SIZE_STEPS = 64  # to each factor of e, so that a table's size is known to within 2%


def definition(oid: str, members: str) -> str:
    """Of all that can change the values of one table's rows without new versions of them."""
    return _DEFINITION.format(oid=oid, members=members)


def of_tables(members: Sequence[int], values: Iterable[str]) -> str:
    """Of these relations' files, columns, partitions, keys and tracking, and of other values."""
    oids = oid_array(members)
    rows = [f"xidsend(xmin) FROM {catalog} WHERE {column} = ANY ({oids})" for catalog, column in _OF_TABLES.items()]
    return _digest([*rows, "xidsend(xmin) FROM pg_publication"], values)


def of_meanings(members: Sequence[int], values: Iterable[str]) -> str:
    """Of the functions, operators, casts and schemas with the right to use them, these relations' sizes, and values."""
    size = f"float4send(reltuples) || int4send(({_SIZE_STEPS} * ln(pg_relation_size(oid) + 1))::int4)"
    return _digest([*_OF_MEANINGS, f"{size} FROM pg_class WHERE oid = ANY ({oid_array(members)})"], values)


def _digest(rows: Sequence[str], values: Iterable[str]) -> str:
    selects = " UNION ALL ".join(f"SELECT {each}" for each in rows)
    content = f"coalesce(string_agg(bytes, NULL), '') || textsend(ROW({', '.join(values)})::text)"
    return f"(SELECT encode(sha256({content}), 'hex') FROM ({selects}) AS stamped(bytes))"
