"""Benchmarks beside the peers; ``docs/benchmarks.rst`` has the method and the figures."""
