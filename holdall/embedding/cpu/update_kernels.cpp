// Walking over distinct rows and applying an optimizer to each.
#include <algorithm>

#include "holdall/base/random.h"
#include "holdall/embedding/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/embedding/cpu/update_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/optimizers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {
namespace {

constexpr std::size_t kBytesAhead = 4096;

template <class Storage>
HWY_INLINE Row<Storage> row_at(const UpdateJob& job, const TableView& table, const UpdateRule& rule,
                               std::size_t i) {
  const std::size_t row = job.rows[i];
  return {.weights = reinterpret_cast<typename Storage::Value*>(table.weights) + row * table.dim,
          .gradient = job.gradients + (job.places != nullptr ? job.places[i] : i * table.dim),
          .state = {table.state[0] + row * table.state_dim[0], table.state[1] + row * table.state_dim[1]},
          .scratch = job.scratch,
          .dim = table.dim,
          .l2 = rule.l2,
          .dither = rule.stochastic_rounding,
          .noise_key = static_cast<std::uint32_t>(mix64(job.rounding_key + row * kGoldenGamma))};
}

// The arguments are copies, because the compiler must assume that a store to a row changes the originals.
template <class Storage, class Method>
HWY_NOINLINE HWY_FLATTEN void update_with(const UpdateJob job, const TableView table, const UpdateRule rule) {
  const std::size_t row_bytes = table.dim * sizeof(typename Storage::Value);
  const std::size_t float_bytes = table.dim * sizeof(float);
  const std::size_t all_bytes = row_bytes + (table.state_dim[0] + table.state_dim[1]) * sizeof(float);
  const std::size_t ahead = std::clamp<std::size_t>(kBytesAhead / all_bytes, 2, 32);
  const bool row_straddles = may_straddle(table.weights, row_bytes, row_bytes);
  const bool state_straddles = may_straddle(nullptr, float_bytes, float_bytes);
  const bool gradient_straddles = may_straddle(job.gradients, float_bytes, float_bytes);
  const auto prefetch_row = [&](std::size_t i) HWY_ATTR {
    const std::size_t row = job.rows[i];
    prefetch(table.weights + row * row_bytes, row_bytes, row_straddles);
    for (std::size_t slot = 0; slot < Method::kStates; ++slot) {
      const std::size_t width = table.state_dim[slot];
      prefetch(table.state[slot] + row * width, width * sizeof(float), state_straddles);
    }
    if (job.places != nullptr) prefetch(job.gradients + job.places[i], float_bytes, gradient_straddles);
  };

  if (!job.continues) {
    for (std::size_t i = 0; i < std::min(ahead, job.known_rows); ++i) prefetch_row(i);
  }
  for (std::size_t i = 0; i < job.count; ++i) {
    if (i + ahead < job.known_rows) prefetch_row(i + ahead);
    Method::update(rule, row_at<Storage>(job, table, rule, i));
  }
}

template <class Storage>
HWY_NOINLINE void limit_norms(UpdateJob job) {
  const float max_norm = job.rule->optimizer.max_norm;
  job.rounding_key = mix64(job.rounding_key);
  for (std::size_t i = 0; i < job.count; ++i) {
    const Row<Storage> row = row_at<Storage>(job, *job.table, *job.rule, i);
    const float norm = row.norm();
    if (norm > max_norm) {
      row.each([&](const Slice& slice) HWY_ATTR { row.set(slice, slice.w * splat(max_norm / norm)); });
    }
  }
}

template <class Storage>
void update_stored(const UpdateJob& job) {
  // In the order of OptimizerKind.
  static constexpr std::array kByKind = {&update_with<Storage, Sgd>,
                                         &update_with<Storage, Adagrad>,
                                         &update_with<Storage, RowwiseAdagrad>,
                                         &update_with<Storage, Moments<false, false>>,
                                         &update_with<Storage, Moments<true, false>>,
                                         &update_with<Storage, Moments<false, true>>,
                                         &update_with<Storage, Moments<true, true>>,
                                         &update_with<Storage, Lars>};
  static_assert(kByKind.size() == enum_names(OptimizerKind{}).size());
  kByKind[static_cast<std::size_t>(job.rule->optimizer.kind)](job, *job.table, *job.rule);
  if (job.rule->optimizer.max_norm > 0) limit_norms<Storage>(job);
}

}  // namespace

void update_rows(const UpdateJob& job) {
  with_storage(job.table->precision, [&]<class Storage>(Storage) HWY_ATTR { update_stored<Storage>(job); });
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(update_rows);

void update_rows(const UpdateJob& job) { HWY_DYNAMIC_DISPATCH(update_rows)(job); }

}  // namespace holdall::detail
#endif
