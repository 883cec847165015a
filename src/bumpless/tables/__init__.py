"""Reads the tables that users bring: CSV as people save it, and Parquet."""

from bumpless.tables.read import read_table
from bumpless.tables.table import Table

__all__ = ["Table", "read_table"]
