"""The rule that keeps targets out of a graph, and splits and audits that follow it."""
