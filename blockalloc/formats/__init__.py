"""How bytes divide into records, and how records become bytes. Each family has a folder."""
