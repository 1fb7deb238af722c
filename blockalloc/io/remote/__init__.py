"""Objects behind URLs, through fsspec. Nothing here is imported until a URL is met."""

try:
    import fsspec  # noqa: F401
except ImportError as error:
    raise ImportError("URLs need fsspec; install blockalloc's `remote` extra, or `s3` for S3") from error
