import os
import sqlite3
import uuid
from contextlib import closing

import pytest

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name VARCHAR(40), country VARCHAR(40));
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER, total NUMERIC(8, 2), day DATE,
    FOREIGN KEY (customer_id) REFERENCES customers (id)
);
INSERT INTO customers VALUES (1, 'Ada', 'France'), (2, 'Bo', 'Germany'), (3, 'Cy', 'France');
INSERT INTO orders VALUES (1, 1, 10.50, '2024-01-01'), (2, 1, 4.50, '2024-01-02'),
    (3, 2, 7.25, '2024-01-02')
"""


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "shop #1?.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SHOP)
    return path


@pytest.fixture
def admin():
    """A superuser's connection to a new shop in PostgreSQL, and its URL."""
    if not (server := os.environ.get("REFLEXION_TEST_POSTGRES")):
        pytest.skip("REFLEXION_TEST_POSTGRES is not set: see .ci/postgres")
    pytest.importorskip("sqlalchemy", reason="needs the 'sql' extra")
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    url = f"{server}{'&' if '?' in server else '?'}dbname={name}"
    with psycopg.connect(server, autocommit=True) as owner:
        owner.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(SHOP)
            connection.url = url
            yield connection
        owner.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def mysql():
    if not (server := os.environ.get("REFLEXION_TEST_MYSQL")):
        pytest.skip("REFLEXION_TEST_MYSQL is not set to a SQLAlchemy URL of a throw-away MySQL")
    import sqlalchemy

    name = f"test_{uuid.uuid4().hex}"
    engine = sqlalchemy.create_engine(server, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        for statement in (f"CREATE DATABASE {name}", f"USE {name}", *SHOP.split(";")):
            connection.exec_driver_sql(statement)
        connection.commit()
        yield engine.url.set(database=name)
        connection.exec_driver_sql(f"DROP DATABASE {name}")


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("admin", "mysql"))]
)
def shop(request):
    """The same data in each kind of database."""
    database = request.getfixturevalue(request.param)
    return getattr(database, "url", database)
