// Adding up rows in registers.
#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <utility>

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
// This is far, because with skewed ids only a few of the rows ahead are misses.
constexpr std::size_t kBytesAhead = 12288;
constexpr std::size_t kOutputBytesAhead = 4096;

// Sums kVectors vectors' worth of columns. kPlain promises that the last vector is full too, and that rows
// and outputs touch no more cache lines than their size needs. Unless kWidth is 0, it is the row's width.
template <class Storage, std::size_t kVectors, bool kWeighted, bool kPlain, std::size_t kWidth = 0>
class ColumnSums {
 public:
  HWY_NOINLINE HWY_FLATTEN static void run(const SumJob& job, std::size_t column, std::size_t width) {
    const ColumnSums sums(job, column, width);
    const std::size_t first = job.offsets != nullptr ? job.offsets[0] : job.first_item;
    if (!job.continues) {
      sums.touch(first, first + kAhead);
      for (std::size_t item = first; item < first + kAhead; ++item) sums.fetch_rest(item);
    }
    if (job.offsets == nullptr) {
      sums.copy_rows(first);
    } else {
      sums.sum_bags(first);
    }
  }

 private:
  using Value = typename Storage::Value;
  using Sums = FloatVectors<kVectors>;
  static constexpr std::size_t kBytes = kVectors * kLanes * sizeof(Value);
  static constexpr std::size_t kOutputBytes = kVectors * kLanes * sizeof(float);
  // Measured with AVX2, a row of four lines comes sooner in one move than in two.
  static constexpr bool kFetchesWholeRows = kLanes == 8 && kBytes >= 4 * kCacheLine;
  static constexpr std::size_t kAhead =
      kFetchesWholeRows ? 16 : std::min<std::size_t>(kBytesAhead / kBytes, 192);
  static constexpr std::size_t kOutputAhead = std::min<std::size_t>(kOutputBytesAhead / kOutputBytes, 32);
  // A plain output of whole lines also starts on one. Elsewhere, Highway's Stream is an ordinary store.
  static constexpr bool kMayStream = HWY_ARCH_X86 && kPlain && kOutputBytes % kCacheLine == 0;

  ColumnSums(const SumJob& job, std::size_t column, std::size_t width)
      : job_(job),
        source_(static_cast<const Value*>(job.source) + column),
        output_(job.output + column),
        width_(width) {}

  const Value* row(std::size_t item) const { return source_ + job_.ids[item] * job_.stride; }
  std::size_t width() const { return kWidth != 0 ? kWidth : width_; }
  std::size_t lanes(std::size_t vector) const {
    return kPlain || vector + 1 < kVectors ? kLanes : width() - vector * kLanes;
  }

  void touch(std::size_t begin, std::size_t end) const {
    if (kFetchesWholeRows) return;
    end = std::min(end, job_.end_item);
#pragma GCC unroll 4
    for (std::size_t item = begin; item < end; ++item) prefetch_line(row(item));
  }

  void fetch_rest(std::size_t item) const {
    if ((kPlain && kBytes <= kCacheLine) || kWidth == 1 || item >= job_.end_item) return;
    if (kFetchesWholeRows) prefetch_line(row(item));
    prefetch_rest(row(item), kBytes, false);
    if (!kPlain) prefetch_line(row(item) + width() - 1);
  }

  void fetch_output(std::size_t bag) const {
    if (bag >= job_.bags) return;
    const float* output = output_ + bag * job_.output_stride;
    prefetch_line(output);
    prefetch_rest(output, kOutputBytes, false);
    if (!kPlain && kWidth != 1) prefetch_line(output + width() - 1);
  }

