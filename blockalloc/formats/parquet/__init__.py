"""Parquet, through pyarrow, which no other module may import."""


def require_pyarrow() -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise ImportError("Parquet needs pyarrow; run `pip install 'blockalloc[parquet]'`") from error
