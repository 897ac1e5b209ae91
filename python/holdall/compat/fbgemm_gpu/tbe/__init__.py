"""Table-batched embeddings."""
