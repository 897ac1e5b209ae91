#include "holdall/serving/json_rows.h"

#include <simdjson.h>

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

namespace json = simdjson::ondemand;

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

constexpr std::string_view kRequestShape = R"(a request is {"rows": [{"COLUMN": VALUE, ...}, ...]})";
// A thread keeps its parser's memory only up to this size of body.
constexpr std::size_t kLargestKeptBody = std::size_t{128} << 10;
constexpr std::size_t kNoFeature = SIZE_MAX;

class JsonRowReader {
 public:
  explicit JsonRowReader(RowEncoder& encoder)
      : encoder_(encoder),
        features_(encoder.model.features),
        cells_(features_.size()),
        joined_(features_.size()) {}

  void read(json::parser& parser, std::string_view body, std::size_t capacity) {
    try {
      json::document document = parser.iterate(body, capacity);
      if (document.type().value() != json::json_type::object)
        fail("the body is no object; {}", kRequestShape);
      for (json::field field : document.get_object()) {
        const std::string_view key = field.unescaped_key();
        if (key != "rows") fail("the field {} is unknown; {}", quote(key), kRequestShape);
        if (has_rows_) fail(R"(the field "rows" is given twice)");
        read_rows(field.value());
      }
      if (document.current_location().error() == simdjson::SUCCESS) fail("the body goes on after its object");
      if (!has_rows_) fail(R"(the field "rows" is missing; {})", kRequestShape);
    } catch (const simdjson::simdjson_error& error) {
      const std::string place = !is_in_rows_   ? "the body"
                                : key_.empty() ? fmt::format("rows[{}]", encoder_.rows)
                                               : encoder_.place_of(key_);
      fail("{} is not valid JSON: {}", place, error.what());
    }
  }

 private:
  void read_rows(json::value rows) {
    if (rows.type().value() != json::json_type::array)
      fail(R"(the field "rows" is no array; {})", kRequestShape);
    has_rows_ = is_in_rows_ = true;
    for (json::value row : rows.get_array()) read_row(row);
    is_in_rows_ = false;
  }

  void read_row(json::value row) {
    if (row.type().value() != json::json_type::object)
      fail("rows[{}] is no object; {}", encoder_.rows, kRequestShape);
    std::ranges::fill(cells_, std::string_view());
    strangers_.clear();
    std::size_t position = 0;
    for (json::field field : row.get_object()) {
      key_ = field.unescaped_key();
      const std::size_t feature = feature_at(position++);
      if (feature == kNoFeature) {
        if (strangers_.size() < 64) strangers_.push_back(key_);
        continue;
      }
      if (cells_[feature].data() != nullptr) fail("{} is given twice", encoder_.place_of(key_));
      cells_[feature] = cell_of(field.value(), feature);
    }
    key_ = {};
    for (std::size_t feature = 0; feature < cells_.size(); ++feature) {
      if (cells_[feature].data() != nullptr) continue;
      const std::string& name = features_[feature]->name;
      const std::string hint =
          suggestion(name, std::vector<std::string>(strangers_.begin(), strangers_.end()));
      fail("{} is missing; give null if it has no value{}", encoder_.place_of(name),
           hint.empty() ? "" : ", or is it the row's " + hint.substr(hint.find('"')));
    }
    encoder_.add(cells_);
  }

  // Most rows have their fields in the order of the row before.
  std::size_t feature_at(std::size_t position) {
    if (position < order_.size() && order_[position].first == key_) return order_[position].second;
    const auto found = encoder_.model.feature_of.find(key_);
    const std::size_t feature = found == encoder_.model.feature_of.end() ? kNoFeature : found->second;
    if (position == order_.size() && position < 4096) order_.emplace_back(key_, feature);
    return feature;
  }

  // A number keeps its own digits, so that a long id loses none.
  std::string_view text_of(json::value value, std::size_t feature) const {
    const std::string_view token = value.raw_json_token();
    if (token.starts_with('"')) return value.get_string();
    const std::string_view word = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
    const bool is_digits = !word.empty() && std::ranges::all_of(word, [](char letter) {
      return letter >= '0' && letter <= '9';
    });
    if (is_digits || to_number(word)) return word;
    if (word == "null") return "";
    if (word == "true" || word == "false") return encoder_.spelling_of(feature, word == "true");
    if (word.starts_with('[') || word.starts_with('{'))
      fail("{} must be a number, a string, true, false or null, and only for a list column an array of those",
           encoder_.place_of(key_));
    fail("{}: {} is not a JSON value; write null for a missing number", encoder_.place_of(key_), quote(word));
  }

  std::string_view cell_of(json::value value, std::size_t feature) {
    const Schema& schema = encoder_.model.state->encoder.schema;
    if (!value.raw_json_token().starts_with('[') || !schema.is_bag(*features_[feature]))
      return text_of(value, feature);
    std::string& joined = joined_[feature];
    joined.clear();
    for (json::value item : value.get_array())
      joined.append(text_of(item, feature)) += schema.format == FileFormat::delimited ? '|' : ' ';
    return joined;
  }

  RowEncoder& encoder_;
  const std::vector<const Column*>& features_;
  /// Null for a feature that the row has not given yet.
  std::vector<std::string_view> cells_;
  std::vector<std::string> joined_;
  std::vector<std::pair<std::string_view, std::size_t>> order_;
  /// The row's fields that are no features, for a hint.
  std::vector<std::string_view> strangers_;
  std::string_view key_;
  bool has_rows_ = false;
  bool is_in_rows_ = false;
};

}  // namespace

void read_json_rows(std::string& body, RowEncoder& encoder) {
  body.reserve(body.size() + kJsonPadding);
  const std::size_t mark = body.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  if (body.size() == mark) fail("the body is empty; {}", kRequestShape);
  thread_local json::parser kept;
  json::parser own;
  JsonRowReader(encoder).read(body.size() <= kLargestKeptBody ? kept : own,
                              std::string_view(body).substr(mark), body.capacity() - mark);
}

}  // namespace holdall::detail
