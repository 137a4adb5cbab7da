"""What the optimizer makes of typical queries over large tables."""

import pytest

from strom_sqla.errors import Declined
from strom_sqla.plan.nodes import Aggregate, Filter, Join, Scan, Sort
from strom_sqla.plan.render import render
from tests.plan.planning import Schema, key, values

M = 1_000_000
SHOP = Schema(
    line=(60 * M, {"sale": values(15 * M), "item": values(2 * M), "seller": values(10**5), "price": values(1000)}),
    sale=(15 * M, {"id": key(15 * M), "buyer": values(M), "day": values(2000), "coupon": values(50, nulls=M)}),
    item=(2 * M, {"id": key(2 * M), "brand": values(1000), "size": values(50)}),
    buyer=(M, {"id": key(M), "land": values(25), "age": values(80)}),
    seller=(10**5, {"id": key(10**5), "land": values(25)}),
    land=(25, {"id": key(25), "zone": values(5)}),
)


@pytest.mark.parametrize(
    ("sql", "outline"),
    [
        pytest.param(
            "SELECT price FROM buyer b, sale s, line l WHERE b.id = s.buyer AND s.id = l.sale AND age = 30",
            "line inner(sale inner(buyer?))",
            id="snowflake",
        ),
        pytest.param(
            "SELECT price FROM line l JOIN seller s ON s.id = seller JOIN item i ON i.id = item WHERE brand = 3",
            "line inner(item?) inner(seller)",
            id="selective probe first",
        ),
        pytest.param(
            "SELECT price FROM buyer b, seller v, sale s, line l"
            " WHERE b.land = v.land AND b.id = s.buyer AND s.id = l.sale AND v.id = l.seller AND day < 100",
            "line inner(sale? inner(buyer)) inner(seller)?",
            id="cycle closed by a filter",
        ),
        pytest.param(
            "SELECT price FROM line, item WHERE id = item AND brand = 1 AND price < 5 OR item = id AND size = 2",
            "line inner(item?)?",
            id="key and filter from an OR",
        ),
        pytest.param(
            "SELECT DISTINCT price FROM line l JOIN buyer b ON b.land = l.seller",
            "aggregate(line semi(buyer))",
            id="further matches change nothing",
        ),
        pytest.param(
            "SELECT DISTINCT size FROM item i, line l, buyer b WHERE i.id = l.item AND b.land = i.size AND brand = 3",
            "aggregate(line inner(item?) semi(buyer))",
            id="further matches change nothing, under a reordered join",
        ),
        pytest.param(
            "WITH w AS (SELECT price FROM line JOIN buyer ON land = seller)"
            " SELECT id FROM item WHERE size IN (SELECT price FROM w) AND brand IN (SELECT price FROM w)",
            "item semi(shared(line semi(buyer))) semi(shared)",
            id="no use of a common table counts further matches",
        ),
        pytest.param(
            "WITH w AS (SELECT price FROM line JOIN buyer ON land = seller)"
            " SELECT id FROM item WHERE size IN (SELECT price FROM w) AND brand > (SELECT count(*) FROM w)",
            "item inner(aggregate(shared(line inner(buyer))))? semi(shared semi(item))",
            id="one use of a common table counts them",
        ),
        pytest.param(
            "SELECT sum(n) FROM (SELECT item AS k, price AS n FROM line UNION ALL SELECT buyer, day FROM sale) u"
            " JOIN item ON id = k WHERE brand = 3",
            "aggregate(unionall(line semi(item?), sale semi(item?)) inner(item?))",
            id="reduced union",
        ),
        pytest.param(
            "SELECT price, count(*) FROM line l JOIN buyer b ON b.land = l.seller GROUP BY price",
            "aggregate(line inner(buyer))",
            id="further matches count",
        ),
        pytest.param(
            "SELECT day FROM line JOIN sale s ON s.id = sale WHERE s.id < 1000", "line? inner(sale?)", id="transitive"
        ),
        pytest.param(
            "SELECT day FROM sale s LEFT JOIN line ON s.id = sale WHERE price > 5",
            "line? inner(sale)",
            id="outer to inner",
        ),
        pytest.param(
            "SELECT zone, age FROM land l LEFT JOIN buyer ON land = l.id",
            "unionall(shared(buyer inner(shared(window(land)))), shared anti(shared))",
            id="a large right side streams",
        ),
        pytest.param(
            "SELECT zone, count(day) FROM land l LEFT JOIN sale s ON s.id / 1000000 = l.id GROUP BY zone",
            "aggregate(land left(aggregate(sale)))",
            id="grouped early by an expression",
        ),
        pytest.param(
            "SELECT day FROM sale LEFT JOIN buyer b ON b.id = buyer WHERE b.id IS NULL",
            "sale anti(buyer)",
            id="outer to anti",
        ),
        pytest.param(
            "SELECT price FROM line, item WHERE id = item AND size IN (SELECT zone FROM land)",
            "line inner(item semi(land))",
            id="semi join in the build side",
        ),
        pytest.param(
            "SELECT age FROM buyer WHERE land NOT IN (SELECT zone FROM land)", "buyer anti(land)", id="NOT IN, no NULLs"
        ),
        pytest.param(
            "SELECT price FROM line, item WHERE id = item AND 100 % size = 0",
            "line inner(item)?",
            id="division after the join",
        ),
        pytest.param(
            "SELECT b.id, count(day) FROM buyer b LEFT JOIN sale ON b.id = buyer GROUP BY b.id",
            "buyer left(aggregate(sale))",
            id="grouping before the join",
        ),
        pytest.param(
            "SELECT id FROM item i WHERE brand = 1 AND size > (SELECT min(price) FROM line WHERE item = i.id)",
            "shared(item?) inner(aggregate(line semi(shared)))?",
            id="reduced grouping",
        ),
        pytest.param(
            "SELECT * FROM (SELECT item, sum(price) n FROM line GROUP BY item) a"
            " WHERE n = (SELECT max(n) FROM (SELECT count(*), sum(price) n FROM line GROUP BY item) b)",
            "shared(aggregate(line)) inner(aggregate(shared))",
            id="equal groupings",
        ),
        pytest.param(
            "WITH w AS (SELECT day, buyer, count(*) n FROM sale GROUP BY 1, 2)"
            " SELECT n FROM w WHERE day = 1 AND n > 1 UNION ALL SELECT n FROM w WHERE day = 2",
            "unionall(shared(aggregate(sale?)?)?, shared?)",
            id="filters of a common table",
        ),
        pytest.param(
            "WITH w AS (SELECT id FROM item) SELECT id FROM w UNION ALL SELECT id FROM w",
            "unionall(item, item)",
            id="plain common table",
        ),
    ],
)
def test_plan(sql, outline):
    assert SHOP.outline(sql) == outline


