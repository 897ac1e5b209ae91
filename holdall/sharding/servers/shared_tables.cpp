#include "holdall/sharding/servers/shared_tables.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/rpc/future_state.h"

namespace holdall::detail {

rpc::Future SharedTables::run(const std::function<void()>& change, Answer answer) {
  rpc::Future future;
  std::vector<std::tuple<rpc::Future, rpc::Value, std::exception_ptr>> answered;
  {
    const std::scoped_lock lock(mutex_);
    change();
    apply_due();
    finish_round();
    waiting_.emplace_back(future, std::move(answer));
    std::erase_if(waiting_, [&](const auto& waiter) {
      try {
        std::optional<rpc::Value> value = waiter.second();
        if (!value) return false;
        answered.emplace_back(waiter.first, std::move(*value), nullptr);
      } catch (const std::exception&) {
        answered.emplace_back(waiter.first, rpc::Value(), std::current_exception());
      }
      return true;
    });
  }
  for (auto& [its, value, error] : answered) FutureState::settle(its, std::move(value), error);
  return future;
}

SharedTables::Trainer& SharedTables::trainer_of(int rank) {
  const auto found = std::ranges::find(trainers_, rank, &Trainer::rank);
  if (found == trainers_.end())
    fail("{} is not among the trainers of these tables", worker_->workers().at(rank).name);
  return *found;
}

SharedTables::Trainer& SharedTables::open_trainer(int rank) {
  Trainer& trainer = trainer_of(rank);
  if (trainer.presence != Presence::open) fail<Error>("this trainer does not have the tables open");
  return trainer;
}

std::optional<rpc::Value> SharedTables::try_open(int rank, const TeamSpec& team, std::uint64_t mark) {
  if (const std::string loss = worker_->loss_of(rank); !loss.empty()) throw PeerError(loss);
  if (std::ranges::none_of(trainers_, &Trainer::takes_part)) {
    team_ = team;
    trainers_.clear();
    for (const int its_rank : team.trainer_ranks) trainers_.push_back({its_rank});
    last_round_ = 0;
    team.excuse_trainers(*worker_);
    mark_losses();
  }
  const auto own = std::ranges::find(trainers_, rank, &Trainer::rank);
  if (own != trainers_.end() && !own->takes_part()) return {};
  if (team != team_) fail("the trainers disagree in their servers, trainers, mode or staleness");
  Trainer& trainer = trainer_of(rank);
  if (trainer.presence == Presence::open && trainer.mark != mark)
    fail("this worker has tables of that name open already; close them, or choose another name");
  trainer.presence = Presence::open;
  trainer.mark = mark;
  return shards_.step;
}

rpc::Future SharedTables::open(int rank, const TablesSpec& spec, const TeamSpec& team, std::uint64_t mark) {
  if (spec.text() != shards_.spec.text())
    fail("the server has other tables of that name: {}",
         first_difference(spec.text(), shards_.spec.text(), "there"));
  if (team.server_ranks.at(shards_.server) != worker_->rank())
    fail("the servers are in another order than before");
  return run([] {}, [=, this] { return try_open(rank, team, mark); });
}

void SharedTables::close(int rank, std::uint64_t mark, const std::string& reason) {
  const auto leave = [&] {
    Trainer& trainer = trainer_of(rank);
    if (trainer.presence != Presence::open || trainer.mark != mark) return;
    trainer.presence = reason.empty() ? Presence::closed : Presence::lost;
    trainer.loss =
        fmt::format("lost {} (rank {}): {}", worker_->workers()[rank].name, rank, printable(reason));
  };
  run(leave, [] { return rpc::Value(); });
}

void SharedTables::mark_losses() {
  for (Trainer& trainer : trainers_) {
    if (!trainer.takes_part()) continue;
    trainer.loss = worker_->loss_of(trainer.rank);
    if (!trainer.loss.empty()) trainer.presence = Presence::lost;
  }
}

void SharedTables::notice_losses() {
  run([&] { mark_losses(); }, [] { return rpc::Value(); });
}

void SharedTables::check_none_lost() const {
  const auto lost = std::ranges::find(trainers_, Presence::lost, &Trainer::presence);
  if (team_.mode == UpdateMode::sync && lost != trainers_.end())
    throw PeerError(lost->loss + "; the synchronous mode needs every trainer");
}

std::int64_t SharedTables::lowest_clock(const Trainer& asker) const {
  std::int64_t lowest = INT64_MAX;
  for (const Trainer& trainer : trainers_) {
    if (!trainer.takes_part() || (team_.mode == UpdateMode::async && trainer.round > last_round_)) continue;
    lowest = std::min(lowest, trainer.clock - trainer.clock_at_barrier + asker.clock_at_barrier);
  }
  return lowest;
}

rpc::Future SharedTables::pull(int rank, std::int64_t all, std::int64_t own, const rpc::Array& rows) {
  return run([] {},
             [=, this]() -> std::optional<rpc::Value> {
               const Trainer& trainer = open_trainer(rank);
               if (trainer.clock >= own && lowest_clock(trainer) >= all)
                 return rpc::List{lowest_clock(trainer), shards_.gather(rows.values<const std::uint32_t>())};
               check_none_lost();
               return {};
             });
}

rpc::Future SharedTables::push(int rank, Push push) {
  const std::int64_t number = push.number;
  const auto take = [&] {
    Trainer& trainer = open_trainer(rank);
    if (number <= trainer.clock) return;
    if (number != trainer.clock + 1) fail<Error>("update {} of this trainer never came", trainer.clock + 1);
    for (const rpc::Value& gradient : push.gradients)
      shards_.check(gradient.as<rpc::Array>().values<const std::uint32_t>(), true);
    trainer.push = std::move(push);
  };
  return run(take, [=, this]() -> std::optional<rpc::Value> {
    const Trainer& trainer = open_trainer(rank);
    if (trainer.clock == number && !trainer.refusal.empty()) throw ValueError(trainer.refusal);
    if (trainer.clock >= number) return rpc::Value();
    check_none_lost();
    return {};
  });
}

void SharedTables::apply_due() {
  std::vector<Trainer*> ready;
  bool are_all_ready = true;
  for (Trainer& trainer : trainers_) {
    if (trainer.push && trainer.takes_part()) {
      ready.push_back(&trainer);
    } else if (trainer.presence != Presence::closed) {
      are_all_ready = false;
    }
  }
  if (team_.mode == UpdateMode::async) {
    for (Trainer* const& trainer : ready) apply({&trainer, 1});
  } else if (are_all_ready && !ready.empty()) {
    apply(ready);
  }
}

void SharedTables::apply(std::span<Trainer* const> trainers) {
  std::vector<Push> pushes;
  std::vector<std::span<const std::uint32_t>> gradients;
  for (Trainer* trainer : trainers) pushes.push_back(std::exchange(trainer->push, {}).value_or(Push()));
  std::string refusal;
  try {
    const Push& first = pushes.front();
    const Optimizer settings = decode_settings(first.settings, shards_.spec.optimizer);
    for (std::size_t index = 0; index < pushes.size(); ++index) {
      const Push& push = pushes[index];
      if (push.step != first.step || push.settings.data != first.settings.data) {
        fail(
            "the update was not made, as the trainers disagree in its step or its optimizer settings: {} has "
            "step {} and learning rate {}, and {} has step {} and learning rate {}",
            worker_->workers()[trainers.front()->rank].name, first.step, settings.learning_rate,
            worker_->workers()[trainers[index]->rank].name, push.step,
            decode_settings(push.settings, settings.kind).learning_rate);
      }
      for (const rpc::Value& gradient : push.gradients)
        gradients.push_back(gradient.as<rpc::Array>().values<const std::uint32_t>());
    }
    shards_.step = team_.mode == UpdateMode::sync ? first.step : std::max(first.step, shards_.step + 1);
    shards_.update(gradients, settings);
  } catch (const std::exception& error) {
    refusal = error.what();
  }
  for (Trainer* trainer : trainers) {
    ++trainer->clock;
    trainer->refusal = refusal;
  }
}

rpc::Future SharedTables::meet(int rank, std::int64_t round, const rpc::Value& value) {
  const auto arrive = [&] {
    Trainer& trainer = open_trainer(rank);
    if (round <= trainer.round) return;
    trainer.round = round;
    trainer.offering = value;
  };
  return run(arrive, [=, this]() -> std::optional<rpc::Value> {
    Trainer& trainer = open_trainer(rank);
    check_none_lost();
    if (last_round_ >= round) return last_meeting_;
    // Each would wait for the other.
    const auto pushing =
        std::ranges::find_if(trainers_, [](const Trainer& its) { return its.push && its.takes_part(); });
    if (pushing == trainers_.end()) return {};
    trainer.round = last_round_;
    fail(
        "{} makes an update while this trainer is at a barrier; in the synchronous mode all make equally "
        "many",
        worker_->workers()[pushing->rank].name);
  });
}

void SharedTables::finish_round() {
  rpc::List offerings;
  for (const Trainer& trainer : trainers_) {
    if (!trainer.takes_part()) continue;
    if (trainer.round <= last_round_) return;
    offerings.emplace_back(rpc::List{trainer.rank, trainer.offering});
  }
  if (offerings.empty()) return;
  ++last_round_;
  for (Trainer& trainer : trainers_) trainer.clock_at_barrier = trainer.clock;
  last_meeting_ = {shards_.step, std::move(offerings)};
}

std::string SharedTables::status() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> texts;
  for (const Trainer& trainer : trainers_) {
    if (!trainer.takes_part()) continue;
    const std::string& name = worker_->workers()[trainer.rank].name;
    texts.push_back(trainer.presence == Presence::awaited
                        ? name + " has not opened the tables"
                        : fmt::format("{} has sent {} updates{}", name,
                                      trainer.clock + (trainer.push ? 1 : 0),
                                      trainer.round > last_round_ ? " and is at a barrier" : ""));
  }
  return join(texts);
}

}  // namespace holdall::detail
