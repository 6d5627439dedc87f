"""The benchmarks behind docs/performance.md. `python -m benchmarks` lists them."""
