#include "holdall/embedding/cpu/table_gradients.h"

#include <array>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/embedding/accumulator.h"
#include "holdall/embedding/cpu/cost.h"

namespace holdall::detail {
namespace {

// An SGD step of size -1 adds the gradient, so the update's kernels serve here too.
void add_gradient(CpuBackward& backward, const BackwardPass& pass, const LookupState& lookup,
                  std::span<const std::span<float>> sums) {
  std::vector<TableView> targets;
  for (std::size_t table = 0; table < sums.size(); ++table) {
    const std::size_t dim = pass.tables[table].dim;
    targets.push_back({.weights = reinterpret_cast<std::byte*>(sums[table].data()),
                       .rows = sums[table].size() / dim,
                       .dim = dim});
  }
  backward.run({.tables = targets,
                .options = pass.options,
                .lookup = lookup,
                .optimizer = {.learning_rate = -1},
                .frozen = pass.frozen,
                .step = 1,
                .gradient = pass.gradient});
}

// A radix sort of positions by the id that each holds.
void sort_by_id(std::vector<std::uint32_t>& positions, const std::uint32_t* ids, std::size_t rows) {
  constexpr std::size_t kDigitBits = 8;
  std::vector<std::uint32_t> sorted(positions.size());
  for (std::size_t shift = 0; ((rows - 1) >> shift) != 0; shift += kDigitBits) {
    std::array<std::uint32_t, 1 << kDigitBits> starts{};
    const auto digit = [&](std::uint32_t position) { return (ids[position] >> shift) % starts.size(); };
    for (const std::uint32_t position : positions) ++starts[digit(position)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const std::uint32_t position : positions) sorted[starts[digit(position)]++] = position;
    positions.swap(sorted);
  }
}

// Replaces each id of the pieces by its rank among their distinct ids, which it returns.
std::vector<std::int64_t> renumber(std::span<const Piece* const> pieces, std::size_t table_rows,
                                   std::uint32_t* ids) {
  std::vector<std::uint32_t> positions;
  for (const Piece* piece : pieces) {
    positions.resize(positions.size() + piece->ids());
    std::iota(positions.end() - piece->ids(), positions.end(), piece->first_id);
  }
  if (positions.empty()) return {};
  sort_by_id(positions, ids, table_rows);
  std::vector<std::int64_t> rows;
  for (const std::uint32_t position : positions) {
    if (rows.empty() || rows.back() != ids[position]) rows.push_back(ids[position]);
    ids[position] = static_cast<std::uint32_t>(rows.size() - 1);
  }
  return rows;
}

}  // namespace

void add_dense_gradient(CpuBackward& backward, const BackwardPass& pass,
                        std::span<const std::span<float>> sums) {
  add_gradient(backward, pass, pass.lookup, sums);
}

std::vector<std::vector<std::int64_t>> compact_lookup(const LookupState& lookup,
                                                      std::span<const TableView> tables,
                                                      std::span<const std::uint8_t> skipped,
                                                      LookupState& compact) {
  append_lookup(lookup, 0, compact);
  std::vector<std::vector<const Piece*>> pieces(tables.size());
  for (const Piece& piece : compact.pieces) {
    if (skipped.empty() || skipped[piece.table] == 0) pieces[piece.table].push_back(&piece);
  }
  std::vector<std::vector<std::int64_t>> rows(tables.size());
  parallel_for(std::ssize(tables), threads_for(compact.ids.size()), [&](std::int64_t table, int) {
    rows[table] = renumber(pieces[table], tables[table].rows, compact.ids.data());
  });
  return rows;
}

std::vector<SparseGradient> sparse_gradient(CpuBackward& backward, const BackwardPass& pass) {
  LookupState compact;
  std::vector<std::vector<std::int64_t>> rows =
      compact_lookup(pass.lookup, pass.tables, pass.frozen, compact);
  std::vector<SparseGradient> gradients(rows.size());
  std::vector<std::span<float>> sums(rows.size());
  parallel_for(std::ssize(rows), threads_for(compact.ids.size()), [&](std::int64_t table, int) {
    SparseGradient& gradient = gradients[table];
    gradient.rows = std::move(rows[table]);
    gradient.values.resize(gradient.rows.size() * pass.tables[table].dim);
    sums[table] = gradient.values;
  });
  add_gradient(backward, pass, compact, sums);
  return gradients;
}

}  // namespace holdall::detail
