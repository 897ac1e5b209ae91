// Reads what a Recorder wrote. See docs/monitoring.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "holdall/embedding/observer.h"

namespace holdall {

/// A batch that owns its arrays.
struct StoredBatch {
  using Indices = std::variant<std::vector<std::int64_t>, std::vector<std::int32_t>>;

  static StoredBatch copy_of(const Batch& batch, std::int64_t step = 0);
  Batch view() const;
  std::size_t bytes() const;

  std::int64_t step = 0;
  Indices indices;
  Indices offsets;
  std::vector<float> weights;
  Indices batch_sizes;
};

class Recording {
 public:
  /// Throws ValueError for a file that is no recording, is damaged or is of a newer version.
  explicit Recording(const std::filesystem::path& path);
  ~Recording();
  Recording(Recording&&) noexcept;
  Recording& operator=(Recording&&) noexcept;

  const OperatorInfo& info() const;
  /// The next batch, or nothing at the end. A last batch that is cut short, as by a crash, draws a warning.
  std::optional<StoredBatch> next();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace holdall
