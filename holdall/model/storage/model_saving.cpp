#include "holdall/model/storage/model_saving.h"

#include "holdall/base/fail.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/storage/checkpoint_store.h"
#include "holdall/model/storage/folder_commit.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {

void commit_model(const distributed::ProcessGroup& group, const std::filesystem::path& folder,
                  const WriteFiles& write) {
  std::optional<IncomingModel> incoming;
  on_all_or_none(group, "begin_saving()", [&] {
    if (group.rank() == 0) incoming.emplace(folder);
  });
  write(folder / kIncomingFolder);
  on_all_or_none(group, "finish_saving()", [&] {
    if (incoming) finish_commit(folder);
  });
}

void save_model(const distributed::ProcessGroup& group, const std::filesystem::path& folder,
                const WriteFiles& write) {
  agree(group, fmt::format("save({})", display(folder)));
  std::optional<FolderLock> lock;
  on_all_or_none(group, "take_folder()", [&] {
    if (group.rank() != 0) return;
    lock.emplace(folder, LockHolder::saver);
    if (const CheckpointStore store(folder); store.holds_checkpoint())
      fail("{} holds an interrupted run, which needs the folder as it is; resume it, or delete {}",
           display(folder), display(store.folder()));
    check_names_are_free(folder);
  });
  on_all_or_none(group, "find_folder()", [&] { FolderLock::check_is_seen(folder); });
  if (!write) return;
  if (lock) lock->begin_writing();
  commit_model(group, folder, write);
}

}  // namespace holdall::detail
