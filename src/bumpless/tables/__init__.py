"""Reads the tables that users bring: CSV as people save it, workbooks and Parquet."""

from bumpless.tables.read import read_table
from bumpless.tables.table import Column, Table

__all__ = ["Column", "Table", "read_table"]
