"""Parquet, through pyarrow. Its modules are imported only by a job that reads or writes it."""


def require_pyarrow() -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise ImportError("Parquet needs pyarrow; run `pip install 'blockalloc[parquet]'`") from error
