"""Each of the ORM's ways to load a relationship runs on the device."""

import pytest
from sqlalchemy import ForeignKey, select
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    joinedload,
    lazyload,
    mapped_column,
    relationship,
    selectinload,
    subqueryload,
)

from strom_sqla import reports


class Base(DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "books"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    shelf_id: Mapped[int] = mapped_column(ForeignKey("shelves.id"))


class Shelf(Base):
    __tablename__ = "shelves"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    books: Mapped[list[Book]] = relationship()


@pytest.mark.parametrize("load", [lazyload, selectinload, joinedload, subqueryload])
def test_loader(duckdb_database, load):
    Base.metadata.create_all(duckdb_database.plain)
    duckdb_database.run("INSERT INTO shelves VALUES (1), (2), (3)", "INSERT INTO books VALUES (7, 1), (8, 1), (9, 3)")
    with Session(duckdb_database.engine) as session:
        shelves = session.scalars(select(Shelf).options(load(Shelf.books))).unique()
        assert {shelf.id: {book.id for book in shelf.books} for shelf in shelves} == {1: {7, 8}, 2: set(), 3: {9}}
    assert {report.route for report in reports(duckdb_database.engine)} == {"device"}
