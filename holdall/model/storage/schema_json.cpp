#include "holdall/model/storage/schema_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/codec.h"

namespace holdall::detail {
namespace {

// Writes the members that differ from a default object's.
class MemberWriter {
 public:
  explicit MemberWriter(Json& json) : json_(json) {}

  template <class T>
  void operator()(const char* key, const T& member, const T& usual) {
    if (member != usual) json_[key] = encoded(member);
  }

 private:
  template <class T>
  static Json encoded(const T& value) {
    if constexpr (NamedEnum<T>) {
      return name_of(value);
    } else {
      return value;
    }
  }

  template <class T>
  static Json encoded(const std::optional<T>& value) {
    return value ? encoded(*value) : Json();
  }

  Json& json_;
};

class MemberReader {
 public:
  explicit MemberReader(const Json& json) : json_(json) {}

  template <class T>
  void operator()(const char* key, T& member, const T&) const {
    if (json_.contains(key)) decode(json_[key], member);
  }

 private:
  template <class T>
  static void decode(const Json& json, T& value) {
    if constexpr (NamedEnum<T>) {
      value = config::Codec<T>::decode(json.get<std::string>());
    } else {
      value = json.get<T>();
    }
  }

  template <class T>
  static void decode(const Json& json, std::optional<T>& value) {
    decode(json, value.emplace());
  }

