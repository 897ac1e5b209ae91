#pragma once

#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "holdall/distributed/process_group.h"

namespace holdall::distributed {

/// Describes one send or receive, for `batch_isend_irecv`.
class P2POp {
 public:
  enum class Kind : std::uint8_t { isend, irecv };

  /// `group_peer` is a rank within the group. Throws ValueError for whatever would keep it from starting.
  P2POp(Kind op, ArrayView tensor, int group_peer, ProcessGroup group, int tag = 0);

  Kind op() const { return op_; }
  const ArrayView& tensor() const { return tensor_; }
  int group_peer() const { return group_peer_; }
  /// The global rank.
  int peer() const { return group_.global_rank(group_peer_); }
  const ProcessGroup& group() const { return group_; }
  int tag() const { return tag_; }

  /// Such as `P2POp(isend pg=0, group_src=0, group_dst=1, shape=[2, 3], dtype=float32, tag=7)`.
  std::string to_string() const;

 private:
  Kind op_;
  ArrayView tensor_;
  int group_peer_;
  ProcessGroup group_;
  int tag_;
};

std::ostream& operator<<(std::ostream& stream, const P2POp& op);

/// Starts operations of one group, and returns a handle for each, in order.
[[nodiscard]] std::vector<Work> batch_isend_irecv(std::span<const P2POp> ops);

}  // namespace holdall::distributed
