// Internal: the bytes of a recording, which docs/monitoring.md describes.
#pragma once

#include <string>
#include <string_view>

#include "holdall/monitoring/recording.h"

namespace holdall::detail {

inline constexpr std::string_view kRecordingStart = "holdall-recording 1\n";
inline constexpr std::size_t kBlockHeadBytes = 32;

/// These give a block with room for its head, which `seal_block` fills in.
std::string encode_info(const OperatorInfo& info);
std::string encode_batch(std::int64_t step, const Batch& batch);
std::size_t encoded_size(const Batch& batch);
void seal_block(std::string& block);

/// These throw ValueError for damage.
std::size_t block_size(std::string_view head);
void check_block(std::string_view head, std::string_view body);
OperatorInfo decode_info(std::string_view body);
StoredBatch decode_batch(std::string_view body, const OperatorInfo& info);

}  // namespace holdall::detail
