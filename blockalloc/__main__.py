import sys

from blockalloc.cli import main

if __name__ == "__main__":
    sys.exit(main())
