#include "holdall/data/reading/source_json.h"

#include <nlohmann/json.hpp>

#include "holdall/data/source/column_names.h"

namespace holdall::detail {
namespace {

template <class T>
nlohmann::json or_null(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

template <class T>
std::optional<T> unless_null(const nlohmann::json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<T>());
}

}  // namespace

nlohmann::json source_to_json(const BoundSource& source) {
  nlohmann::json columns = nlohmann::json::array();
  for (const std::size_t column : source.binding.columns)
    columns.push_back(column == kAbsent ? nlohmann::json() : nlohmann::json(column));
  nlohmann::json sparse = nlohmann::json::array();
  for (const auto& [column, field, id] : source.binding.sparse)
    sparse.push_back({column, or_null(field), id});
  const Style& style = source.style;
  return {{"kind", source.info.kind},
          {"format", source.info.format},
          {"width", source.info.columns.size()},
          {"columns", columns},
          {"sparse", sparse},
          {"style",
           {or_null(style.decimal), or_null(style.date_order), style.is_decimal_borrowed,
            style.is_date_order_borrowed, style.takes_either_mark, style.has_semicolons}}};
}

BoundSource source_from_json(const nlohmann::json& json, std::string name) {
  const nlohmann::json& style = json.at("style");
  BoundSource source{{.name = std::move(name),
                      .kind = json.at("kind"),
                      .format = json.at("format"),
                      .columns = numbered_names("c", json.at("width"))},
                     {.purpose = Purpose::evaluation},
                     {unless_null<DecimalMark>(style.at(0)), unless_null<DateOrder>(style.at(1)), style.at(2),
                      style.at(3), style.at(4), style.at(5)}};
  for (const nlohmann::json& column : json.at("columns"))
    source.binding.columns.push_back(unless_null<std::size_t>(column).value_or(kAbsent));
  for (const nlohmann::json& input : json.at("sparse"))
    source.binding.sparse.push_back({input.at(0), unless_null<std::uint32_t>(input.at(1)), input.at(2)});
  return source;
}

}  // namespace holdall::detail