  static Sums zeros() {
    Sums sums;
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) sums[v] = hn::Zero(kFloats);
    return sums;
  }

  void add(std::size_t item, Sums& sums) const {
    fetch_rest(item + kAhead);
    const Value* values = row(item);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Floats some = Storage::load(values + v * kLanes, lanes(v));
      sums[v] = kWeighted ? hn::MulAdd(some, splat(job_.weights[item]), sums[v]) : sums[v] + some;
    }
  }

  void store(std::size_t bag, const Sums& sums) const {
    if (kMayStream && job_.streams) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v)
        hn::Stream(sums[v], kFloats, output_ + bag * job_.output_stride + v * kLanes);
      return;
    }
    fetch_output(bag + kOutputAhead);
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v)
      Fp32::store(sums[v], output_ + bag * job_.output_stride + v * kLanes, lanes(v));
  }

  void copy_rows(std::size_t first) const {
    for (std::size_t block = 0; block < job_.bags; block += kBurst) {
      touch(first + block + kAhead, first + block + kAhead + kBurst);
      for (std::size_t bag = block; bag < std::min(block + kBurst, job_.bags); ++bag) {
        Sums sums = zeros();
        add(first + bag, sums);
        store(bag, sums);
      }
    }
  }

  void sum_bags(std::size_t item) const {
    std::size_t next_burst = item;
    for (std::size_t bag = 0; bag < job_.bags; ++bag) {
      const std::size_t end = job_.offsets[bag + 1];
      const std::size_t count = end - item;
      Sums sums = zeros();
      for (; item < end; ++item) {
        if (!kFetchesWholeRows && HWY_UNLIKELY(item == next_burst)) {
          next_burst += kBurst;
          touch(item + kAhead, next_burst + kAhead);
        }
        add(item, sums);
      }
      if (job_.mean && count > 1) {
        const Floats share = splat(1.0F / static_cast<float>(count));
#pragma GCC unroll 8
        for (std::size_t v = 0; v < kVectors; ++v) sums[v] *= share;
      }
      store(bag, sums);
    }
  }

  // A copy, because the compiler must assume that a store to the output changes the original.
  SumJob job_;
  const Value* source_;
  float* output_;
  std::size_t width_;
};

template <class Storage, bool kWeighted, std::size_t... kIndex>
void sum_all_columns(const SumJob& job, std::index_sequence<kIndex...>) {
  // The usual widths alone get a plain version, to keep the build short.
  static constexpr std::array kGeneral = {&ColumnSums<Storage, kIndex + 1, kWeighted, false>::run...};
  static constexpr std::array kUsual = {&ColumnSums < Storage, kIndex + 1, kWeighted,
                                        kIsWideTarget && std::has_single_bit(kIndex + 1) > ::run...};
  const std::size_t value_bytes = sizeof(typename Storage::Value);
  const std::size_t pass_width = std::min(job.dim, kMaxVectors * kLanes);
  const bool plain = job.dim % kLanes == 0 &&
                     !may_straddle(job.source, job.dim * value_bytes, pass_width * value_bytes) &&
                     !may_straddle(job.output, job.output_stride * sizeof(float), pass_width * sizeof(float));
  for (std::size_t column = 0; column < job.dim; column += pass_width) {
    const std::size_t width = std::min(job.dim - column, pass_width);
    (plain ? kUsual : kGeneral)[(width - 1) / kLanes](job, column, width);
  }
}

template <class Storage, bool kWeighted>
void sum_stored(const SumJob& job) {
  const auto sum = [&]<std::size_t kWidth>() HWY_ATTR {
    if constexpr (kWidth == 0) {
      sum_all_columns<Storage, kWeighted>(job, std::make_index_sequence<kMaxVectors>());
    } else {
      ColumnSums<Storage, (kWidth - 1) / kLanes + 1, kWeighted, false, kWidth>::run(job, 0, kWidth);
    }
  };
  if constexpr (std::is_same_v<Storage, Fp32>) {
    with_width<1, 4, 17>(job.dim, sum);
  } else {
    with_width<>(job.dim, sum);
  }
}

}  // namespace

void sum_bags(const SumJob& job) {
  with_storage(job.precision, [&]<class Storage>(Storage) HWY_ATTR {
    job.weights != nullptr ? sum_stored<Storage, true>(job) : sum_stored<Storage, false>(job);
  });
  if (job.streams) hwy::FlushStream();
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
