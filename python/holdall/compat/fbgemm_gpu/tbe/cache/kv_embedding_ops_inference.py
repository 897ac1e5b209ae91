"""FBGEMM's inference operator for a key-value store. It can be imported, and refuses to be built."""

from holdall.compat._errors import unsupported_class

KVEmbeddingInference = unsupported_class("KVEmbeddingInference")
