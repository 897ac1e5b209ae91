"""Parts of FBGEMM's tables on disk."""
