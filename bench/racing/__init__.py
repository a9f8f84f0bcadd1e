"""The parts of bench/races.py: each example's races and oracle, and the ways to guard a write."""
