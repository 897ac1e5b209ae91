#include "holdall/data/vocabulary/id_file.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/memory.h"
#include "holdall/base/text.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {
namespace {

// A record is a row, the length of its text, and the text.
using RecordHead = std::array<std::uint32_t, 2>;

// It tells apart most pairs of texts that have one key.
std::uint8_t mark_of(std::string_view text) {
  if (text.empty()) return 1;
  const std::size_t sum = text.size() + 3 * text.front() + 29 * text[text.size() / 2] + 71 * text.back();
  return static_cast<std::uint8_t>(1 + sum % 255);
}

template <class Visit>
void for_each_record(std::span<const char> records, const Visit& visit) {
  for (std::string_view rest(records.data(), records.size()); !rest.empty();) {
    const auto [row, length] = Value::text(rest).as<RecordHead>();
    visit(row, rest.substr(sizeof(RecordHead), length));
    rest.remove_prefix(sizeof(RecordHead) + length);
  }
}

// Of the rows from `first` to before `end`.
class RowTexts {
 public:
  RowTexts(const TableCoding& table, std::size_t first, std::size_t end)
      : table_(table), first_(first), starts_(end - first, kUnknown) {}

  // Of two texts with one key the lower stays, whichever comes first.
  void add(std::uint32_t row, std::string_view text) {
    const bool is_known = starts_[row - first_] != kUnknown;
    if (is_known && text != of(row) && !std::exchange(has_warned_, true)) {
      log(LogLevel::warning,
          fmt::format("{} and {} have the same 64-bit hash, so they share a row of table {}", quote(of(row)),
                      quote(text), quote(table_.name)));
    }
    if (is_known && of(row) <= text) return;
    starts_[row - first_] = records.size();
    append_record(records, row, text);
  }

  void add_records(std::span<const char> some) {
    for_each_record(some, [&](std::uint32_t row, std::string_view text) { add(row, text); });
  }

  std::string_view of(std::size_t row) const {
    if (starts_[row - first_] == kUnknown) return "";
    const std::string_view record = std::string_view(records).substr(starts_[row - first_]);
    return record.substr(sizeof(RecordHead), Value::text(record).as<RecordHead>().back());
  }

  static void append_record(std::string& all, std::uint32_t row, std::string_view text) {
    const RecordHead head = {row, static_cast<std::uint32_t>(text.size())};
    all.append(Value::of(ValueType::text, head).bytes).append(text);
  }

  std::string records;

 private:
  static constexpr std::size_t kUnknown = SIZE_MAX;

  const TableCoding& table_;
  std::size_t first_;
  std::vector<std::size_t> starts_;
  bool has_warned_ = false;
};

}  // namespace

IdCollector::IdCollector(std::span<const TableCoding> tables, const std::string& temp_dir)
    : tables_(tables), temp_dir_(temp_dir), spill_(temp_dir), records_(tables.size()) {
  for (std::size_t table = 0; table < tables.size(); ++table)
    records_[table].marks = std::vector<std::atomic<std::uint8_t>>(tables[table].rows());
}

void IdCollector::add(std::size_t table, std::span<const std::uint32_t> rows,
                      std::span<const std::string_view> texts) {
  Records& its = records_[table];
  std::string found;
  constexpr std::size_t kAhead = 24;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) prefetch_line(&its.marks[rows[i + kAhead]]);
    const std::uint8_t mark = mark_of(texts[i]);
    // One test for both, as whether an id has a row is hard to predict.
    if ((its.marks[rows[i]].load(std::memory_order_relaxed) ^ mark) * std::uint64_t{rows[i]} == 0) continue;
    its.marks[rows[i]].store(mark, std::memory_order_relaxed);
    RowTexts::append_record(found, rows[i], texts[i]);
  }
  const std::scoped_lock lock(its.mutex);
  its.newest += found;
  if (its.newest.size() <= (std::size_t{4} << 20) / records_.size()) return;
  its.spilled.push_back(spill_.append(std::as_bytes(std::span(its.newest))));
  its.newest.clear();
}

