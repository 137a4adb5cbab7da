"""Time zones. A zone's changes of offset are read from the database itself, for `kernels/zones.cl`."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from strom_sqla.plan.expressions import Cast, Constant, Expression
from strom_sqla.plan.types import BYTES, FIRST_DAY, LAST_DAY, TIMESTAMP, TIMESTAMPTZ
from strom_sqla.sql.functions.records import Site, device

_UTC_NAMES = {"utc", "etc/utc", "gmt", "etc/gmt"}
_FIRST, _END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1900, 2100))
# In seconds, each a multiple of the next. No zone has changed its offset and changed it back within the first.
_STEPS = 172_800, 2_880, 60, 1


def _pack(entries: Iterable[tuple[int, int]]) -> Constant:
    return Constant(b"".join(struct.pack("<2q", start * 10**6, offset * 10**6) for start, offset in entries), BYTES)


UTC_TABLE = _pack([(FIRST_DAY * 86_400, 0), ((LAST_DAY + 1) * 86_400, 0)])


@dataclass(frozen=True, slots=True)
class Zone:
    table: Constant | None  # None for UTC

    def to_local(self, instant: Expression) -> Expression:
        if self.table is None:
            return Cast(instant, TIMESTAMP)
        return device("zones", "zone_to_local", TIMESTAMP, instant, self.table, can_fail=True)

    def from_local(self, time: Expression) -> Expression:
        if self.table is None:
            return Cast(time, TIMESTAMPTZ)
        return device("zones", "zone_from_local", TIMESTAMPTZ, time, self.table, can_fail=True)


def session_zone(site: Site) -> Zone:
    return _zone(site, site.rules.time_zone, "CAST({} AS TIMESTAMP)")


def named_zone(site: Site, name: Expression) -> Zone:
    text = site.pinned(name, "time zone").decode(errors="replace")
    if not text.isascii() or not all(character.isalnum() or character in "/_+-:" for character in text):
        site.decline("names an unknown time zone")
    return _zone(site, text, f"timezone('{text}', {{}})")


def _zone(site: Site, name: str, local_sql: str) -> Zone:
    if name.lower() in _UTC_NAMES:
        return Zone(None)
    instant = "to_timestamp(CAST(t AS FLOAT8))"
    offset = f"CAST(extract(epoch FROM {local_sql.format(instant)}) - t AS BIGINT)"
    ((first_offset,),) = site.typing.ask(f"SELECT {offset} FROM (SELECT {_FIRST} AS t) AS s")
    # Each round samples the stretches that hold a change, and keeps the shorter ones that still do.
    end = _END - (_END - _FIRST) % _STEPS[0]
    changes, span = [(end, first_offset)], end - _FIRST
    for step in _STEPS:
        ends = ", ".join(f"(CAST({time} AS BIGINT))" for time, _ in changes)
        steps = f"generate_series(0, {span // step}) AS s(i)"
        samples = f"SELECT e, e - CAST(i AS BIGINT) * {step} AS t FROM (VALUES {ends}) AS v(e), {steps}"
        offsets = f"SELECT e, t, {offset} AS o FROM ({samples}) AS s"
        pairs = f"SELECT t, o, lag(o) OVER (PARTITION BY e ORDER BY t) AS p FROM ({offsets}) AS s"
        changes = list(site.typing.ask(f"SELECT t, o FROM ({pairs}) AS s WHERE o <> p ORDER BY t"))
        span = step
        if not changes:
            break
    entries = [(_FIRST, first_offset), *changes, (end, changes[-1][1] if changes else first_offset)]
    return Zone(_pack(entries))
