// Adding up rows of integer codes in registers.
#include "holdall/embedding/cpu/code_kernels.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/embedding/row_format.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/embedding/cpu/code_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {
namespace {

// Wider rows take several passes. Older instruction sets get few versions, to keep the build short.
constexpr std::size_t kMaxVectors = kIsWideTarget ? 8 : 1;
constexpr std::size_t kAhead = 96;
constexpr std::size_t kOutputAhead = 16;

template <class T>
HWY_INLINE T read_unaligned(const std::uint8_t* from, std::size_t bytes = sizeof(T)) {
  T value = 0;
  std::memcpy(&value, from, bytes);
  return value;
}

HWY_INLINE void store_as(PooledOutput output, Floats values, std::size_t place, std::size_t lanes) {
  with_storage(output.precision, [&]<class Storage>(Storage) HWY_ATTR {
    Storage::store(values, static_cast<typename Storage::Value*>(output.values) + place, lanes);
  });
}

// A decoder turns one vector's codes into floats, in whatever lanes and multiples are quickest. `tidy` puts a
// sum of those right, once for each bag.
struct ByteCodes {
  static constexpr std::size_t kBytes = kLanes;

  Floats decode(const std::uint8_t* codes) const {
    const hn::Rebind<std::uint8_t, FloatTag> bytes;
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), hn::LoadU(bytes, codes)));
  }
  Floats tidy(Floats sum) const { return sum; }
};

// All lanes load the same word, or with 16 lanes of 4 bits alternate ones of two, and each keeps its own
// code.
template <std::size_t kBits>
class NarrowCodes {
 public:
  static constexpr std::size_t kBytes = (kLanes * kBits + 7) / 8;

  explicit NarrowCodes(std::size_t first_bit) {
    std::array<std::uint32_t, kLanes> shifts{};
    std::array<float, kLanes> factors{};
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      shifts[lane] = (kHasTwoWords ? lane / 2 : lane) * kBits + first_bit;
      factors[lane] = 1 / static_cast<float>(1U << shifts[lane]);
      order_[lane] = static_cast<std::int32_t>(lane % 8 * 2 + lane / 8);
    }
    shifts_ = hn::LoadU(kWords, shifts.data());
    masks_ = splat_word((1U << kBits) - 1);
    if (kMasksInPlace) masks_ = masks_ << shifts_;
    factors_ = hn::LoadU(kFloats, factors.data());
  }

  Floats decode(const std::uint8_t* codes) const {
    const Words words = broadcast(codes);
    if constexpr (kMasksInPlace) {
      return hn::ConvertTo(kFloats, hn::And(words, masks_));
    } else {
      return hn::ConvertTo(kFloats,
                           hn::BitCast(hn::RebindToSigned<FloatTag>(), hn::And(words >> shifts_, masks_)));
    }
  }

  Floats tidy(Floats sum) const {
    if constexpr (kMasksInPlace) sum *= factors_;
    if constexpr (kHasTwoWords) sum = hn::TableLookupLanes(sum, hn::SetTableIndices(kFloats, order_.data()));
    return sum;
  }

 private:
  static constexpr bool kHasTwoWords = kBytes == 8;
  // Where unsigned words convert in one instruction, a code need not be shifted down.
  static constexpr bool kMasksInPlace = HWY_TARGET == HWY_AVX3;

  static Words broadcast(const std::uint8_t* codes) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kHasTwoWords) {
      const hn::Repartition<std::uint64_t, FloatTag> pairs;
      return hn::BitCast(kWords, hn::Set(pairs, read_unaligned<std::uint64_t>(codes)));
    }
#endif
    return splat_word(read_unaligned<std::uint32_t>(codes, std::min<std::size_t>(kBytes, 4)));
  }

  Words shifts_;
  Words masks_;
  Floats factors_;
  std::array<std::int32_t, kLanes> order_{};
};

// Σ weight · (scale · code + bias) for kVectors vectors' worth of columns. The biases are summed apart.
template <std::size_t kBits, std::size_t kVectors>
class CodeSums {
 public:
  HWY_NOINLINE HWY_FLATTEN static void run(const CodedJob& job, std::size_t column, std::size_t width) {
    CodeSums(job, column, width).sum_bags();
  }

