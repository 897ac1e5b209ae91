#include "holdall/embedding/cpu/quantized_pooler.h"

#include <algorithm>
#include <vector>

namespace holdall::detail {
namespace {

// The bags without their pruned ids. A mean's share becomes a weight, as those ids count in it.
struct KeptIds {
  /// Returns how many of the batch's own ids were -1.
  std::int64_t take_over(SumJob& job, const QuantizedTable& table, const IndexSpan& indices) {
    std::int64_t marks = 0;
    ids.clear();
    weights.clear();
    offsets.assign(1, 0);
    for (std::size_t bag = 0, item = job.first_item; bag < job.bags; ++bag) {
      const std::size_t end = job.offsets != nullptr ? job.offsets[bag + 1] : item + 1;
      const float share = job.mean && end != item ? 1 / static_cast<float>(end - item) : 1;
      for (; item < end; ++item) {
        const bool is_mark = indices[item] == -1;
        marks += is_mark ? 1 : 0;
        const std::int64_t row = table.remapping.size() != 0 ? table.remapping[job.ids[item]] : job.ids[item];
        if (is_mark || row < 0 || row >= table.rows) continue;
        ids.push_back(static_cast<std::uint32_t>(row));
        weights.push_back(job.weights != nullptr ? job.weights[item] * share : share);
      }
      offsets.push_back(static_cast<std::uint32_t>(ids.size()));
    }
    job.ids = ids.data();
    job.weights = weights.data();
    job.offsets = offsets.data();
    job.first_item = 0;
    job.end_item = ids.size();
    job.mean = false;
    return marks;
  }

  std::vector<std::uint32_t> ids;
  std::vector<std::uint32_t> offsets;
  std::vector<float> weights;
};

// The sums pass through a buffer that stays in the cache.
void sum_and_narrow(SumJob job, PooledOutput output) {
  thread_local Scratch<float> sums;
  const std::size_t stride = job.output_stride;
  const std::size_t most_bags = 1 + 8192 / job.dim;
  job.output = sums.resize(most_bags * job.dim);
  job.output_stride = job.dim;
  for (std::size_t done = 0, bags = job.bags; done < bags; done += job.bags) {
    job.bags = std::min(most_bags, bags - done);
    sum_bags(job);
    narrow_rows(job.output, job.bags, job.dim, output.from(done * stride), stride);
    job.continues = true;
    job.first_item += job.bags;
    if (job.offsets != nullptr) job.offsets += job.bags;
  }
}

}  // namespace

void QuantizedPooler::pool(const LookupState& lookup, Piece& piece) const {
  const QuantizedTable& table = tables_[piece.table];
  SumJob job = sum_job_for(lookup, piece, pooling_);
  job.source = table.bytes.data();
  job.dim = table.dim;
  job.streams = streams_;
  if (table.remapping.size() != 0 || piece.bad_ids != 0) {
    thread_local KeptIds kept;
    piece.bad_ids -= kept.take_over(job, table, indices_);
  }
  const PooledOutput output = output_.from(piece.output_start);
  if (is_integer(table.format)) {
    job.stride = table.row_stride;
    return sum_coded_bags({job, bits_per_value(table.format), table.bytes.size(), output});
  }
  job.precision = static_cast<Precision>(table.format);
  job.stride = table.row_stride / bytes_per_value(job.precision);
  if (output.precision != Precision::fp32) return sum_and_narrow(job, output);
  job.output = static_cast<float*>(output.values);
  sum_bags(job);
}

}  // namespace holdall::detail
