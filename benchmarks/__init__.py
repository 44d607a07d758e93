"""Time gputrees beside its peers. Start with `python -m benchmarks --help`."""
