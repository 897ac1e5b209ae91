// Internal: the ranks of a process group as a crew, or one process alone.
#pragma once

#include <memory>

#include "holdall/model/crew.h"
#include "holdall/model/snapshot.h"

namespace holdall::detail {

class GroupCrew final : public Crew {
 public:
  explicit GroupCrew(distributed::ProcessGroup group) : group_(std::move(group)) {}

  int rank() const override { return group_.rank(); }
  bool leads() const override { return rank() == 0; }
  ModelSetup setup() override { return {.group = group_}; }
  void begin(ModelState& model, const TrainingData&, const ExampleStore&, RunProgress&) override {
    model_ = &model;
    best_ = std::make_unique<Snapshot>(model);
  }
  void keep_as_best() override { best_->take(); }
  void restore_best(bool with_state) override {
    with_state ? best_->restore_all() : best_->restore_weights();
  }
  bool are_weights_finite() override;

 private:
  distributed::ProcessGroup group_;
  ModelState* model_ = nullptr;
  std::unique_ptr<Snapshot> best_;
};

}  // namespace holdall::detail