 private:
  using Codes = std::conditional_t<kBits == 8, ByteCodes, NarrowCodes<kBits>>;
  using Sums = FloatVectors<kVectors>;
  // The last vector is read whole, even where the row ends inside it.
  static constexpr std::size_t kBytes = kVectors * Codes::kBytes;
  // Measured with AVX2, all but the shortest rows come sooner in one move than in two.
  static constexpr bool kFetchesWholeRows = kLanes == 8 && kBytes >= kCacheLine / 2;
  static constexpr std::size_t kOutputBytes = kVectors * kLanes * sizeof(float);
  // Elsewhere, Highway's Stream is an ordinary store.
  static constexpr bool kMayStream = HWY_ARCH_X86 && kOutputBytes % kCacheLine == 0;

  CodeSums(const CodedJob& job, std::size_t column, std::size_t width)
      : job_(job.sum),
        source_(static_cast<const std::uint8_t*>(job.sum.source)),
        source_bytes_(job.source_bytes),
        codes_start_(kScaleBiasBytes + column * kBits / 8),
        output_(job.output.from(column)),
        width_(width),
        streams_(job_.streams && output_.precision == Precision::fp32 && width == kVectors * kLanes &&
                 !may_straddle(output_.values, job_.output_stride * sizeof(float), kCacheLine)),
        codes_(make_codes(column * kBits % 8)) {}

  static Codes make_codes([[maybe_unused]] std::size_t first_bit) {
    if constexpr (kBits == 8) {
      return {};
    } else {
      return Codes(first_bit);
    }
  }

  std::size_t start_of(std::size_t item) const { return job_.ids[item] * job_.stride; }

  void touch(std::size_t begin, std::size_t end) const {
    if (kFetchesWholeRows) return;
    end = std::min(end, job_.end_item);
#pragma GCC unroll 4
    for (std::size_t item = begin; item < end; ++item) prefetch_line(source_ + start_of(item));
  }

  void fetch_rest(std::size_t item) const {
    if (item >= job_.end_item) return;
    if (kFetchesWholeRows) prefetch_line(source_ + start_of(item));
    prefetch_rest(source_ + start_of(item) + codes_start_ - kScaleBiasBytes, kScaleBiasBytes + kBytes, true);
  }