def test_only_needed_columns_are_scanned():
    (scan,) = SHOP.nodes("SELECT day FROM (SELECT *, buyer + 1 AS next FROM sale) s WHERE id > 5", Scan)
    assert scan.positions == (0, 2)


def test_keys_that_a_join_key_determines_are_not_grouped_by():
    sql = "SELECT day, sale, age FROM line, sale s, buyer b WHERE s.id = sale AND b.id = buyer GROUP BY 1, 2, 3"
    (grouping,) = SHOP.nodes(sql, Aggregate)
    assert [key.name for key in grouping.keys] == ["sale"]


def test_a_selective_condition_comes_first_but_a_division_stays_behind_its_guard():
    (node,) = SHOP.nodes("SELECT id FROM item WHERE size <> 7 AND id % (size - 7) = 1 AND brand = 3", Filter)
    assert [getattr(condition.left, "name", "division") for condition in node.conditions] == [
        "brand",
        "size",
        "division",
    ]


def test_a_union_of_many_small_branches_does_not_repeat_the_other_side_for_each():
    union = " UNION ALL ".join(["SELECT id AS k, land FROM seller"] * 40)
    scans = SHOP.nodes(f"SELECT sum(land) FROM ({union}) u JOIN item ON id = k WHERE brand = 3", Scan)
    assert [scan.table.name for scan in scans].count("item") == 1


def test_an_order_that_nobody_sees_is_not_made():
    assert not SHOP.nodes("SELECT count(*) FROM (SELECT * FROM item ORDER BY size) s", Sort)
    assert SHOP.nodes("SELECT count(size) FROM (SELECT * FROM item ORDER BY size LIMIT 5) s", Sort)


def test_not_in_over_nulls_still_hashes():
    first, *_ = SHOP.nodes("SELECT id FROM sale WHERE coupon NOT IN (SELECT coupon FROM sale WHERE day = 1)", Join)
    assert [condition.comparator.value for condition in first.conditions] == ["="]


def test_a_long_chain_of_joins_has_no_product():
    tables = ", ".join(f"buyer b{number}" for number in [*range(0, 30, 2), *range(1, 30, 2)])
    links = " AND ".join(f"b{number}.age = b{number + 1}.id" for number in range(29))
    joins = SHOP.nodes(f"SELECT count(*) FROM {tables} WHERE {links}", Join)
    assert [len(join.conditions) for join in joins] == [1] * 29


def test_common_tables_that_each_use_the_last_twice_are_planned_once():
    steps = (f"c{n + 1} AS (SELECT x.a, x.n FROM c{n} x JOIN c{n} y ON x.n = y.a)" for n in range(30))
    sql = f"WITH c0 AS (SELECT age a, count(*) n FROM buyer GROUP BY 1), {', '.join(steps)} SELECT * FROM c30"
    assert len(SHOP.nodes(sql, Join)) == 30


def test_correlation_that_multiplies_the_plan_is_declined():
    sql = "SELECT coupon FROM sale WHERE day = s0.day"
    for n in range(8):
        sql = f"SELECT max(coupon) FROM sale s{n} WHERE day < s{n + 1}.day AND id > s8.id AND coupon NOT IN ({sql})"
    with pytest.raises(Declined, match="nested too deeply"):
        SHOP.plan(f"SELECT ({sql}) FROM sale s8")


def test_planning_twice_gives_the_same_plan():
    sql = "SELECT id, (SELECT count(*) FROM line WHERE price < size) FROM item GROUP BY ROLLUP (id, size)"
    assert SHOP.plan(sql)[0] == SHOP.plan(sql)[0]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT id FROM sale WHERE day BETWEEN 101 AND 300", 1.5 * M),
        ("SELECT price FROM line JOIN item ON id = item WHERE brand IN (1, 2)", 120_000),
        ("SELECT land, age FROM buyer GROUP BY 1, 2", 2000),
        ("SELECT id FROM sale WHERE coupon IS NULL", M),
        ("SELECT buyer FROM line JOIN sale ON id = sale WHERE day = 7 GROUP BY 1", 7500),
    ],
)
def test_estimates(sql, rows):
    plan, facts, _ = SHOP.plan(sql)
    assert facts.rows(plan) == pytest.approx(rows, rel=0.05)


def test_rendering_shows_the_tree_and_escapes_names():
    plan, _, _ = SHOP.plan('SELECT age AS "a\x1bb" FROM buyer JOIN land l ON l.id = land')
    assert render(plan).splitlines() == [
        "Project a\\x1bb#3 := age#1",
        "└─ Join inner on land#0 = id#2",
        "   ├─ Scan buyer (land#0, age#1)",
        "   └─ Scan land (id#2)",
    ]
