#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace holdall::config {
class Fields;
}

namespace holdall::distributed {

struct GroupOptions {
  /// A name from `backend_names`. "auto" is local without a launcher, mpi under mpirun, and else gloo.
  std::string backend = "auto";
  /// Where Gloo's ranks meet: "env://", "tcp://HOST:PORT" or "file://PATH". For a local job, any name.
  std::string init_method = "env://";
  /// Seconds that a rank waits for another before the job fails.
  double timeout = 1800;
  /// How much a rank holds of messages that came before their receives.
  std::int64_t buffer_bytes = std::int64_t{256} << 20;
  /// The launcher's, if unset.
  std::optional<int> rank;
  std::optional<int> world_size;
  /// Where the other ranks reach this one. If empty, it is the address from which it reached rank 0.
  std::string address;

  bool operator==(const GroupOptions&) const = default;
};

void describe(config::Fields& fields, GroupOptions& options);

}  // namespace holdall::distributed
