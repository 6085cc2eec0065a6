"""Speed, memory and accuracy beside the peers. `python -m benchmarks` writes the figures in docs/."""