  const Json& json_;
};

template <class Visit, class Own>
void visit_column(Visit visit, Own& column) {
  const Column usual;
  visit("time_format", column.time_format, usual.time_format);
  visit("is_flag", column.is_flag, usual.is_flag);
  visit("has_both_readings", column.has_both_readings, usual.has_both_readings);
  visit("is_partition", column.is_partition, usual.is_partition);
  visit("is_optional", column.is_optional, usual.is_optional);
  visit("length", column.length, usual.length);
  visit("join", column.join, usual.join);
}

template <class Visit, class Own>
void visit_normalisation(Visit visit, Own& rules) {
  const Normalisation usual;
  visit("composes_accents", rules.composes_accents, usual.composes_accents);
  visit("id_form", rules.id_form, usual.id_form);
  visit("padded_widths", rules.padded_widths, usual.padded_widths);
  visit("is_always_padded", rules.is_always_padded, usual.is_always_padded);
  visit("separators", rules.separators, usual.separators);
  visit("reads_any_list", rules.reads_any_list, usual.reads_any_list);
  visit("cuts_between_values", rules.cuts_between_values, usual.cuts_between_values);
  visit("percent_is_unit", rules.percent_is_unit, usual.percent_is_unit);
  visit("largest_percent", rules.largest_percent, usual.largest_percent);
  visit("has_zone", rules.has_zone, usual.has_zone);
  visit("latest_time", rules.latest_time, usual.latest_time);
}

template <class Visit, class Own>
void visit_schema(Visit visit, Own& schema) {
  const Schema usual;
  visit("weight_column", schema.weight_column, usual.weight_column);
  visit("decimal", schema.decimal, usual.decimal);
  visit("date_order", schema.date_order, usual.date_order);
  visit("time_column", schema.time_column, usual.time_column);
  visit("weight_use", schema.weight_use, usual.weight_use);
  visit("time_column_format", schema.time_column_format, usual.time_column_format);
  visit("normalises_sparse_rows", schema.normalises_sparse_rows, usual.normalises_sparse_rows);
  visit("user_column", schema.user_column, usual.user_column);
  visit("item_column", schema.item_column, usual.item_column);
}

template <NamedEnum E>
E enum_from(const Json& json) {
  return config::Codec<E>::decode(json.get<std::string>());
}

Column column_from_json(const Json& json) {
  Column column{json.at("name"), enum_from<ColumnKind>(json.at("kind")), json.at("table"), json.at("width")};
  visit_column(MemberReader(json), column);
  if (json.contains("normalisation")) {
    visit_normalisation(MemberReader(json["normalisation"]), column.normalisation);
  } else if (column.name.ends_with(":token_seq")) {
    // Before format version 5, the name alone said that spaces join RecBole's lists.
    column.normalisation.separators = "| ";
  }
  if (json.contains("unknown")) column.unknown = {json["unknown"].at("uses"), json["unknown"].at("distinct")};
  return column;
}

Json label_to_json(const Label& label) {
  return {{"column", label.column},     {"comparison", label.comparison},
          {"operand", label.operand},   {"task", name_of(label.task.value_or(Task::classification))},
          {"negative", label.negative}, {"positive", label.positive}};
}

Label label_from_json(const Json& json) {
  return {json.at("column"),   json.at("comparison"), json.at("operand"), enum_from<Task>(json.at("task")),
          json.at("negative"), json.at("positive")};
}

// What the encoder relies on.
bool is_consistent(const Column& column, const Schema& schema) {
  const Normalisation& rules = column.normalisation;
  const bool is_number = column.kind == ColumnKind::number;
  const bool is_time = column.time_format != TimeFormat::none;
  if (schema.format != FileFormat::delimited && column.is_feature() &&
      (is_time || column.has_both_readings || column.kind == ColumnKind::vector ||
       is_number != column.name.starts_with('x')))
    return false;
  return (!is_time || is_number || !column.is_feature()) &&
         (!column.has_both_readings || (!is_time && (is_number || column.kind == ColumnKind::category))) &&
         (column.kind == ColumnKind::vector ? column.length > 0 && column.length <= 1 << 24
                                            : column.length == 0) &&
         (!rules.is_always_padded || rules.padded_widths.size() == 1) &&
         std::ranges::all_of(rules.padded_widths, [](int width) { return width > 0 && width < 64; });
}

void check_places(const Schema& schema) {
  std::vector<std::size_t> places = {
      schema.is_recommender() ? schema.user_column.value_or(SIZE_MAX) : schema.label.column,
      schema.item_column.value_or(0), schema.weight_column.value_or(0), schema.time_column.value_or(0)};
  for (const Join& join : schema.joins) places.push_back(join.key_column);
  for (const Label& label : schema.more_labels) places.push_back(label.column);
  for (const std::size_t column : places) {
    if (column >= schema.columns.size()) fail("the schema is damaged: there is no column {}", column);
  }
  for (const Column& column : schema.columns) {
    if (column.join && *column.join >= schema.joins.size())
      fail("the schema is damaged: column {} has no side file", quote(column.name));
  }
}

}  // namespace

Json to_json(const Schema& schema) {
  Json columns = Json::array();
  for (const Column& column : schema.columns) {
    Json its = {{"name", column.name},
                {"kind", name_of(column.kind)},
                {"table", column.table},
                {"width", column.width}};
    visit_column(MemberWriter(its), column);
    Json rules = Json::object();
    visit_normalisation(MemberWriter(rules), column.normalisation);
    if (!rules.empty()) its["normalisation"] = std::move(rules);
    if (column.unknown)
      its["unknown"] = {{"uses", column.unknown->uses}, {"distinct", column.unknown->distinct}};
    columns.push_back(std::move(its));
  }
  Json json = {{"format", name_of(schema.format)},
               {"header", schema.header},
               {"columns", columns},
               {"label", label_to_json(schema.label)}};
  for (const Label& label : schema.more_labels) json["more_labels"].push_back(label_to_json(label));
  visit_schema(MemberWriter(json), schema);
  for (const Join& join : schema.joins)
    json["joins"].push_back({{"name", join.name}, {"key_column", join.key_column}});
  return json;
}

Schema schema_from_json(const Json& json) {
  Schema schema{.format = enum_from<FileFormat>(json.at("format")), .header = json.at("header")};
  for (const Json& column : json.at("columns")) {
    if (!is_consistent(schema.columns.emplace_back(column_from_json(column)), schema))
      fail("the schema is damaged: what it says of column {} does not fit together",
           quote(schema.columns.back().name));
  }
  schema.label = label_from_json(json.at("label"));
  for (const Json& label : json.value("more_labels", Json::array()))
    schema.more_labels.push_back(label_from_json(label));
  visit_schema(MemberReader(json), schema);
  for (const Json& join : json.value("joins", Json::array()))
    schema.joins.push_back({join.at("name"), join.at("key_column")});
  check_places(schema);
  if (schema.is_recommender() && !schema.has_label()) return schema;
  const bool has_fields = schema.columns.size() > 1 && schema.columns[1].name.starts_with('f');
  const auto is_misplaced = [&](const Label& label) {
    return schema.columns[label.column].kind != ColumnKind::label;
  };
  if (is_misplaced(schema.label) || std::ranges::any_of(schema.more_labels, is_misplaced) ||
      (schema.format != FileFormat::delimited &&
       (schema.label.column != 0 || !has_fields || schema.time_column)))
    fail("the schema is damaged: its label does not fit its columns");
  return schema;
}

}  // namespace holdall::detail
