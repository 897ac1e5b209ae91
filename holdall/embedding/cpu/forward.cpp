#include "holdall/embedding/cpu/forward.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/embedding/cpu/cost.h"
#include "holdall/embedding/cpu/kernels.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kPiecesPerThread = 6;
// A piece's ids should still be in the cache when they are used.
constexpr std::size_t kLargestPiece = 32768;
// In bytes for each thread. More would not wait in the cores' own caches for whoever reads it next.
constexpr std::size_t kLargestCachedOutput = std::size_t{2} << 20;
constexpr std::size_t kLineFloats = kCacheLine / sizeof(float);
constexpr std::size_t kFewestStripeBags = 128;
// Two tasks share a line of each output row, which should be one of several.
constexpr std::size_t kFewestStripeColumns = 4 * kLineFloats;

// Checks the offsets between ranges, and returns the work that they hold, or -1 if they are malformed.
std::int64_t total_cost(std::span<const TableView> tables, const Batch& batch,
                        std::span<const BagRange> ranges) {
  const IndexSpan& offsets = batch.offsets;
  const auto ids = static_cast<std::int64_t>(batch.indices.size());
  if (offsets[0] < 0 || offsets[offsets.size() - 1] != ids) return -1;
  std::size_t cost = 0;
  for (const BagRange& range : ranges) {
    const std::int64_t first = offsets[range.first_bag];
    const std::int64_t end = offsets[range.end_bag];
    if (end < first || end > ids) return -1;
    if (end != first && tables[range.table].rows == 0) {
      fail<IndexError>("feature {} has ids, but its table {} has no rows", range.feature, range.table);
    }
    cost += (end - first + range.end_bag - range.first_bag) * cost_of_row(tables[range.table].dim);
  }
  return static_cast<std::int64_t>(cost);
}

