// Internal: the order in which one server applies its trainers' updates and answers their lookups.
#pragma once

#include <mutex>
#include <optional>

#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/servers/served_shards.h"

namespace holdall::detail {

/// A trainer's clock counts its updates that are applied. Every request may come twice, and counts once.
/// One that must wait returns a future, and holds no thread. Trainers are given by their ranks.
class SharedTables {
 public:
  struct Push {
    /// The trainer's clock after it.
    std::int64_t number = 0;
    std::int64_t step = 0;
    rpc::Bytes settings;
    rpc::List gradients;
  };

  SharedTables(std::shared_ptr<WorkerState> worker, TablesSpec spec, int server)
      : worker_(std::move(worker)), shards_(std::move(spec), server) {}

  /// Gives the step. A trainer that has closed the tables opens them again once all have. `mark` tells a
  /// second opening from a repeated request.
  rpc::Future open(int rank, const TablesSpec& spec, const TeamSpec& team, std::uint64_t mark);
  /// With a reason, the trainer counts as lost.
  void close(int rank, std::uint64_t mark, const std::string& reason);
  void notice_losses();

  /// Gives the lowest clock and the rows, once all clocks have reached `all` and the trainer's `own`.
  rpc::Future pull(int rank, std::int64_t all, std::int64_t own, const rpc::Array& rows);
  rpc::Future push(int rank, Push push);
  /// Once all trainers have come for this round, gives the step, and [rank, value] for each.
  rpc::Future meet(int rank, std::int64_t round, const rpc::Value& value);
  /// Says how far each trainer has come.
  std::string status();

  /// Runs `body(shards)` between updates.
  template <class Body>
  auto with_shards(const Body& body) {
    const std::scoped_lock lock(mutex_);
    return body(shards_);
  }

 private:
  enum class Presence : std::uint8_t { awaited, open, closed, lost };
  struct Trainer {
    bool takes_part() const { return presence == Presence::awaited || presence == Presence::open; }

    int rank = 0;
    Presence presence = Presence::awaited;
    std::uint64_t mark = 0;
    std::string loss;
    std::int64_t clock = 0;
    /// Staleness counts from the last barrier, so that uneven shares of the data do not add up.
    std::int64_t clock_at_barrier = 0;
    std::optional<Push> push;
    /// Why its last update was refused, if it was.
    std::string refusal;
    std::int64_t round = 0;
    rpc::Value offering;
  };
  /// It returns nothing while it must wait.
  using Answer = std::function<std::optional<rpc::Value>()>;

  /// Under the lock, runs `change`, applies what is due, and answers whoever can be answered now.
  rpc::Future run(const std::function<void()>& change, Answer answer);
  Trainer& trainer_of(int rank);
  Trainer& open_trainer(int rank);
  std::optional<rpc::Value> try_open(int rank, const TeamSpec& team, std::uint64_t mark);
  void mark_losses();
  void check_none_lost() const;
  /// On the clock of `asker`. Those who wait at a barrier hold nobody back.
  std::int64_t lowest_clock(const Trainer& asker) const;
  void apply_due();
  void apply(std::span<Trainer* const> trainers);
  void finish_round();

  const std::shared_ptr<WorkerState> worker_;
  std::mutex mutex_;
  ServedShards shards_;
  TeamSpec team_;
  std::vector<Trainer> trainers_;
  std::vector<std::pair<rpc::Future, Answer>> waiting_;
  std::int64_t last_round_ = 0;
  rpc::List last_meeting_;
};

}  // namespace holdall::detail
