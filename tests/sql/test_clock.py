"""`now()` and its relatives are the transaction's own."""

import pytest

from tests.database import assert_same

RECENT = """SELECT now(), current_date, localtimestamp, count(*) FROM visits
    WHERE day >= current_date - 3 AND day > current_timestamp - INTERVAL '2 days'"""


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati"])
def test_each_transaction_gets_its_own_time(database, zone):
    database.run("CREATE TABLE visits AS SELECT current_date - i::INTEGER AS day FROM generate_series(0, 9) s(i)")
    times = set()
    with database.engine.connect() as connection:
        for _ in range(2):
            connection.exec_driver_sql(f"SET TIME ZONE '{zone}'")
            connection.commit()
            [(time, _, _, count)] = assert_same(connection, RECENT)
            assert 0 < count < 4
            times.add(time)
    assert len(times) == 2
