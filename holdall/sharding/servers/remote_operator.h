// Internal: the passes over tables that lie on parameter servers.
#pragma once

#include <deque>
#include <mutex>

#include "holdall/embedding/cpu/backward.h"
#include "holdall/embedding/operator_core.h"
#include "holdall/sharding/servers/server_link.h"

namespace holdall::detail {

struct RemotePass;

/// A forward pass fetches each distinct row once and pools here. A backward pass sends each distinct row's
/// summed gradient. One update at most is on its way.
class RemoteOperator final : public OperatorCore {
 public:
  static RemoteOperator& of(const RemoteEmbeddingTables& tables) { return tables.remote(); }

  RemoteOperator(const rpc::Worker& worker, const RemoteOptions& remote, std::vector<Table> its_tables,
                 const Optimizer& its_optimizer, EmbeddingOptions its_options);
  ~RemoteOperator() override;

  void prefetch(const Batch& batch, LookupState& lookup) const override;
  void forward(const Batch& batch, std::span<float> output, LookupState& lookup) const override;
  void update(LookupState& lookup, std::span<const float> gradient, const WeightGradient& result) override;
  void find_weight_gradient(LookupState& lookup, std::span<const float> gradient,
                            const WeightGradient& result) override;
  void accumulate(LookupState& lookup, std::span<const float> gradient,
                  const WeightGradient& result) override;
  void apply_accumulated(const Optimizer& settings) override;
  void discard_accumulated() override;

  std::span<const std::int64_t> distinct_rows() const override { return distinct_rows_; }
  std::vector<HeldShard> shards() override { return {}; }
  std::shared_ptr<const ShardAccess> access() override;
  std::size_t memory_bytes() const override { return 0; }
  std::size_t held_bytes(std::size_t) const override { return 0; }

  /// Waits for this trainer's update, forgets the rows that were fetched ahead, and runs `body(link)`.
  template <class Body>
  auto when_settled(const Body& body) const {
    const std::scoped_lock lock(mutex_);
    settle();
    return body(link_);
  }
  /// A barrier that gives each remaining trainer's rank and value, in the order of their ranks.
  std::vector<std::pair<int, rpc::Value>> meet(rpc::Value own);
  /// With a reason, the trainer counts as lost.
  void close(const std::string& reason);

  // remote_tables.cpp has these.
  void read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values);
  /// Makes this trainer's `step` the servers' own.
  void publish_step() const;
  void save(const std::string& name) const;
  bool load(const std::string& name);
  /// Each server keeps one copy of its rows on its disk. The next meeting brings a restored step.
  void take_snapshot() const;
  void restore_snapshot(bool with_state) const;

 private:
  using PassPointer = std::shared_ptr<RemotePass>;

  PassPointer route(const LookupState& lookup) const;
  /// For a lookup that comes after this many updates.
  void start_pull(RemotePass& pass, std::int64_t updates) const;
  /// False if the rows are too stale for now.
  bool finish_pull(RemotePass& pass) const;
  void finish_push() const;
  void settle() const;
  void check_open() const;

  const ServerLink link_;
  const std::uint64_t mark_;
  const int exceptions_ = std::uncaught_exceptions();
  mutable std::mutex mutex_;
  bool is_closed_ = false;
  std::int64_t updates_ = 0;
  std::int64_t meetings_ = 0;
  /// After one, an update is likely before the next lookup. More look like an evaluation.
  mutable std::int64_t lookups_since_update_ = 0;
  mutable std::optional<ServerLink::Calls> push_;
  mutable std::deque<PassPointer> prefetched_;
  /// By server, for the next update.
  std::vector<rpc::List> gradients_;
  std::vector<std::int64_t> pending_rows_;
  std::vector<std::int64_t> distinct_rows_;
  CpuBackward backward_;
  std::vector<float> clamped_;
};

}  // namespace holdall::detail
