"""`python -m wids` is `widsindex`."""

from wids.cli import main

if __name__ == "__main__":
    main()
