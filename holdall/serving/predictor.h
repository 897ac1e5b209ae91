// Internal: what both protocols stand on.
#pragma once

#include "holdall/serving/batcher.h"
#include "holdall/serving/metrics.h"
#include "holdall/serving/model_watcher.h"
#include "holdall/serving/request_rows.h"

namespace holdall::detail {

/// A request up to this size takes a core a few milliseconds.
inline constexpr std::int64_t kSmallRequestBytes = std::int64_t{256} << 10;

/// A request that has arrived. The calls come on a core, which may be another thread.
class PendingRequest {
 public:
  virtual ~PendingRequest() = default;

  /// What it holds of the budget.
  virtual std::int64_t bytes() const = 0;
  virtual Route route() const = 0;
  /// For a list, in place of `read`. It stops once a field has more than `most_ids` ids.
  virtual ListQuery read_query(WorkingMemory& memory, std::size_t most_ids) = 0;
  /// Adds its rows, and frees what they were read from. Whatever it throws becomes the reply's error.
  virtual void read(RequestRows& rows) = 0;
  /// 0, or the size of a request that several cores can read at once with `read_part`, in place of `read`.
  virtual std::size_t divisible_bytes() const { return 0; }
  virtual void read_part(RequestRows&, RequestPart) const {}
  virtual void answer(Reply reply) = 0;
};

class Predictor final : public PredictionService {
 public:
  Predictor(const std::filesystem::path& folder, const ServeOptions& options, const ServedWith& with);

  /// With `may_run_here`, a request that finds a core free is answered before this returns.
  void predict(std::unique_ptr<PendingRequest> request, bool may_run_here);
  Reply answer_message(std::unique_ptr<RequestMessage> message) override;
  std::string version() const override { return watcher.current()->version; }
  bool hold_bytes(std::int64_t bytes) override { return budget_.hold(bytes); }
  const MemoryBudget& budget() const { return budget_; }
  void count_request(std::string_view protocol, Status status,
                     std::chrono::steady_clock::time_point start) override;
  std::string metrics_text() const;

  ModelWatcher watcher;

 private:
  class Job;

  const ServeOptions options_;
  MemoryBudget budget_;
  RequestMetrics requests_;
  std::atomic<std::int64_t> rows_ = 0;
  std::atomic<std::int64_t> lists_ = 0;
  std::atomic<std::int64_t> popular_lists_ = 0;
  std::atomic<std::int64_t> unknown_items_ = 0;
  /// Its threads use the rest, so it ends first.
  Batcher batcher_;
};

}  // namespace holdall::detail
