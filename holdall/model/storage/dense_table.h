// Internal: the dense layers as one table with Adam, which is how parameter servers hold them.
#pragma once

#include "holdall/model/storage/model_parts.h"

namespace holdall::detail {

/// The parameters lie back to back in its rows, with zeros after the last.
Table dense_table(std::size_t parameters);

/// These two copy the parameters, and their optimizer's state and step.
void read_dense_table(EmbeddingOperator& table, const ModelParts& model);
void write_dense_table(const ModelParts& model, EmbeddingOperator& table);

}  // namespace holdall::detail
