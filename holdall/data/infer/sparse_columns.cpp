#include "holdall/data/infer/sparse_columns.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/sparse_cells.h"

namespace holdall::detail {
namespace {

constexpr double kSampledCells = 2'000'000;
constexpr double kSampledLines = 200'000;
// Each is looked up for every row, whether the row has it or not.
constexpr std::size_t kMostNumberColumns = 256;
constexpr std::size_t kMostDenseColumns = 4096;
constexpr std::size_t kFewNumberColumns = 32;

// Lines as the items of a list. They are chosen by their ids, so their order does not matter.
std::vector<char> sample_lines(const StoredInput& input) {
  const std::vector<std::int64_t> cells = input.blocks.collect<std::int64_t>(
      "counting the cells",
      [](std::vector<std::int64_t>& counts, const ColumnBlock& block, const StoredBlock&) {
        std::int64_t& count = counts.emplace_back();
        for (std::size_t row = 0; row < block.rows(); ++row) {
          SparseLine line(block.columns[kSparseCells][row].bytes);
          while (const SparseCell* cell = line.next()) count += cell->value != 0 ? 1 : 0;
        }
      });
  const double share = std::min(kSampledCells / std::accumulate(cells.begin(), cells.end(), 1.0),
                                kSampledLines / static_cast<double>(input.blocks.rows()));
  return input.blocks.collect<char>("finding the fields", [&](std::vector<char>& sample,
                                                              const ColumnBlock& block, const StoredBlock&) {
    std::string lines;
    for (std::size_t row = 0; row < block.rows(); ++row) {
      const Value line = block.columns[kSparseCells][row];
      std::uint64_t hash = 0;
      SparseLine its(line.bytes);
      while (const SparseCell* cell = its.next())
        hash += cell->value == 0 ? 0 : mix64(key_of(cell->id) + std::bit_cast<std::uint64_t>(cell->value));
      if (unit_interval(mix64(hash)) < share) append_item(lines, line);
    }
    sample.assign(lines.begin(), lines.end());
  });
}

struct SampledId {
  std::string_view text;
  std::int64_t uses = 0;
  double first_value = 0;
  bool varies = false;
  /// Among the ids that stay in fields.
  std::uint32_t position = 0;
};

template <class Visit>
void for_each_line(std::span<const char> sample, const Visit& visit) {
  for (std::string_view rest(sample.data(), sample.size()); !rest.empty();)
    visit(SparseLine(take_item(rest).bytes));
}

}  // namespace

SparseColumns columns_of_ids(const StoredInput& input) {
  const std::vector<char> sample = sample_lines(input);
  std::unordered_map<std::string_view, SampledId> by_text;
  std::int64_t line_count = 0;
  for_each_line(sample, [&](SparseLine line) {
    ++line_count;
    while (const SparseCell* cell = line.next()) {
      if (cell->value == 0) continue;
      SampledId& id = by_text.try_emplace(cell->id, SampledId{cell->id, 0, cell->value}).first->second;
      ++id.uses;
      id.varies = id.varies || cell->value != id.first_value;
    }
  });
  std::vector<SampledId*> ids;
  ids.reserve(by_text.size());
  for (auto& [text, id] : by_text) ids.push_back(&id);
  std::ranges::sort(ids, is_lower_id, &SampledId::text);

  std::vector<SampledId*> numbers;
  std::ranges::copy_if(ids, std::back_inserter(numbers), &SampledId::varies);
  if (numbers.size() > kFewNumberColumns)
    std::erase_if(numbers, [&](const SampledId* id) { return id->uses * 20 < line_count; });
  std::ranges::stable_sort(numbers, std::greater(), &SampledId::uses);
  const std::size_t dense =
      std::ranges::count_if(numbers, [&](const SampledId* id) { return id->uses * 2 >= line_count; });
  numbers.resize(std::min(numbers.size(), std::clamp(dense, kMostNumberColumns, kMostDenseColumns)));
  std::ranges::sort(numbers, is_lower_id, &SampledId::text);
  constexpr std::uint32_t kIsNumber = UINT32_MAX;
  for (SampledId* id : numbers) id->position = kIsNumber;

  std::vector<std::uint64_t> keys;
  for (SampledId* id : ids) {
    if (id->position == kIsNumber) continue;
    id->position = static_cast<std::uint32_t>(keys.size());
    keys.push_back(key_of(id->text));
  }
  Lists<std::uint32_t> lines;
  std::size_t fields = 1;
  for_each_line(sample, [&](SparseLine line) {
    std::vector<std::uint32_t>& positions = lines.emplace_back();
    while (const SparseCell* cell = line.next()) {
      const std::uint32_t position = cell->value == 0 ? kIsNumber : by_text.at(cell->id).position;
      if (position != kIsNumber) positions.push_back(position);
    }
    fields = std::clamp(positions.size(), fields, kMostLibfmFields);
  });

  SparseColumns result{.fields = FieldMap::from_lines(std::move(keys), lines, fields)};
  for (std::string& name : numbered_names("f", fields)) result.columns.push_back({std::move(name)});
  for (const SampledId* id : numbers)
    result.columns.push_back({.name = "x" + std::string(id->text),
                              .kind = ColumnKind::number,
                              .normalisation = {.cuts_between_values = true}});
  return result;
}

SparseColumns columns_of_fields(FileFormat format, std::int64_t fields, const ReadOptions& read) {
  const bool is_libfm = format == FileFormat::libfm;
  if (!is_libfm && fields > read.max_columns)
    fail("libFFM's field {} is past read.max_columns ({})", fields - 1, read.max_columns);
  SparseColumns result;
  if (!is_libfm) result.columns.push_back({"f0"});
  for (std::string& name :
       numbered_names("f", is_libfm ? std::min<std::size_t>(fields, kMostLibfmFields) : fields - 1))
    result.columns.push_back({std::move(name)});
  return result;
}

}  // namespace holdall::detail