  void add(std::size_t item, Sums& sums, Floats& biases) const {
    fetch_rest(item + kAhead);
    const std::size_t start = start_of(item);
    const std::uint8_t* codes = source_ + start + codes_start_;
    std::array<std::uint8_t, kBytes> padded;
    if (HWY_UNLIKELY(start + codes_start_ + kBytes > source_bytes_)) {
      padded = {};
      copy_tail(codes, source_ + source_bytes_, padded.data());
      codes = padded.data();
    }
    Floats scale;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // One conversion gives the scale in the even lanes and the bias in the odd ones.
    const hn::Repartition<std::uint32_t, Fp16::Tag> headers;
    Floats pair = hn::PromoteTo(
        kFloats, hn::BitCast(Fp16::Tag(), hn::Set(headers, read_unaligned<std::uint32_t>(source_ + start))));
    if (job_.weights != nullptr) pair *= splat(job_.weights[item]);
    scale = hn::DupEven(pair);
    biases += pair;
#else
    const float weight = job_.weights != nullptr ? job_.weights[item] : 1;
    scale = splat(weight * fp16_to_float(read_unaligned<std::uint16_t>(source_ + start)));
    biases += splat(weight * fp16_to_float(read_unaligned<std::uint16_t>(source_ + start + 2)));
#endif
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v)
      sums[v] = hn::MulAdd(codes_.decode(codes + v * Codes::kBytes), scale, sums[v]);
  }

  // Not a call, around which the sums would have to leave their registers.
  static void copy_tail(const volatile std::uint8_t* from, const std::uint8_t* end, std::uint8_t* to) {
    while (from != end) *to++ = *from++;
  }

  void fetch_output(std::size_t bag) const {
    if (bag >= job_.bags) return;
    const void* const start = output_.from(bag * job_.output_stride).values;
    prefetch_line(start);
    prefetch_rest(start, width_ * bytes_per_value(output_.precision), true);
  }

  void store(std::size_t bag, Sums& sums, Floats biases, std::size_t count) const {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    biases = hn::DupOdd(biases);
#endif
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) sums[v] = codes_.tidy(sums[v]) + biases;
    if (job_.mean && count > 1) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) sums[v] *= splat(1.0F / static_cast<float>(count));
    }
    const std::size_t place = bag * job_.output_stride;
    if (kMayStream && streams_) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v)
        hn::Stream(sums[v], kFloats, static_cast<float*>(output_.values) + place + v * kLanes);
      return;
    }
    fetch_output(bag + kOutputAhead);
    with_storage(output_.precision, [&]<class Storage>(Storage) HWY_ATTR {
      auto* const values = static_cast<typename Storage::Value*>(output_.values) + place;
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v)
        Storage::store(sums[v], values + v * kLanes, v + 1 < kVectors ? kLanes : width_ - v * kLanes);
    });
  }

  void sum_bags() const {
    std::size_t item = job_.first_item;
    touch(item, item + kAhead);
    for (std::size_t early = item; early < item + kAhead; ++early) fetch_rest(early);
    std::size_t next_burst = item;
    for (std::size_t bag = 0; bag < job_.bags; ++bag) {
      const std::size_t end = job_.offsets != nullptr ? job_.offsets[bag + 1] : item + 1;
      const std::size_t count = end - item;
      Floats biases = hn::Zero(kFloats);
      Sums sums;
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) sums[v] = biases;
      for (; item < end; ++item) {
        if (!kFetchesWholeRows && HWY_UNLIKELY(item == next_burst)) {
          next_burst += kBurst;
          touch(item + kAhead, next_burst + kAhead);
        }
        add(item, sums, biases);
      }
      store(bag, sums, biases, count);
    }
  }

  // A copy, because the compiler must assume that a store to the output changes the original.
  SumJob job_;
  const std::uint8_t* source_;
  std::size_t source_bytes_;
  std::size_t codes_start_;
  PooledOutput output_;
  std::size_t width_;
  bool streams_;
  Codes codes_;
};

template <std::size_t kBits, std::size_t... kIndex>
void sum_all_codes(const CodedJob& job, std::index_sequence<kIndex...>) {
  static constexpr std::array kVersions = {&CodeSums<kBits, kIndex + 1>::run...};
  const std::size_t pass_width = kVersions.size() * kLanes;
  for (std::size_t column = 0; column < job.sum.dim; column += pass_width) {
    const std::size_t width = std::min(job.sum.dim - column, pass_width);
    kVersions[(width - 1) / kLanes](job, column, width);
  }
}

}  // namespace

void sum_coded_bags(const CodedJob& job) {
  if (job.bits == 8) sum_all_codes<8>(job, std::make_index_sequence<kMaxVectors>());
  if (job.bits == 4) sum_all_codes<4>(job, std::make_index_sequence<kMaxVectors>());
  if (job.bits == 2) sum_all_codes<2>(job, std::make_index_sequence<(kMaxVectors + 1) / 2>());
  if (job.sum.streams) hwy::FlushStream();
}

void narrow_rows(const float* values, std::size_t rows, std::size_t dim, PooledOutput output,
                 std::size_t stride) {
  for (std::size_t row = 0; row < rows; ++row) {
    for_each_vector(dim, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      store_as(output, Fp32::load(values + row * dim + column, lanes), row * stride + column, lanes);
    });
  }
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(sum_coded_bags);
HWY_EXPORT(narrow_rows);

void sum_coded_bags(const CodedJob& job) { HWY_DYNAMIC_DISPATCH(sum_coded_bags)(job); }

void narrow_rows(const float* values, std::size_t rows, std::size_t dim, PooledOutput output,
                 std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(narrow_rows)(values, rows, dim, output, stride);
}

}  // namespace holdall::detail
#endif
