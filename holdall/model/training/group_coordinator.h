// Internal: the ranks of a process group that train one model, or one process alone.
#pragma once

#include <memory>
#include <optional>

#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/model/training/snapshot.h"

namespace holdall::detail {

class GroupCoordinator final : public Coordinator {
 public:
  explicit GroupCoordinator(distributed::ProcessGroup group) : group_(std::move(group)) {}

  int rank() const override { return group_.rank(); }
  bool leads() const override { return rank() == 0; }
  const distributed::ProcessGroup& group() const override { return group_; }
  bool uses_servers() const override { return false; }

  std::string once(const Action& action) override;
  void agree(const std::string& what, const std::string& text) override;
  void take_folder(const std::filesystem::path& folder) override;
  void begin_writing() override;

  void place(TableSetup& setup) override { setup.group = group_; }
  void attach(const ModelParts& model) override;
  std::string with_model(ModelAccess, const Action& action) override { return action(); }

  using Coordinator::agree_on;
  Pause agree_on(Pause own) override;
  /// The wishes have travelled with the gradient.
  Pause pause_after(std::int64_t, Pause result) override { return result; }

  void keep_as_best() override;
  void restore_best(bool with_state) override { best_->restore(with_state); }
  void forget_best() override { best_.reset(); }

 private:
  distributed::ProcessGroup group_;
  /// The leader's.
  std::optional<FolderLock> lock_;
  const ModelParts* model_ = nullptr;
  std::unique_ptr<Snapshot> best_;
};

}  // namespace holdall::detail
