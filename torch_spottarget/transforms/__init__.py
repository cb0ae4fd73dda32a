"""``BaseTransform``s for PyG pipelines."""
