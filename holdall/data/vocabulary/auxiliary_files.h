// Internal: the parts of a model that predicting does not need. They stay on disk.
#pragma once

#include <map>
#include <string_view>

#include "holdall/data/source/spill.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

inline constexpr std::string_view kIdFile = "ids.safetensors";
inline constexpr std::string_view kAdmissionFile = "admission.safetensors";
inline constexpr std::string_view kWaitingFile = "waiting.safetensors";
inline constexpr std::string_view kHeldBackFile = "held_back.safetensors";

/// By their names in a model's folder. Of several ranks that train, only the first has them.
using AuxiliaryFiles = std::map<std::string_view, File>;

/// Null if there is none.
inline const File* find_file(const AuxiliaryFiles& files, std::string_view name) {
  return files.contains(name) ? &files.at(name) : nullptr;
}

/// A tensor of such a file, whose bytes wait in a spill.
inline StreamedTensor spilled_tensor(TensorInfo info, const Spill& spill, Spill::Extent extent) {
  return {std::move(info), extent.bytes, [&spill, extent](std::size_t done, std::vector<std::byte>& buffer) {
            buffer.resize(std::min(extent.bytes - done, 1UL << 20));
            spill.read({extent.offset + done, buffer.size()}, buffer.data());
            return std::span<const std::byte>(buffer);
          }};
}

}  // namespace holdall::detail
