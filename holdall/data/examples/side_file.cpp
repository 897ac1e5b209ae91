#include "holdall/data/examples/side_file.h"

#include <bit>
#include <deque>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/feature_reader.h"
#include "holdall/data/examples/id_reader.h"
#include "holdall/data/reading/source_json.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

// Throws ValueError for a key that cannot be read. The result refers to `rows` and `texts`.
FeatureValues read_side_keys(const BoundSource& source, const ColumnBlock& rows, const Schema& schema,
                             std::size_t column, std::deque<std::string>& texts) {
  RowFaults faults(source.info, rows);
  const TypedColumn& cells = rows.columns[source.binding.columns[column]];
  const Vocabulary none;
  FeatureValues values{.codes = cells.codes};
  IdReader(schema.columns[column], none, source, faults, &texts).read_categories(cells, values);
  if (faults.bad_rows.count != 0) throw ValueError(faults.bad_rows.first_fault);
  return values;
}

// Of several joins by one key, the file's name tells which is meant.
std::size_t join_for(const Encoder& encoder, const SideInput& input, const Mask& is_taken) {
  const Schema& schema = encoder.schema;
  const NameIndex names(input.info.columns);
  std::vector<std::size_t> fitting;
  std::vector<std::string> keys;
  for (std::size_t join = 0; join < schema.joins.size(); ++join) {
    const std::string& key = keys.emplace_back(schema.columns[schema.joins[join].key_column].name);
    if (is_taken[join] == 0 && names.find(key) &&
        (input.key.empty() || names.find(input.key) == names.find(key)))
      fitting.push_back(join);
  }
  if (fitting.empty())
    fail("{} can replace none of the model's side files{}; to add one, train a new model", input.info.name,
         keys.empty() ? ", as it has none" : ", whose keys are " + quote_some(keys));
  const auto named = std::ranges::find(fitting, input.short_name(),
                                       [&](std::size_t join) { return schema.joins[join].name; });
  if (named == fitting.end() && fitting.size() > 1)
    fail(
        "{} could replace several of the model's side files; give its key, or the name of the one to replace",
        input.info.name);
  return named == fitting.end() ? fitting.front() : *named;
}

BoundSource bind_side(const Schema& schema, std::size_t join, const SideInput& input,
                      const ReadOptions& read) {
  const NameIndex names(input.info.columns);
  const std::string prefix = schema.joins[join].name + '.';
  BoundSource source{input.info, {std::vector(schema.columns.size(), kAbsent)}};
  source.info.first_rows = {};
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    if (index != schema.joins[join].key_column && (column.join != join || !column.is_feature())) continue;
    std::optional<std::size_t> own = names.find(column.name);
    if (!own && column.name.starts_with(prefix)) own = names.find(column.name.substr(prefix.size()));
    if (!own)
      fail("{} has no column {}, which the side file that it replaces had{}", input.info.name,
           quote(column.name), suggestion(column.name, input.info.columns));
    source.binding.columns[index] = *own;
  }
  source.style = style_for(source.info, read, style_evidence(input.rows, schema, source.binding), schema);
  return source;
}

std::string side_tensor(std::size_t join, const char* part) { return fmt::format("join.{}.{}", join, part); }

}  // namespace

SideFile::SideFile(BoundSource its_source, ColumnBlock its_rows, const Schema& schema, std::size_t join)
    : source(std::move(its_source)), rows(std::move(its_rows)), key_column_(schema.joins[join].key_column) {
  for (std::size_t column = 0; column < rows.columns.size(); ++column) {
    if (std::ranges::count(source.binding.columns, column) == 0) rows.columns[column] = {};
  }
  std::deque<std::string> texts;
  const FeatureValues values = read_side_keys(source, rows, schema, key_column_, texts);
  const std::string& name = schema.columns[key_column_].name;
  std::unordered_map<std::uint64_t, std::size_t> firsts;
  std::vector<std::uint64_t> by_row;
  for (std::size_t row = 0; row < rows.rows(); ++row) {
    const std::string_view text = values.texts[values.codes[row]];
    if (text.empty())
      fail("{} is empty, and each row of a side file needs a key", source.info.place(rows.lines[row], name));
    const auto [first, is_new] = firsts.emplace(by_row.emplace_back(values.keys[values.codes[row]]), row);
    if (!is_new)
      fail("{} repeats the key {} of {}; a side file has one row for each",
           source.info.place(rows.lines[row], name), quote(text),
           source.info.place(rows.lines[first->second]));
  }
  keys = Vocabulary(std::move(by_row));
}

