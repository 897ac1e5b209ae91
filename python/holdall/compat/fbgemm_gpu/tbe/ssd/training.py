"""FBGEMM's training operator for tables on disk. It can be imported, and refuses to be built."""

from holdall.compat._errors import unsupported_class

SSDTableBatchedEmbeddingBags = unsupported_class("SSDTableBatchedEmbeddingBags")