// The first bag after `piece.first_bag` before which the piece would hold `size` ids and bags together.
std::size_t find_cut(const IndexSpan& offsets, const Piece& piece, std::size_t size) {
  const auto wanted = static_cast<std::int64_t>(piece.first_id + piece.first_bag + size);
  std::size_t low = piece.first_bag + 1;
  std::size_t high = piece.end_bag;
  while (low < high) {
    const std::size_t middle = low + (high - low) / 2;
    if (offsets[middle] < wanted - static_cast<std::int64_t>(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Short bags of narrow rows mostly write output, in cache lines that they share with their neighbours.
// Threads would fight over those, so each takes some examples of many such features: a stripe.
std::size_t stripes_for(const Piece& whole, std::size_t dim, int threads) {
  if (threads == 1 || dim % kLineFloats == 0 || dim > kFewestStripeColumns || whole.output_stride <= dim ||
      whole.ids() > 4 * whole.bags())
    return 1;
  return std::clamp<std::size_t>(whole.bags() / kFewestStripeBags, 1, std::size_t{2} * threads);
}

// Cuts stripes into even pieces of at most about `size` ids and bags. False if an offset is malformed.
bool cut_into_pieces(const IndexSpan& offsets, Piece rest, std::size_t stripes, std::size_t size,
                     LookupState& lookup) {
  const std::size_t first_bag = rest.first_bag;
  const std::size_t bags = rest.bags();
  rest.stripe = stripes > 1 ? 1 : 0;
  while (rest.bags() != 0) {
    Piece piece = rest;
    const std::size_t stripe_end = stripes > 1 ? first_bag + bags * rest.stripe / stripes : rest.end_bag;
    const std::size_t left = rest.ids() + rest.bags();
    if (left > size) piece.end_bag = find_cut(offsets, rest, left / ((left + size - 1) / size));
    piece.end_bag = std::min(piece.end_bag, stripe_end);
    piece.end_id = static_cast<std::size_t>(offsets[piece.end_bag]);
    if (piece.end_id < rest.first_id || piece.end_id > rest.end_id) return false;
    // Neighbouring pieces share these two, so neither may write them while the threads run.
    lookup.offsets[piece.first_bag] = static_cast<std::uint32_t>(piece.first_id);
    lookup.offsets[piece.end_bag] = static_cast<std::uint32_t>(piece.end_id);
    lookup.pieces.push_back(piece);
    rest.first_bag = piece.end_bag;
    rest.first_id = piece.end_id;
    rest.output_start += piece.bags() * piece.output_stride;
    rest.stripe += piece.end_bag == stripe_end ? 1 : 0;
  }
  return true;
}

// A task is one piece, or several of one stripe.
void plan_tasks(std::span<const TableView> tables, std::size_t piece_cost, LookupState& lookup) {
  const std::vector<Piece>& pieces = lookup.pieces;
  std::vector<std::size_t>& starts = lookup.task_starts;
  std::size_t stripes = 0;
  for (const Piece& piece : pieces) stripes = std::max(stripes, piece.stripe);
  starts.assign(stripes + 2, 0);
  for (const Piece& piece : pieces) ++starts[piece.stripe + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  lookup.task_pieces.resize(pieces.size());
  for (std::size_t index = 0; index < pieces.size(); ++index)
    lookup.task_pieces[starts[pieces[index].stripe]++] = index;

  starts.clear();
  std::size_t stripe = 0;
  std::size_t cost = 0;
  std::size_t columns = 0;
  for (std::size_t place = 0; place < pieces.size(); ++place) {
    const Piece& piece = pieces[lookup.task_pieces[place]];
    if (std::exchange(stripe, piece.stripe) != piece.stripe || piece.stripe == 0 ||
        (cost >= piece_cost && columns >= kFewestStripeColumns)) {
      starts.push_back(place);
      cost = columns = 0;
    }
    cost += (piece.ids() + piece.bags()) * cost_of_row(tables[piece.table].dim);
    columns += tables[piece.table].dim;
  }
  starts.push_back(pieces.size());
}

bool run_piece(const TableView& table, Pooling pooling, const Batch& batch, const Pooler* pooler,
               LookupState& lookup, Piece& piece) {
  const BagShape shape = narrow_offsets(batch.offsets, piece.first_bag, piece.end_bag, lookup.offsets.data());
  if (shape == BagShape::malformed) return false;
  piece.one_id_per_bag = shape == BagShape::one_id_each || pooling == Pooling::none;
  if (pooling == Pooling::none) {
    piece.first_bag = piece.first_id;
    piece.end_bag = piece.end_id;
    piece.output_start = piece.first_id * table.dim;
    piece.output_stride = table.dim;
  }
  piece.bad_ids = narrow_ids(batch.indices, piece.first_id, piece.end_id, table.rows, lookup.ids.data());
  if (!batch.weights.empty()) {
    std::ranges::copy(batch.weights.subspan(piece.first_id, piece.ids()),
                      lookup.weights.data() + piece.first_id);
  }
  if (pooler != nullptr) pooler->pool(lookup, piece);
  return true;
}

}  // namespace

SumJob sum_job_for(const LookupState& lookup, const Piece& piece, Pooling pooling) {
  return {.ids = lookup.ids.data(),
          .weights = lookup.weights.size() == 0 ? nullptr : lookup.weights.data(),
          .offsets = piece.one_id_per_bag ? nullptr : &lookup.offsets[piece.first_bag],
          .first_item = piece.first_id,
          .bags = piece.bags(),
          .end_item = piece.end_id,
          .mean = pooling == Pooling::mean,
          .output_stride = piece.output_stride};
}

bool is_streamed(std::size_t output_bytes) { return output_bytes > kLargestCachedOutput * get_num_threads(); }

FloatPooler::FloatPooler(std::span<const TableView> tables, Pooling pooling, std::span<float> output)
    : tables_(tables),
      pooling_(pooling),
      output_(output.data()),
      streams_(is_streamed(output.size_bytes())) {}

void FloatPooler::pool(const LookupState& lookup, Piece& piece) const {
  const TableView& table = tables_[piece.table];
  SumJob job = sum_job_for(lookup, piece, pooling_);
  job.source = table.weights;
  job.precision = table.precision;
  job.stride = job.dim = table.dim;
  job.output = output_ + piece.output_start;
  job.streams = streams_;
  sum_bags(job);
}

ForwardResult cpu_forward(std::span<const TableView> tables, Pooling pooling, const Batch& batch,
                          const Pooler* pooler, LookupState& lookup) {
  const std::int64_t cost = total_cost(tables, batch, lookup.ranges);
  if (cost < 0) return {.bad_offsets = true};
  const int threads = threads_for(cost);
  const std::size_t piece_cost = std::max(kSmallestTask, cost / (threads * kPiecesPerThread));

  lookup.ids.resize(batch.indices.size());
  lookup.offsets.resize(batch.offsets.size());
  lookup.weights.resize(batch.weights.size());
  lookup.pieces.clear();
  for (const BagRange& range : lookup.ranges) {
    const std::size_t dim = tables[range.table].dim;
    const Piece whole{range, static_cast<std::size_t>(batch.offsets[range.first_bag]),
                      static_cast<std::size_t>(batch.offsets[range.end_bag])};
    const std::size_t stripes = pooling == Pooling::none ? 1 : stripes_for(whole, dim, threads);
    const std::size_t size = std::clamp<std::size_t>(piece_cost / cost_of_row(dim), 1, kLargestPiece);
    if (!cut_into_pieces(batch.offsets, whole, stripes, size, lookup)) return {.bad_offsets = true};
  }
  plan_tasks(tables, piece_cost, lookup);

  std::atomic<bool> bad_offsets = false;
  parallel_for(std::ssize(lookup.task_starts) - 1, threads, [&](std::size_t task, int) {
    for (std::size_t place = lookup.task_starts[task]; place < lookup.task_starts[task + 1]; ++place) {
      Piece& piece = lookup.pieces[lookup.task_pieces[place]];
      if (!run_piece(tables[piece.table], pooling, batch, pooler, lookup, piece)) bad_offsets = true;
    }
  });
  ForwardResult result{.bad_offsets = bad_offsets};
  for (const Piece& piece : lookup.pieces) result.bad_ids += piece.bad_ids;
  return result;
}

void pool_lookup(std::span<const TableView> tables, Pooling pooling, const LookupState& lookup,
                 std::span<float> output) {
  std::size_t cost = 0;
  for (const Piece& piece : lookup.pieces)
    cost += (piece.ids() + piece.bags()) * cost_of_row(tables[piece.table].dim);
  const FloatPooler pooler(tables, pooling, output);
  parallel_for(std::ssize(lookup.pieces), threads_for(cost), [&](std::int64_t index, int) {
    Piece piece = lookup.pieces[index];
    pooler.pool(lookup, piece);
  });
}

}  // namespace holdall::detail
