#include "holdall/model/training/group_coordinator.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

std::string GroupCoordinator::once(const Action& action) {
  if (group_.size() == 1) return action();
  std::string result;
  detail::agree(group_, "wait_for_all()");
  on_all_or_none(group_, "wait_for_rank_0()", [&] {
    if (leads()) result = action();
  });
  return all_gather_texts(group_, "share_result()", result).front();
}

void GroupCoordinator::agree(const std::string& what, const std::string& text) {
  const std::vector<std::string> texts = all_gather_texts(group_, "compare(" + what + ')', text);
  const auto other =
      std::ranges::find_if(texts, [&](const std::string& its) { return its != texts.front(); });
  if (other != texts.end())
    fail("rank {} and rank {} differ in {}", group_.ranks().front(), group_.ranks()[other - texts.begin()],
         what);
}

void GroupCoordinator::take_folder(const std::filesystem::path& folder) {
  on_all_or_none(group_, "take_folder()", [&] {
    if (leads()) lock_.emplace(folder, LockHolder::run);
  });
  on_all_or_none(group_, "find_folder()", [&] { FolderLock::check_is_seen(folder); });
}

void GroupCoordinator::begin_writing() {
  if (lock_) lock_->begin_writing();
}

void GroupCoordinator::attach(const ModelParts& model) {
  model_ = &model;
  if (group_.size() == 1 || !leads()) return;
  std::vector<std::string> counts;
  for (const ShardingKind kind :
       {ShardingKind::table, ShardingKind::row, ShardingKind::column, ShardingKind::replicated}) {
    const auto count = std::ranges::count(model.inference.placements, kind, &Placement::kind);
    if (count != 0)
      counts.push_back(
          fmt::format("{} {}{}", count, name_of(kind), kind == ShardingKind::replicated ? "" : "-wise"));
  }
  log(LogLevel::info,
      fmt::format("{} ranks on {}; tables: {}; this rank holds {} of them", group_.size(), group_.backend(),
                  detail::join(counts), format_bytes(model.inference.tables.memory_bytes())));
}

Pause GroupCoordinator::agree_on(Pause own) {
  return static_cast<Pause>(all_reduce(group_, static_cast<std::int32_t>(own), distributed::ReduceOp::max));
}

void GroupCoordinator::keep_as_best() {
  if (!best_) best_ = std::make_unique<Snapshot>(*model_);
  best_->take();
}

}  // namespace holdall::detail
