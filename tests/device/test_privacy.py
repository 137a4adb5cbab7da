"""The cache folder is its user's own. Neither it nor the log holds data, parameters or passwords."""

import logging
import stat

from sqlalchemy import text

from strom_sqla import last_report

LEAST, GREATEST, PARAMETER, LITERAL = 918273641, 918299977, 918277733, 7755331
QUERY = f"""SELECT word, CAST(max(n) - {LITERAL} AS INTEGER), sum(n * 1.5) FROM secrets
    WHERE n > :n AND word <> :word AND word NOT LIKE '%tamarind%' GROUP BY word, n % 1000 ORDER BY 2 LIMIT 3"""


def test_nothing_of_the_users_is_written_down(postgres_database, tmp_path, caplog):
    rows = f"(VALUES ({LEAST}, 'persimmon'), ({GREATEST}, 'gooseberry')) AS v(n, word)"
    postgres_database.run(f"CREATE TABLE secrets AS SELECT * FROM {rows}")
    postgres_database.url = postgres_database.plain.url.set(password="hunter-kumquat")
    engine = postgres_database.accelerated(strom_cache_dir=tmp_path)
    with caplog.at_level(logging.DEBUG, "strom_sqla"), engine.connect() as connection:
        assert connection.execute(text(QUERY), {"n": PARAMETER, "word": "lingonberry"}).all()
    assert last_report(engine).route == "device" and caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [*files, files[0].parent])
    written = b"".join(path.read_bytes() for path in files) + caplog.text.encode()
    for secret in LEAST, GREATEST, PARAMETER, LITERAL, "persimmon", "gooseberry", "lingonberry", "tamarind", "kumquat":
        assert str(secret).encode() not in written, secret
