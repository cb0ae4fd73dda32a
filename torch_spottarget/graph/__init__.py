"""Indexes over edges, and the access to PyG objects that every other layer shares."""
