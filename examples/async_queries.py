"""Asks several questions at once under asyncio: `python examples/async_queries.py postgresql+asyncpg:///scratch`.

It makes the table `example_visits`, and drops it again. `postgresql+psycopg://` works alike.
"""

import asyncio
import sys

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

import strom_sqla

VISITS = "CREATE TABLE example_visits AS SELECT i % 24 AS hour, i % 1000 AS seconds FROM generate_series(1, 240000) i"
LONG_VISITS = text("SELECT count(*) FROM example_visits WHERE hour = :hour AND seconds >= 500")


async def count_long_visits(engine: AsyncEngine, hour: int) -> None:
    async with engine.connect() as connection:
        count = await connection.scalar(LONG_VISITS, {"hour": hour})
        print(f"{hour}:00 {count} [{strom_sqla.last_report(connection).route}]")


async def main(url: str) -> None:
    engine = create_async_engine(url, strom_mode="always")
    async with engine.begin() as connection:
        await connection.execute(text(VISITS))
    try:
        await asyncio.gather(*(count_long_visits(engine, hour) for hour in (8, 12, 18)))
    finally:
        async with engine.begin() as connection:
            await connection.execute(text("DROP TABLE example_visits"))
        await engine.dispose()


if len(sys.argv) != 2:
    sys.exit(__doc__)
asyncio.run(main(sys.argv[1]))
