// Writes batches to a file. See docs/monitoring.md.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "holdall/monitoring/input_multiplexer.h"

namespace holdall {

/// Records one operator's batches, for `Recording` and `holdall bench`. A stream writes them in the
/// background. The path is treated as by the stats reporters.
class Recorder final : public InputConsumer {
 public:
  static constexpr std::size_t kDefaultMaxBytes = std::size_t{64} << 20;

  /// At most `max_bytes` of batches, or one batch if that is more, wait to be written. Past that, a step
  /// waits for the disk, so that no batch is lost.
  explicit Recorder(const std::filesystem::path& path, std::size_t max_bytes = kDefaultMaxBytes);
  ~Recorder() override;

 private:
  void on_attach(const OperatorInfo& info) override;
  void consume(const OperatorInfo& info, std::int64_t step, const Batch& batch) override;
  void on_detach(const OperatorInfo& info) override;
  void on_flush() override;

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace holdall
