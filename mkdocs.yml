site_name: blockalloc
site_description: "blockalloc runs your own Python functions over huge files of records, and deduplicates, shuffles, sorts and saves the results: on every core, in bounded memory, and resumable after any kill."
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
markdown_extensions:
  - toc:
      permalink: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Learn:
      - tutorial.md
      - recipes.md
      - other-tools.md
  - Tasks:
      - reading.md
      - transforming.md
      - sorting.md
      - saving.md
      - bad-records.md
      - resuming.md
      - clusters.md
      - tuning.md
  - In detail:
      - text-formats.md
      - parquet.md
      - archives.md
      - compression.md
      - remote.md
      - workers.md
      - cli.md
      - allocator.md
      - writer-and-tapes.md
  - Look up:
      - options.md
      - errors.md
      - reference.md
      - benchmarks.md
      - architecture.md
      - stored-formats.md
