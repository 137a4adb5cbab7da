"""One small table, for the tests in which the query hardly matters."""

import datetime
from decimal import Decimal

from sqlalchemy import Numeric, String, insert
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

TOTALS = "SELECT region, sum(price) AS total FROM sales GROUP BY region"
UNSUPPORTED = "SELECT region FROM sales WHERE random() < 2"


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    region: Mapped[str | None] = mapped_column(String(20))
    quantity: Mapped[int]
    price: Mapped[Decimal] = mapped_column(Numeric(9, 2))
    day: Mapped[datetime.date]


def create_sales(database):
    rows = [
        {
            "id": i,
            "region": ["north", "south", "100% east", None][i % 4],
            "quantity": i % 7,
            "price": Decimal(i * 125) / 100,
            "day": datetime.date(2024, 1, 1) + datetime.timedelta(i),
        }
        for i in range(40)
    ]
    with database.plain.begin() as connection:
        Base.metadata.create_all(connection)
        connection.execute(insert(Sale), rows)
    return database
