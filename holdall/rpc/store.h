// Internal: where workers meet.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "holdall/distributed/transport.h"
#include "holdall/rpc/agent.h"

namespace holdall::detail {

/// On the group in the options, or else at their init method.
class MeetingStore final : public rpc::Store {
 public:
  MeetingStore(int rank, std::optional<int> world_size, const rpc::AgentOptions& options);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string own_address() override;
  std::vector<std::string> all_gather(const std::string& text) override;

  /// A group of the same ranks as the one in the options, if there is one.
  const std::optional<distributed::ProcessGroup>& given_group() const { return group_; }
  /// A new group on Gloo, which goes on when a rank is lost.
  distributed::ProcessGroup connect_group();

 private:
  distributed::GroupOptions options_;
  std::optional<distributed::ProcessGroup> group_;
  std::unique_ptr<distributed::Rendezvous> rendezvous_;
  int rank_ = 0;
  int size_ = 1;
};

double join_seconds(const rpc::AgentOptions& options);

/// Runs `body` on every worker. If it throws on one, all throw.
void on_all_workers(rpc::Store& store, const std::function<void()>& body);

}  // namespace holdall::detail
