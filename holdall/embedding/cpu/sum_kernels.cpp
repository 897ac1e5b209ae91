// Adding up rows in registers.
#include <algorithm>

#include "holdall/embedding/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/embedding/cpu/sum_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {
namespace {

// Wider rows take several passes. This many sums fit in the registers of every instruction set.
constexpr std::size_t kMaxVectors = 8;
constexpr std::size_t kBytesAhead = 4096;
constexpr std::size_t kOutputBytesAhead = 2048;

// Sums the columns from `column` on that fill kVectors vectors, the last with `last_lanes` lanes.
template <class Storage, std::size_t kVectors, bool kWeighted>
void sum_columns(const SumJob& job, std::size_t column, std::size_t last_lanes) {
  using Value = typename Storage::Value;
  constexpr std::size_t kBytes = kVectors * kLanes * sizeof(Value);
  constexpr std::size_t kOutputBytes = kVectors * kLanes * sizeof(float);
  constexpr std::size_t kAhead = kBytesAhead / std::max(kBytes, kCacheLine);
  constexpr std::size_t kOutputAhead = kOutputBytesAhead / std::max(kOutputBytes, kCacheLine);

  // Copies, because the compiler must assume that a store to the output changes `job`.
  const Value* source = static_cast<const Value*>(job.source) + column;
  const std::uint32_t* ids = job.ids;
  const std::uint32_t* offsets = job.offsets;
  const float* weights = job.weights;
  const std::size_t stride = job.stride;
  const std::size_t output_stride = job.output_stride;
  const std::size_t bags = job.bags;
  const std::size_t end_item = job.end_item;
  const bool mean = job.mean;
  float* output = job.output + column;

  const std::size_t width = (kVectors - 1) * kLanes + last_lanes;
  const bool straddles = may_straddle(source, job.dim * sizeof(Value), width * sizeof(Value));
  const bool output_straddles = may_straddle(output, output_stride * sizeof(float), width * sizeof(float));
  const auto prefetch_item = [&](std::size_t item) HWY_ATTR {
    const Value* row = source + ids[item] * stride;
    prefetch(row, kBytes, false);
    if (straddles) prefetch_line(row + width - 1);
  };
  const auto sum_bag = [&](std::size_t bag, std::size_t begin, std::size_t end) HWY_ATTR {
    if (bag + kOutputAhead < bags) {
      const float* later = output + (bag + kOutputAhead) * output_stride;
      prefetch(later, kOutputBytes, false);
      if (output_straddles) prefetch_line(later + width - 1);
    }
    std::array<Floats, kVectors> sums;
    sums.fill(hn::Zero(kFloats));
    for (std::size_t item = begin; item < end; ++item) {
      if (item + kAhead < end_item) prefetch_item(item + kAhead);
      const Value* row = source + ids[item] * stride;
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Floats values = Storage::load(row + v * kLanes, v + 1 < kVectors ? kLanes : last_lanes);
        sums[v] = kWeighted ? hn::MulAdd(values, splat(weights[item]), sums[v]) : sums[v] + values;
      }
    }
    if (mean && end - begin > 1) {
      const Floats share = splat(1.0F / static_cast<float>(end - begin));
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) sums[v] *= share;
    }
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      Fp32::store(sums[v], output + bag * output_stride + v * kLanes, v + 1 < kVectors ? kLanes : last_lanes);
    }
  };

  const std::size_t first = offsets != nullptr ? offsets[0] : job.first_item;
  if (!job.continues) {
    for (std::size_t item = first; item < std::min(first + kAhead, end_item); ++item) prefetch_item(item);
  }
  if (offsets == nullptr) {
    for (std::size_t bag = 0; bag < bags; ++bag) sum_bag(bag, first + bag, first + bag + 1);
  } else {
    for (std::size_t bag = 0; bag < bags; ++bag) sum_bag(bag, offsets[bag], offsets[bag + 1]);
  }
}

template <class Storage, bool kWeighted, std::size_t... kIndex>
void sum_all_columns(const SumJob& job, std::index_sequence<kIndex...>) {
  static constexpr std::array kByVectors = {&sum_columns<Storage, kIndex + 1, kWeighted>...};
  for (std::size_t column = 0; column < job.dim; column += kMaxVectors * kLanes) {
    const std::size_t width = std::min(job.dim - column, kMaxVectors * kLanes);
    kByVectors[(width - 1) / kLanes](job, column, (width - 1) % kLanes + 1);
  }
}

}  // namespace

void sum_bags(const SumJob& job) {
  with_storage(job.precision, [&]<class Storage>(Storage) HWY_ATTR {
    if (job.weights != nullptr) {
      sum_all_columns<Storage, true>(job, std::make_index_sequence<kMaxVectors>());
    } else {
      sum_all_columns<Storage, false>(job, std::make_index_sequence<kMaxVectors>());
    }
  });
}

void dot_rows(const TableView& table, const std::uint32_t* ids, std::size_t count, const float* vector,
              float scale, float* products) {
  with_storage(table.precision, [&]<class Storage>(Storage) HWY_ATTR {
    const auto* weights = reinterpret_cast<const typename Storage::Value*>(table.weights);
    for (std::size_t i = 0; i < count; ++i) {
      Floats sum = hn::Zero(kFloats);
      for_each_vector(table.dim, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
        sum = hn::MulAdd(Storage::load(weights + ids[i] * table.dim + column, lanes),
                         Fp32::load(vector + column, lanes), sum);
      });
      products[i] = scale * sum_lanes(sum);
    }
  });
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(sum_bags);
HWY_EXPORT(dot_rows);

void sum_bags(const SumJob& job) { HWY_DYNAMIC_DISPATCH(sum_bags)(job); }

void dot_rows(const TableView& table, const std::uint32_t* ids, std::size_t count, const float* vector,
              float scale, float* products) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(table, ids, count, vector, scale, products);
}

}  // namespace holdall::detail
#endif
