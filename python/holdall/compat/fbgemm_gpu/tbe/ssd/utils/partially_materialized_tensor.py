"""FBGEMM's view of a table on disk. It can be imported, and refuses to be built."""

from holdall.compat._errors import unsupported_class

PartiallyMaterializedTensor = unsupported_class("PartiallyMaterializedTensor")
