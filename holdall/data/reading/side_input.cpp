#include "holdall/data/reading/side_input.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

// A column's values go by 32-bit offsets.
constexpr std::size_t kMostSideColumnBytes = std::size_t{1} << 31;
constexpr std::size_t kSideColumnSlots = 1 << 14;

SideInput read_side_input(const JoinInput& join, const ReadOptions& read, const ProgressHandler& progress) {
  const Inputs inputs = expand(join.inputs);
  if (inputs.empty()) fail("--join needs a file");
  Reader reader(inputs, read, Ranks(), progress);
  SideInput side{.key = join.key};
  std::vector<ColumnBuilder> columns;
  std::vector<std::optional<ColumnKind>> declared;
  std::vector<std::size_t> bytes;
  while (reader.open_next(nullptr)) {
    const SourceInfo& source = reader.source();
    if (!source.has_header || source.format != FileFormat::delimited)
      fail("{} needs a header to be joined; if its first line is one, set read.header=true", source.name);
    if (columns.empty()) side.info = source;
    if (source.columns != side.info.columns)
      fail("{} has other columns than {}", source.name, side.info.name);
    columns.resize(source.columns.size(), ColumnBuilder(kSideColumnSlots));
    declared.resize(columns.size());
    bytes.resize(columns.size());
    const auto append = [&](const ColumnBlock& block) {
      side.rows.lines.insert(side.rows.lines.end(), block.lines.begin(), block.lines.end());
      for (std::size_t column = 0; column < columns.size(); ++column) {
        const TypedColumn& values = block.columns[column];
        if (values.declared) declared[column] = values.declared;
        for (std::size_t row = 0; row < block.rows(); ++row) {
          bytes[column] += values[row].bytes.size();
          if (bytes[column] > kMostSideColumnBytes)
            fail("{}: column {} holds more than 2 GiB, which is the limit for a side file", source.name,
                 quote(source.columns[column]));
          columns[column].add(values[row]);
        }
      }
    };
    reader.read(
        {Mask(columns.size(), 1)}, [](ColumnBlock& block) { return std::move(block); },
        [&](const std::vector<ColumnBlock>& round) { std::ranges::for_each(round, append); });
  }
  warn_of_bad_rows(reader.bad_lines, reader.good_lines + reader.bad_lines.count, "skipped");
  if (side.rows.rows() == 0) fail("{} has no rows", inputs.front().name());
  for (std::size_t column = 0; column < columns.size(); ++column)
    side.rows.columns.emplace_back(columns[column].finish()).declared = declared[column];
  // Its folders' names are ordinary columns by now.
  side.info.shared.clear();
  side.info.warnings.clear();
  return side;
}

}  // namespace

std::vector<JoinInput> inputs_of(std::span<const JoinFile> files) {
  std::vector<JoinInput> joins;
  for (const JoinFile& file : files) joins.push_back({{Input{file.path}}, file.key});
  return joins;
}

std::string SideInput::short_name() const {
  const std::string file = std::filesystem::path(info.name).filename();
  return file.substr(0, file.find('.', 1));
}

std::uint64_t SideInput::checksum() const {
  std::vector<std::uint64_t> keys;
  keys.reserve(info.columns.size());
  for (const std::string& name : info.columns) keys.push_back(key_of(key + '=' + name) | 1);
  return sum_of_rows(rows, keys);
}

std::vector<SideInput> read_side_inputs(std::span<const JoinInput> joins, const ReadOptions& read,
                                        const ProgressHandler& progress) {
  std::vector<SideInput> sides;
  for (const JoinInput& join : joins) sides.push_back(read_side_input(join, read, progress));
  return sides;
}

}  // namespace holdall::detail
