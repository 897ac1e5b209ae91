// The embedding operator on parameter servers. See docs/parameter-server.md.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "holdall/embedding/embedding_operator.h"
#include "holdall/rpc/worker.h"

namespace holdall {

namespace detail {
class RemoteOperator;
}

enum class UpdateMode : std::uint8_t {
  /// One update from the sum of all trainers' gradients, as one process would make from the joined batch.
  sync,
  /// Each trainer's gradient is an update of its own, and a lost trainer does not stop the others.
  async
};

constexpr auto enum_names(UpdateMode) { return std::to_array<std::string_view>({"sync", "async"}); }

struct RemoteOptions {
  /// The workers with a ParameterServer. With n of them, row r lies on `servers[r % n]`.
  std::vector<std::string> servers;
  /// The workers that share the tables. If empty, all that are no servers.
  std::vector<std::string> trainers;
  /// Tells apart the sets of tables on the same servers: letters, digits, "-" and "_".
  std::string name = "tables";
  UpdateMode mode = UpdateMode::sync;
  /// For `async`, by default 2: after n updates, a trainer's lookups see at least the first n - staleness of
  /// every trainer. It waits for those that are further behind.
  std::optional<int> staleness;
  /// Seconds that it waits for a server, which may be waiting for another trainer.
  double timeout = 1800;
  /// Seconds after which a request without an answer is sent again, doubling each time.
  double retry_after = 10;
};

/// Every trainer makes one, with the same arguments. The first weights are those of `EmbeddingTables`.
/// `prefetch` fetches rows ahead where the mode allows, and `forward` knows the batch again by its contents.
/// An update travels in the background, so its error comes from a later call.
class RemoteEmbeddingTables : public EmbeddingOperator {
 public:
  RemoteEmbeddingTables(const rpc::Worker& worker, const RemoteOptions& remote, std::vector<Table> tables,
                        const Optimizer& optimizer = {}, EmbeddingOptions options = {});

  /// Waits until every trainer that is left has called it, and their updates are applied. `step` is then the
  /// servers' own, as after another trainer's `load`.
  void barrier();

  /// Any one trainer may call these. They come after its own updates, and do not wait for the others.
  void read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values);
  /// The servers write the tables and the optimizer's state in their folders. The save appears whole or not
  /// at all, and replaces an earlier one of that name.
  void save(const std::string& name = "latest") const;
  /// False, and no change, if there is no such save. It needs as many servers as saved it, and sets `step`.
  bool load(const std::string& name = "latest");

  /// This trainer is done, and the others go on without it. The destructor calls it, unless an exception is
  /// in flight: then the trainer counts as lost. The tables stay on the servers.
  void close();

 private:
  friend class detail::RemoteOperator;
  detail::RemoteOperator& remote() const;
};

}  // namespace holdall
