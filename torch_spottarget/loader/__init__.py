"""Mini-batches: thin adapters between PyG loaders and the layers below."""
