// Internal: what both protocols stand on.
#pragma once

#include "holdall/serving/batcher.h"
#include "holdall/serving/metrics.h"
#include "holdall/serving/model_watcher.h"
#include "holdall/serving/request_rows.h"

namespace holdall::detail {

class Predictor final : public PredictionService {
 public:
  Predictor(const std::filesystem::path& folder, const ServeOptions& options);

  /// `read` adds the request's rows. Whatever it throws becomes the reply's error.
  Reply predict(const std::function<void(RequestRows&)>& read);
  Reply predict_cells(const CellViews& columns, const std::function<bool(CellViews&)>& next_row) override;
  std::string version() const override { return watcher.current()->state->identity; }
  bool hold_bytes(std::int64_t bytes) override;
  void count_request(std::string_view protocol, Status status,
                     std::chrono::steady_clock::time_point start) override;
  std::string metrics_text() const;

  ModelWatcher watcher;

 private:
  const ServeOptions options_;
  Batcher batcher_;
  RequestMetrics requests_;
  std::atomic<std::int64_t> rows_ = 0;
  std::atomic<std::int64_t> held_bytes_ = 0;
};

}  // namespace holdall::detail