std::array<Spill::Extent, 2> IdCollector::sort_table(std::size_t index, const Ranks& ranks,
                                                     const SafetensorsReader* earlier) {
  const TableCoding& table = tables_[index];
  // Each rank sorts an equal range of the rows from 1 on.
  const std::size_t size = ranks.group().size();
  const std::size_t rows = table.rows();
  const std::size_t share = rows / size + 1;
  const std::size_t first = std::min(1 + share * ranks.group().rank(), rows);
  const std::size_t end = std::min(first + share, rows);
  RowTexts texts(table, first, end);
  const Records& own = records_[index];
  const std::size_t rounds = ranks.max(own.spilled.size());
  for (std::size_t round = 0; round <= rounds; ++round) {
    const std::vector<char> spilled =
        round < own.spilled.size() ? spill_.read<char>(own.spilled[round]) : std::vector<char>();
    const std::span<const char> records = round == rounds ? std::span<const char>(own.newest) : spilled;
    if (ranks.is_alone()) {
      texts.add_records(records);
      continue;
    }
    std::vector<std::string> parts(size);
    for_each_record(records, [&](std::uint32_t row, std::string_view text) {
      RowTexts::append_record(parts[(row - 1) / share], row, text);
    });
    for (const std::vector<char>& some : all_to_all(ranks.group(), "deal_ids()", parts))
      texts.add_records(some);
  }
  // A column that is new has no texts there.
  if (earlier != nullptr && earlier->has(table_tensor(table.name, "text"))) {
    read_id_texts(earlier->file(), table.name, [&](std::string_view text) {
      if (const std::uint32_t row = table.vocabulary.row(key_of(text)); row >= first && row < end)
        texts.add(row, text);
    });
  }
  std::vector<std::uint32_t> lengths;
  std::vector<char> bytes;
  for (std::size_t row = first; row < end; ++row) {
    const std::string_view text = texts.of(row);
    lengths.push_back(static_cast<std::uint32_t>(text.size()));
    bytes.insert(bytes.end(), text.begin(), text.end());
  }
  return {ranks.gather_on_disk("send_id_lengths()", std::as_bytes(std::span(lengths)), spill_),
          ranks.gather_on_disk("send_ids()", std::as_bytes(std::span(bytes)), spill_)};
}

std::optional<File> IdCollector::finish(const Ranks& ranks, const File* earlier) {
  std::vector<std::array<Spill::Extent, 2>> extents(tables_.size());
  const auto reader =
      earlier == nullptr ? nullptr : std::make_unique<SafetensorsReader>(earlier->duplicate());
  ranks.for_each(tables_.size(), [&](std::size_t table) {
    if (tables_[table].kind == TableKind::ids) extents[table] = sort_table(table, ranks, reader.get());
  });
  if (!ranks.is_first()) return {};
  std::vector<StreamedTensor> tensors;
  for (std::size_t index = 0; index < extents.size(); ++index) {
    const TableCoding& table = tables_[index];
    if (table.kind != TableKind::ids) continue;
    const auto [lengths, texts] = extents[index];
    tensors.push_back(
        spilled_tensor({table_tensor(table.name, "lengths"), "U32", {table.rows() - 1}}, spill_, lengths));
    tensors.push_back(spilled_tensor(
        {table_tensor(table.name, "text"), "U8", {static_cast<std::int64_t>(texts.bytes)}}, spill_, texts));
  }
  File file = File::temporary(temp_dir_);
  stream_safetensors(file, std::move(tensors));
  return file;
}

void read_id_texts(const File& id_file, const std::string& table,
                   const std::function<void(std::string_view)>& visit) {
  const SafetensorsReader reader(id_file.duplicate());
  const auto bytes = reader.read_vector<char>(table_tensor(table, "text"), "U8");
  std::string_view rest(bytes.data(), bytes.size());
  for (const std::uint32_t length :
       reader.read_vector<std::uint32_t>(table_tensor(table, "lengths"), "U32")) {
    if (length > rest.size()) fail("{} is damaged: the ids of {} do not fit", id_file.name(), quote(table));
    visit(rest.substr(0, length));
    rest.remove_prefix(length);
  }
}

}  // namespace holdall::detail
