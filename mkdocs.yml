site_name: blockalloc
site_description: PostgreSQL's block allocation, for Python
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
  - Topics:
      - scanning.md
      - records.md
      - steps.md
      - sorting.md
      - formats.md
      - parquet.md
      - archives.md
      - streams.md
      - saving.md
      - remote.md
      - clusters.md
      - workers.md
      - failures.md
      - writing.md
      - allocator.md
      - cli.md
  - Look up:
      - reference.md
      - benchmarks.md
      - architecture.md
