// Internal: coded blocks to examples.
#pragma once

#include "holdall/data/examples/encoder.h"
#include "holdall/data/source/column_block.h"

namespace holdall::detail {

/// What the encoder makes of the block's rows one by one. The block may have columns that it ignores.
std::vector<std::uint32_t> encode_block(const Encoder& encoder, const CodedBlock& block);

}  // namespace holdall::detail
