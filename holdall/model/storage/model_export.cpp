#include "holdall/model/storage/model_export.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/id_file.h"
#include "holdall/model/storage/model_files.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {
namespace {

// About this many values are decoded at a time.
constexpr std::int64_t kPieceValues = 1 << 19;

StreamedTensor converted(const Table& table, std::vector<StoredRows> parts, RowFormat format) {
  const std::size_t size = row_bytes(format, table.dim);
  const auto next = [&table, parts = std::move(parts), format, size](
                        std::size_t done, std::vector<std::byte>& buffer) -> std::span<const std::byte> {
    if (parts.size() == 1 && parts.front().format == format) return parts.front().bytes;
    const auto first = static_cast<std::int64_t>(done / size);
    const std::int64_t count = std::min(table.rows - first, 1 + kPieceValues / table.dim);
    std::vector<float> values(count * table.dim);
    read_stored_rows(parts, table.dim, first, values);
    buffer.resize(count * size);
    try {
      quantize_rows(values, table.dim, format, buffer, first);
    } catch (const ValueError& error) {
      fail("table {}: {}", quote(table.name), error.what());
    }
    return buffer;
  };
  return {weight_tensor(table.name, format, {.rows = table.rows, .columns = table.dim}), table.rows * size,
          next};
}

std::size_t table_named(const Encoder& encoder, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(encoder.tables.size());
  for (const TableCoding& table : encoder.tables) names.push_back(table.name);
  if (const auto found = std::ranges::find(names, name); found != names.end()) return found - names.begin();
  for (const Feature& feature : encoder.features) {
    if (encoder.schema.columns[feature.column].name == name) return feature.table;
  }
  fail("the model has no table {}; it has {}", quote(name), quote_some(names, 40));
}

std::vector<std::optional<std::string>> ids_of(const InferenceModel& model, const TableCoding& table) {
  std::vector<std::optional<std::string>> ids;
  for (std::int64_t row = 1; table.kind != TableKind::ids && row < table.rows(); ++row)
    ids.emplace_back(table.kind == TableKind::bins ? fmt::format("{}", table.bins.edges()[row - 1])
                                                   : std::to_string(row));
  if (table.kind != TableKind::ids) return ids;
  const File* const file = model.id_file();
  if (file == nullptr)
    fail(
        "the model was saved without the text of its ids; a run with --init-from and data.keep_ids records "
        "them");
  const std::vector<std::uint64_t>& keys = table.vocabulary.keys();
  read_id_texts(*file, table.name, [&](std::string_view text) {
    const bool is_known = ids.size() < keys.size() && key_of(text) == keys[ids.size()];
    ids.push_back(is_known ? std::optional<std::string>(text) : std::nullopt);
  });
  ids.resize(keys.size());
  return ids;
}

}  // namespace

void export_model(const ModelParts& parts, const std::filesystem::path& folder,
                  const ExportOptions& options) {
  InferenceModel& model = parts.inference;
  if (model.tower && !options.ids) fail("a recommender needs the text of its ids, for its lists");
  ExportedTables exported{.keeps_ids = options.ids};
  std::size_t narrow_tables = 0;
  for (std::size_t index = 0; index < model.tables.tables().size(); ++index) {
    const Table& table = model.tables.tables()[index];
    std::vector<StoredRows> rows = stored_rows_of(model, index);
    RowFormat format = options.precision.value_or(rows.front().format);
    if (is_integer(format) && row_bytes(format, table.dim) >= row_bytes(RowFormat::fp16, table.dim)) {
      format = RowFormat::fp16;
      ++narrow_tables;
    }
    exported.formats.push_back(format);
    exported.tensors.push_back(converted(table, std::move(rows), format));
  }
  if (narrow_tables != 0)
    log(LogLevel::info, fmt::format("{} table(s) have rows so short that fp16 is no larger, and more exact, "
                                    "so they are stored as fp16",
                                    narrow_tables));
  save_model({}, folder, [&](const std::filesystem::path& staged) {
    if (may_be_trainable_model(folder))
      fail(
          "{} holds a model that can still be trained, or one that cannot be read, which an export would "
          "replace; name another folder",
          display(folder));
    write_export_files(parts, staged, std::move(exported));
  });
}

TableVectors table_vectors(InferenceModel& model, std::string_view name) {
  const std::size_t index = table_named(model.encoder, name);
  if (const auto users = model.encoder.schema.user_column;
      users && std::cmp_equal(model.encoder.feature_of(*users).table, index))
    fail("a recommender has no vectors for {}: it makes a user's from the items in the history", quote(name));
  const std::vector<StoredRows> parts = stored_rows_of(model, index);
  const Table& table = model.tables.tables()[index];
  const auto linear_weights =
      static_cast<std::int64_t>(has_first_order(model.options.kind) ? model.labels() : 0);
  TableVectors result{ids_of(model, model.encoder.tables[index]), table.dim - linear_weights};
  result.vectors.reserve(result.ids.size() * result.dim);
  std::vector<float> values;
  for (std::int64_t first = 1; first < table.rows; first += std::ssize(values) / table.dim) {
    values.resize(std::min(table.rows - first, 1 + kPieceValues / table.dim) * table.dim);
    read_stored_rows(parts, table.dim, first, values);
    for (auto row = values.begin(); row != values.end(); row += table.dim) {
      result.vectors.insert(result.vectors.end(), row, row + result.dim);
      result.linear_weights.insert(result.linear_weights.end(), row + result.dim, row + table.dim);
    }
  }
  if (model.mapped) model.mapped->check_unchanged();
  return result;
}

}  // namespace holdall::detail
