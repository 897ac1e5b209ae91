// Reading a file as training would, into plain values.
#pragma once

#include <vector>

#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/reading/reader.h"
#include "tests/support/support.h"

namespace holdall::test {

struct Parsed {
  Schema schema;
  std::vector<std::uint64_t> words;

  std::vector<double> labels() const {
    std::vector<double> values;
    detail::for_each_row(words, [&](detail::RawRow row) { values.push_back(row.label()); });
    return values;
  }

  /// Such as "label:label user:category".
  std::string kinds() const {
    std::string text;
    for (const Column& column : schema.columns) {
      text += (text.empty() ? "" : " ") + column.name + ':' + std::string(name_of(column.kind));
    }
    return text;
  }
};

struct ReadSettings {
  ReadOptions read;
  DataOptions data;
  std::vector<ColumnOptions> columns;
};

inline std::vector<std::uint64_t> words_of(detail::Source& source, const Schema& schema,
                                           detail::Purpose purpose) {
  std::vector<std::uint64_t> words;
  detail::read_rows(source, {schema, purpose, {}, {}, [&](std::span<detail::RawBlock> blocks) {
                               for (const auto& block : blocks)
                                 words.insert(words.end(), block.words.begin(), block.words.end());
                             }});
  return words;
}

inline Parsed parse(std::string_view text, const ReadSettings& settings = {}) {
  const TempDir dir;
  detail::Source source(dir.write("in.txt", text), settings.read);
  Parsed parsed{detail::infer_schema(source, settings.data, settings.columns)};
  parsed.words = words_of(source, parsed.schema, detail::Purpose::training);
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

}  // namespace holdall::test
