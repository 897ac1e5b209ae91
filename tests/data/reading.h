// Reading files as training would, into plain values.
#pragma once

#include <fmt/format.h>

#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/infer/infer_schema.h"
#include "tests/support/support.h"

namespace holdall::test {

struct Parsed {
  /// Such as "label:label user:category".
  std::string kinds() const {
    std::string text;
    for (const Column& column : encoder.schema.columns) {
      text += fmt::format("{}{}:{}{}", text.empty() ? "" : " ", column.name, name_of(column.kind),
                          column.has_both_readings ? "+" : "");
    }
    return text;
  }
  const Column& column(std::size_t index) const { return encoder.schema.columns.at(index); }

  detail::Encoder encoder;
  std::vector<double> labels;
  /// Each row's features, such as `ann 1.5 [a b]`. A missing id is `_`.
  std::vector<std::string> rows;
  /// What the user would be told, a line each.
  std::string notes;
};

struct ReadSettings {
  ReadOptions read;
  DataOptions data;
  std::vector<ColumnOptions> columns;
  detail::LabelNeed need = detail::LabelNeed::required;
};

inline std::string feature_text(const detail::FeatureValues& values, std::size_t row, bool shows_weights) {
  const std::uint32_t code = values.codes[row];
  if (!values.numbers.empty()) return fmt::format("{}", values.numbers[code]);
  if (values.starts.empty()) return values.texts[code].empty() ? "_" : std::string(values.texts[code]);
  std::vector<std::string> items;
  for (std::size_t item = values.starts[code]; item < values.starts[code + 1]; ++item) {
    items.push_back(values.texts.empty() ? fmt::format("{:g}", values.weights[item])
                    : shows_weights      ? fmt::format("{}:{:g}", values.texts[item], values.weights[item])
                                         : std::string(values.texts[item]));
  }
  return fmt::format("[{}]", fmt::join(items, " "));
}

inline void add_rows(const detail::StoredInput& input, bool skips_bad_rows, Parsed& parsed) {
  for (const detail::StoredBlock& stored : input.blocks.blocks()) {
    const detail::ColumnBlock columns = input.blocks.read(stored);
    detail::FeatureBlock block =
        parsed.encoder.read(input.sources[stored.source], columns, detail::Depth::id_texts);
    if (block.bad_rows.count != 0 && !skips_bad_rows) throw ValueError(block.bad_rows.first_fault);
    for (const detail::ColumnWarning& warning : block.warnings) parsed.notes += warning.text + '\n';
    EXPECT_EQ(detail::list_examples(parsed.encoder.encode(block)).size(), block.rows());
    for (std::size_t row = 0; row < block.rows(); ++row) {
      if (!block.is_good.empty() && block.is_good[row] == 0) continue;
      std::vector<std::string> texts;
      texts.reserve(block.features.size());
      for (const detail::FeatureValues& values : block.features)
        texts.push_back(feature_text(values, row, parsed.encoder.schema.format != FileFormat::delimited));
      parsed.labels.push_back(block.labels[row]);
      parsed.rows.push_back(fmt::format("{}", fmt::join(texts, " ")));
    }
  }
}

inline Parsed parse_path(const std::filesystem::path& path, const ReadSettings& settings = {}) {
  const detail::Inputs inputs = detail::expand({{path}});
  detail::InferredInput inferred = detail::infer_schema(inputs, {settings.read, "", {}, detail::Ranks()},
                                                        {settings.data, settings.columns, settings.need});
  Parsed parsed{detail::Encoder(std::move(inferred.schema), std::move(inferred.fields))};
  for (const auto& [level, note] : inferred.notes) parsed.notes += note + '\n';
  add_rows(inferred.input, settings.read.skip_bad_lines, parsed);
  return parsed;
}

inline Parsed parse(std::string_view text, const ReadSettings& settings = {}) {
  const TempDir dir;
  return parse_path(dir.write("in.txt", text), settings);
}

/// The files of one folder, in this order.
inline Parsed parse_files(const std::vector<std::string>& texts, const ReadSettings& settings = {}) {
  const TempDir dir;
  for (std::size_t file = 0; file < texts.size(); ++file) dir.write(fmt::format("{}.csv", file), texts[file]);
  return parse_path(dir.path(), settings);
}

/// A later file, by what was learnt from the training data.
inline Parsed parse_as(const detail::Encoder& encoder, std::string_view text, const ReadOptions& read = {},
                       detail::Purpose purpose = detail::Purpose::prediction) {
  const TempDir dir;
  Parsed parsed{encoder};
  add_rows(detail::store_input({{dir.write("new.txt", text)}}, {read, "", {}, detail::Ranks()},
                               encoder.schema, purpose),
           read.skip_bad_lines, parsed);
  return parsed;
}

inline std::string parse_error(std::string_view text, const ReadSettings& settings = {}) {
  return error_of([&] { parse(text, settings); });
}

inline std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int time = 0; time < times; ++time) all += text;
  return all;
}

/// A file with a label and one column, whose cells are separated by tabs.
inline std::string column_file(std::string_view name, const std::vector<std::string>& cells) {
  std::string text = fmt::format("label\t{}\n", name);
  for (std::size_t row = 0; row < cells.size(); ++row) text += fmt::format("{}\t{}\n", row % 2, cells[row]);
  return text;
}

}  // namespace holdall::test
