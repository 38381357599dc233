"""`python -m wids` is `widsindex`."""

from wids.tools.cli import main

if __name__ == "__main__":
    main()
