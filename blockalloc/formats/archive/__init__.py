"""Records in archives, whole files, WebDataset and WARC."""