ColumnBlock SideFile::rows_for(std::span<const std::uint64_t> wanted) const {
  constexpr std::size_t kMostSlots = 4096;
  const std::vector<std::uint32_t> found = keys.rows_of(wanted);
  ColumnBlock part;
  for (const std::uint32_t row : found) part.lines.push_back(row == 0 ? 0 : rows.lines[row - 1]);
  for (const TypedColumn& column : rows.columns) {
    ColumnBuilder cells(column.codes.empty() ? 1 : std::bit_ceil(std::min(found.size(), kMostSlots)));
    for (const std::uint32_t row : std::span(found).first(column.codes.empty() ? 0 : found.size()))
      cells.add(row == 0 ? Value() : column[row - 1]);
    part.columns.push_back(cells.finish());
  }
  return part;
}

std::vector<std::string> SideFile::key_texts(const Schema& schema) const {
  std::deque<std::string> kept;
  const FeatureValues values = read_side_keys(source, rows, schema, key_column_, kept);
  std::vector<std::string> texts;
  for (const std::uint32_t code : values.codes) texts.emplace_back(values.texts[code]);
  return texts;
}

void attach_side_files(Encoder& encoder, std::vector<SideInput> inputs, const ReadOptions& read) {
  const Schema& schema = encoder.schema;
  const bool is_first_time = encoder.side_files.empty();
  encoder.side_files.resize(schema.joins.size());
  Mask is_taken(schema.joins.size());
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    SideInput& input = inputs[number];
    const std::size_t join =
        is_first_time && number < is_taken.size() ? number : join_for(encoder, input, is_taken);
    is_taken[join] = 1;
    BoundSource source = bind_side(schema, join, input, read);
    encoder.side_files[join] =
        std::make_shared<SideFile>(std::move(source), std::move(input.rows), schema, join);
    for (const ColumnWarning& warning : check_side_file(encoder, join)) log(LogLevel::warning, warning.text);
  }
}

void write_side_files(const Encoder& encoder, File& file) {
  std::deque<std::string> contents;
  std::vector<Tensor> tensors;
  const auto add = [&](std::string name, std::string content) {
    std::string& kept = contents.emplace_back(std::move(content));
    tensors.push_back({{std::move(name), "U8", {std::ssize(kept)}}, std::as_writable_bytes(std::span(kept))});
  };
  for (std::size_t join = 0; join < encoder.side_files.size(); ++join) {
    add(side_tensor(join, "source"), source_to_json(encoder.side_files[join]->source).dump());
    add(side_tensor(join, "rows"), serialise(encoder.side_files[join]->rows));
  }
  write_safetensors(file, tensors);
}

void read_side_files(const SafetensorsReader& reader, Encoder& encoder) {
  const Schema& schema = encoder.schema;
  for (std::size_t join = 0; join < schema.joins.size(); ++join) {
    BoundSource source;
    try {
      source =
          source_from_json(nlohmann::json::parse(reader.read_vector<char>(side_tensor(join, "source"), "U8")),
                           "the side file " + quote(schema.joins[join].name));
    } catch (const nlohmann::json::exception& error) {
      fail("{} is damaged: {}", reader.file().name(), printable(error.what()));
    }
    source.binding.columns.resize(schema.columns.size(), kAbsent);
    const std::vector<char> bytes = reader.read_vector<char>(side_tensor(join, "rows"), "U8");
    ColumnBlock rows = deserialise({bytes.data(), bytes.size()});
    for (std::size_t index = 0; index < schema.columns.size(); ++index) {
      const std::size_t own = source.binding.columns[index];
      const bool is_used = index == schema.joins[join].key_column ||
                           (schema.columns[index].join == join && schema.columns[index].is_feature());
      if (is_used && (own >= rows.columns.size() || rows.columns[own].codes.size() != rows.rows()))
        fail("{} is damaged: it lacks column {}", reader.file().name(), quote(schema.columns[index].name));
    }
    encoder.side_files.push_back(
        std::make_shared<SideFile>(std::move(source), std::move(rows), schema, join));
  }
}

}  // namespace holdall::detail
