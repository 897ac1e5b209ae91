#include "holdall/model/training/dense_update.h"

#include "holdall/base/parallel.h"

namespace holdall::detail {
namespace {

// What follows the dense gradient in `sums_`.
enum StepSum : std::uint8_t { kWeight, kLoss, kWantsCheckpoint, kWantsStop, kStepSums };

}  // namespace

void DenseUpdate::fetch() const {
  if (shared_ != nullptr) shared_->fetch(model_.parameters.span());
}

void DenseUpdate::start(std::span<const Scratch<float>> tile_gradients, const StepResult& own) {
  gradient_ = {tile_gradients, model_.layout().field_parameters};
  own_ = own;
  if (model_.group.size() == 1 && shared_ == nullptr) return;
  const std::size_t parameters = model_.parameters.size();
  float* const sums = sums_->resize(parameters + kStepSums);
  parallel_ranges(static_cast<std::int64_t>(parameters), 4096, [&](std::int64_t begin, std::int64_t end) {
    gradient_.sum(begin, {sums + begin, sums + end});
  });
  if (shared_ != nullptr) shared_->update({sums, parameters});
  if (model_.group.size() == 1) return;
  sums[parameters + kWeight] = static_cast<float>(own.weight);
  sums[parameters + kLoss] = static_cast<float>(own.loss);
  sums[parameters + kWantsCheckpoint] = own.pause == Pause::checkpoint ? 1 : 0;
  sums[parameters + kWantsStop] = own.pause == Pause::stop ? 1 : 0;
  distributed::ArrayView view(sums_->span());
  view.owner = sums_;
  summing_ = model_.group.all_reduce(view);
}

StepResult DenseUpdate::finish(const DenseOptions& options) {
  StepResult result = own_;
  if (model_.group.size() > 1) {
    summing_.wait();
    gradient_ = {{sums_.get(), 1}};
    const float* const sums = sums_->data() + model_.parameters.size();
    result.weight = sums[kWeight];
    result.loss = sums[kLoss];
    if (sums[kWantsCheckpoint] != 0) result.pause = Pause::checkpoint;
    if (sums[kWantsStop] != 0) result.pause = Pause::stop;
  }
  if (optimizer_ && shared_ == nullptr) optimizer_->step(model_.parameters.span(), gradient_, options);
  return result;
}

}  // namespace holdall::detail
