"""Compute kernels behind plain tensor functions."""
