"""The benchmark. Run it with `make bench`, or `python -m bench --help` from the checkout."""
