#include "cli/job.h"

#include <algorithm>
#include <utility>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/init.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::cli {

void join_job(Invocation& invocation) {
  const distributed::GroupOptions options = invocation.config.values().distributed;
  // Errors while the ranks meet need the rank too.
  if (const auto launched = detail::launched_rank(); launched && launched->world_size > 1)
    set_log_rank(options.rank.value_or(launched->rank));
  invocation.group = distributed::init_process_group(options);
  if (invocation.group.rank() != 0) invocation.progress.hide();
}

std::optional<Model> load_in_job(Invocation& invocation, Joining joining) {
  const auto& settings = invocation.config.values();
  if (joining == Joining::always || detail::is_saved_in_shards(invocation.one("MODEL")) ||
      settings.sharding != ShardingOptions{} || settings.distributed != distributed::GroupOptions{}) {
    join_job(invocation);
  } else if (const auto launched = detail::launched_rank(); launched && launched->world_size > 1) {
    log(LogLevel::info,
        "the model is not in shards, so each rank works alone; to join them, set sharding.kind or "
        "distributed.backend");
  }
  std::string inputs;
  for (const std::string name : {"MODEL", "DATA", "--join", "--history", "--users", "--user", "--item",
                                 "--candidates", "--ranker", "--keep-seen", "-k"}) {
    if (invocation.arguments.contains(name)) inputs += detail::join(invocation.all(name));
    inputs += '\0';
  }
  const auto files = detail::all_gather_texts(invocation.group, "compare_arguments()", inputs);
  if (std::ranges::count(files, files.front()) != std::ssize(files)) {
    log(LogLevel::info, "the ranks have different files, so each works alone");
    invocation.group = {};
  }
  bool is_export = false;
  detail::on_all_or_none(invocation.group, "open_model()", [&] {
    is_export =
        invocation.group.size() > 1 && detail::StoredModel(invocation.one("MODEL")).manifest().is_export();
  });
  if (is_export) {
    if (std::exchange(invocation.group, {}).rank() != 0) return {};
    log(LogLevel::info, "an export is not spread over ranks, so the first works alone");
  }
  if (invocation.group.size() == 1 && settings.sharding != ShardingOptions{})
    log(LogLevel::warning, "the sharding settings have no effect on one process");
  return Model::load_with(invocation.one("MODEL"),
                          {invocation.group, settings.sharding, false, settings.data.temp_dir,
                           settings.device, invocation.joins()});
}

std::string log_prefix() {
  const std::optional<int> rank = log_rank();
  return rank ? detail::rank_prefix(*rank) : "";
}

}  // namespace holdall::cli
