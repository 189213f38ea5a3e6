"""Benchmarks beside the peers; ``docs/benchmarks`` has the methods and the figures."""
