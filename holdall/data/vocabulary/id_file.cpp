#include "holdall/data/vocabulary/id_file.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/data/id_log.h"
#include "holdall/data/values/words.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {
namespace {

// The first text that comes for each row of a table.
class RowTexts {
 public:
  explicit RowTexts(const TableCoding& table) : table_(table), starts_(table.rows(), kUnknown) {}

  void add(std::uint64_t key, std::string_view text) { add(key, text, table_.vocabulary.row(key)); }

  void add_records(std::string_view some) {
    constexpr std::size_t kAtOnce = 1024;
    for_each_id_record(some, [&](std::uint64_t key, std::string_view text) {
      keys_.push_back(key);
      texts_.push_back(text);
      if (keys_.size() == kAtOnce) add_waiting();
    });
    add_waiting();
  }

  std::string_view of(std::size_t row) const {
    return starts_[row] == kUnknown ? "" : id_record_text(&records[starts_[row]]);
  }

  std::string records;

 private:
  static constexpr std::size_t kUnknown = SIZE_MAX;

  // Many at once, so that their cache misses overlap.
  void add_waiting() {
    const std::vector<std::uint32_t> rows = table_.vocabulary.rows_of(keys_);
    for (const std::uint32_t row : rows) prefetch_line(&starts_[row]);
    for (const std::uint32_t row : rows)
      prefetch_line(records.data() + std::min(starts_[row], records.size()));
    for (std::size_t i = 0; i < rows.size(); ++i) add(keys_[i], texts_[i], rows[i]);
    keys_.clear();
    texts_.clear();
  }

  void add(std::uint64_t key, std::string_view text, std::uint32_t row) {
    if (row == 0) return;
    if (starts_[row] == kUnknown) {
      starts_[row] = records.size();
      add_id_record(records, key, text);
    } else if (text != of(row) && !std::exchange(has_warned_, true)) {
      log(LogLevel::warning,
          fmt::format("{} and {} have the same 64-bit hash, so they share a row of table {}", quote(of(row)),
                      quote(text), quote(table_.name)));
    }
  }

  const TableCoding& table_;
  std::vector<std::size_t> starts_;
  std::vector<std::uint64_t> keys_;
  std::vector<std::string_view> texts_;
  bool has_warned_ = false;
};

StreamedTensor spilled_tensor(TensorInfo info, const Spill& spill, Spill::Extent extent) {
  return {std::move(info), extent.bytes, [&spill, extent](std::size_t done, std::vector<std::byte>& buffer) {
            buffer = spill.read<std::byte>({extent.offset + done, std::min(extent.bytes - done, 1UL << 20)});
            return std::span<const std::byte>(buffer);
          }};
}

}  // namespace

IdCollector::IdCollector(const Schema& schema, const PrepareOptions& options)
    : options_(options), spill_(options.data.temp_dir) {
  for (const Column& column : schema.columns) records_.push_back({column.is_feature() ? column.table : ""});
}

void IdCollector::add(std::span<const RawBlock> blocks) {
  const std::size_t most_bytes = (std::size_t{4} << 20) / records_.size();
  for (const RawBlock& block : blocks) {
    for (std::size_t column = 0; column < block.id_records.size(); ++column) {
      Records& its = records_[column];
      its.newest += block.id_records[column];
      if (its.newest.size() <= most_bytes) continue;
      its.spilled.push_back(spill_.append(std::as_bytes(std::span(its.newest))));
      its.newest.clear();
    }
  }
}

std::array<Spill::Extent, 2> IdCollector::sort_table(const TableCoding& table, bool is_calendar) {
  RowTexts texts(table);
  for (const Records& its : records_) {
    if (its.table != table.name) continue;
    for (const Spill::Extent& extent : its.spilled) {
      const std::vector<char> some = spill_.read<char>(extent);
      texts.add_records({some.data(), some.size()});
    }
    texts.add_records(its.newest);
  }
  for (int part = 0; is_calendar && part < 24; ++part)
    texts.add(key_of(std::to_string(part)), std::to_string(part));
  const distributed::ProcessGroup& group = options_.group;
  if (group.size() > 1) {
    std::vector<std::span<const char>> parts(group.size());
    if (group.rank() != 0) parts.front() = texts.records;
    for (const auto& some : trade<char>(group, "send_ids()", parts))
      texts.add_records({some.data(), some.size()});
    if (group.rank() != 0) return {};
  }
  if (const File* const earlier = options_.base_file(kIdFile))
    read_id_texts(*earlier, table.name, [&](std::string_view text) { texts.add(key_of(text), text); });
  std::vector<std::uint32_t> lengths;
  std::vector<char> letters;
  for (std::int64_t row = 1; row < table.rows(); ++row) {
    const std::string_view text = texts.of(row);
    lengths.push_back(static_cast<std::uint32_t>(text.size()));
    letters.insert(letters.end(), text.begin(), text.end());
  }
  return {spill_.append(lengths), spill_.append(letters)};
}

std::optional<File> IdCollector::finish(const Encoder& encoder) {
  std::vector<bool> is_calendar(encoder.tables.size());
  for (const Feature& feature : encoder.features) {
    if (encoder.schema.columns[feature.column].kind == ColumnKind::number) is_calendar[feature.table] = true;
  }
  std::vector<std::array<Spill::Extent, 2>> extents(encoder.tables.size());
  // Collectives must come in order.
  parallel_for(std::ssize(extents), options_.group.size() > 1 ? 1 : get_num_threads(),
               [&](std::size_t table, int) {
                 if (!encoder.tables[table].holds_numbers)
                   extents[table] = sort_table(encoder.tables[table], is_calendar[table]);
               });
  if (options_.group.rank() != 0) return {};
  std::vector<StreamedTensor> tensors;
  for (std::size_t index = 0; index < extents.size(); ++index) {
    const TableCoding& table = encoder.tables[index];
    if (table.holds_numbers) continue;
    const auto [lengths, letters] = extents[index];
    tensors.push_back(
        spilled_tensor({table_tensor(table.name, "lengths"), "U32", {table.rows() - 1}}, spill_, lengths));
    tensors.push_back(
        spilled_tensor({table_tensor(table.name, "text"), "U8", {static_cast<std::int64_t>(letters.bytes)}},
                       spill_, letters));
  }
  File file = File::temporary(options_.data.temp_dir);
  stream_safetensors(file, std::move(tensors));
  return file;
}

void read_id_texts(const File& id_file, const std::string& table,
                   const std::function<void(std::string_view)>& visit) {
  const SafetensorsReader reader(id_file.duplicate());
  const auto letters = reader.read_vector<char>(table_tensor(table, "text"), "U8");
  std::string_view rest(letters.data(), letters.size());
  for (const std::uint32_t length :
       reader.read_vector<std::uint32_t>(table_tensor(table, "lengths"), "U32")) {
    if (length > rest.size()) fail("{} is damaged: the ids of {} do not fit", id_file.name(), quote(table));
    visit(rest.substr(0, length));
    rest.remove_prefix(length);
  }
}

}  // namespace holdall::detail
