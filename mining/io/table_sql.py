"""SQL on tables in memory."""

import duckdb
import pyarrow as pa


def query_tables(sql: str, parameters: object = None, **tables: pa.Table) -> pa.Table:
    with duckdb.connect(config={"temp_directory": ""}) as database:
        database.execute("SET enable_progress_bar = false")  # it would print on standard output
        for name, table in tables.items():
            database.register(name, table)
        return database.sql(sql, params=parameters).to_arrow_table()
