#include "holdall/serving/json_rows.h"

#include <simdjson.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/numbers.h"
#include "holdall/serving/count_marks.h"
#include "holdall/serving/json_errors.h"

namespace holdall::detail {
namespace {

namespace json = simdjson::ondemand;

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

constexpr std::string_view kRequestShape =
    R"(a request is {"rows": [{"COLUMN": VALUE, ...}, ...]}, perhaps with "shared": {"COLUMN": VALUE, ...})";
// A thread keeps its parser's memory only up to this size of body.
constexpr std::size_t kLargestKeptBody = std::size_t{128} << 10;
constexpr std::size_t kNoColumn = SIZE_MAX;

struct KnownKey {
  /// As the body has it, from behind its opening quote through its closing one.
  std::string_view written;
  std::string_view key;
  std::size_t column = kNoColumn;
};

// `text` starts inside a string that the parser has found to end.
std::string_view through_closing_quote(std::string_view text) {
  std::size_t end = 0;
  while (text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end + 1);
}

class JsonRowReader {
 public:
  JsonRowReader(RequestRows& request, RequestPart part)
      : request_(request), part_(part), columns_(request.model.columns) {}

  // The JSON starts after the first `mark` bytes.
  void read(json::parser& parser, const std::string& whole, std::size_t mark) {
    const std::string_view body = body_ = std::string_view(whole).substr(mark);
    has_escapes_ = body.find('\\') != std::string_view::npos;
    try {
      json::document document = parser.iterate(body, whole.capacity() - mark);
      if (document.type().value() != json::json_type::object)
        fail("the body is no object; {}", kRequestShape);
      // The rows need the shared cells, which may come after them. Most requests are spared that first pass.
      if (body.find("shared") != std::string_view::npos ||
          (has_escapes_ && body.find("\\u00") != std::string_view::npos)) {
        for (json::field field : document.get_object()) {
          if (field.unescaped_key().value() != "shared") continue;
          read_shared(field.value());
          break;
        }
        document.rewind();
      }
      for (json::field field : document.get_object()) {
        const std::string_view key = field.unescaped_key();
        if (key == "shared") {
          if (std::exchange(has_shared_, true)) fail(R"(the field "shared" is given twice)");
          continue;
        }
        if (key != "rows") fail("the field {} is unknown; {}", quote(key), kRequestShape);
        if (has_rows_) fail(R"(the field "rows" is given twice)");
        if (!read_rows(field.value())) return;
      }
      if (document.current_location().error() == simdjson::SUCCESS) fail("the body goes on after its object");
      if (!has_rows_) fail(R"(the field "rows" is missing; {})", kRequestShape);
    } catch (const simdjson::simdjson_error& error) {
      fail("{} is not valid JSON: {}", place_of_syntax_error(), describe_json_error(error, whole));
    }
  }

 private:
  /// The innermost part of the body that is being read.
  enum class Level : std::uint8_t { body, rows, row };

  // Of the field that is being read.
  std::string place() const {
    return level_ == Level::row ? request_.place_of(key_) : RequestRows::place_of_shared(key_);
  }

  std::string place_of_syntax_error() const {
    if (level_ == Level::row)
      return key_.empty() ? fmt::format("rows[{}]", request_.row()) : request_.place_of(key_);
    if (level_ == Level::body || request_.row() == 0) return "the body";
    return fmt::format("the body after rows[{}]", request_.row() - 1);
  }

  void read_shared(json::value cells) {
    if (cells.is_null()) return;
    if (cells.type().value() != json::json_type::object)
      fail(R"(the field "shared" is no object; {})", kRequestShape);
    for (json::field field : cells.get_object()) {
      key_ = field.unescaped_key();
      if (const auto found = request_.model.column_of.find(key_); found != request_.model.column_of.end())
        request_.share(found->second, value_of(field.value(), columns_[found->second]));
    }
    key_ = {};
  }

  // False if the rest of the body belongs to later parts.
  bool read_rows(json::value rows) {
    if (rows.type().value() != json::json_type::array)
      fail(R"(the field "rows" is no array; {})", kRequestShape);
    has_rows_ = true;
    level_ = Level::rows;
    for (json::value row : rows.get_array()) {
      const auto start = static_cast<std::size_t>(row.raw_json_token().data() - body_.data());
      if (start >= part_.end) return false;
      start < part_.begin ? request_.skip_row() : read_row(row);
    }
    level_ = Level::body;
    return true;
  }

  // simdjson's small structs are slow to copy, so they must stay in registers.
  [[gnu::noinline]] void read_row(json::value row) {
    if (row.type().value() != json::json_type::object)
      fail("rows[{}] is no object; {}", request_.row(), kRequestShape);
    level_ = Level::row;
    strangers_.clear();
    std::size_t position = 0;
    std::size_t given = request_.shared_cells();
    for (json::field field : row.get_object()) {
      const std::size_t column = column_at(position++, field);
      if (column == kNoColumn) {
        if (strangers_.size() < 64) strangers_.push_back(key_);
      } else {
        if (request_.has(column)) fail("{} is given twice", request_.place_of(key_));
        request_.set(column, value_of(field.value(), columns_[column]));
        ++given;
      }
      key_ = {};
    }
    level_ = Level::rows;
    for (std::size_t column = 0; given != columns_.size() && column < columns_.size(); ++column) {
      if (request_.has(column) || request_.is_shared(column) || (!columns_[column].is_required && given != 0))
        continue;
      const std::string& name = columns_[column].name;
      const std::string hint =
          suggestion(name, std::vector<std::string>(strangers_.begin(), strangers_.end()));
      fail("{} is missing; give null if it has no value{}", request_.place_of(name),
           hint.empty() ? "" : ", or is it the row's " + hint.substr(hint.find('"')));
    }
    request_.end_row();
  }

  // Sets `key_`. Most rows have their fields in the order of the first, so their keys need no unescaping.
  [[gnu::always_inline]] std::size_t column_at(std::size_t position, json::field& field) {
    const std::string_view rest(field.key().raw(), body_.data() + body_.size());
    if (position < order_.size() && rest.starts_with(order_[position].written)) {
      key_ = order_[position].key;
      return order_[position].column;
    }
    key_ = field.unescaped_key();
    const auto found = request_.model.column_of.find(key_);
    const std::size_t column = found == request_.model.column_of.end() ? kNoColumn : found->second;
    if (position == order_.size() && position < 4096)
      order_.push_back({through_closing_quote(rest), key_, column});
    return column;
  }

  // A number keeps its own digits, so that a long id loses none.
  [[gnu::always_inline]] Value single_value(json::value& value) {
    static constexpr std::array kFlags = {false, true};
    const std::string_view token = value.raw_json_token();
    if (token.starts_with('"')) {
      const bool is_as_written = token.size() > 1 && token.ends_with('"') && !has_escapes_;
      return cell_of_string(is_as_written ? token.substr(1, token.size() - 2) : value.get_string().value(),
                            scratch_);
    }
    const std::string_view word = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
    // Bare digits mean the same as text, which has the shorter way.
    if (is_digits(word)) return Value::text(word);
    if (to_number(word)) return {ValueType::numeral, word};
    if (word == "null") return {};
    if (word == "true" || word == "false")
      return Value::of(ValueType::flag, kFlags.at(word == "true" ? 1 : 0));
    if (word.starts_with('[') || word.starts_with('{')) {
      fail(
          "{} must be a number, a string, true, false or null, and only for a list or a vector an array of "
          "those",
          place());
    }
    fail("{}: {} is not a JSON value; write null for a missing number", place(), quote(word));
  }

  [[gnu::always_inline]] Value value_of(json::value& value, const RequestColumn& column) {
    if (!column.takes_lists || !value.raw_json_token().starts_with('[')) return single_value(value);
    list_.clear();
    for (json::value item : value.get_array()) {
      append_item(list_, single_value(item));
      if (list_.size() > list_room_) {
        request_.memory.add(2 * list_.size() - list_room_);
        list_room_ = 2 * list_.size();
      }
    }
    return {ValueType::list, list_};
  }

  RequestRows& request_;
  RequestPart part_;
  const std::vector<RequestColumn>& columns_;
  std::string scratch_;
  std::string list_;
  /// How far `list_` is counted as working memory.
  std::size_t list_room_ = kLargestKeptBody;
  std::vector<KnownKey> order_;
  std::string_view body_;
  /// The row's fields that are no features, for a hint.
  std::vector<std::string_view> strangers_;
  std::string_view key_;
  bool has_escapes_ = false;
  bool has_rows_ = false;
  bool has_shared_ = false;
  Level level_ = Level::body;
};

// The parser copies the strings, and lists where each token starts.
std::size_t parser_bytes(std::string_view body) {
  const auto with_tokens = [&](std::size_t count) { return body.size() + count * sizeof(std::uint32_t); };
  if (with_tokens(body.size()) <= WorkingMemory::kCoreBytes / 2) return with_tokens(body.size());
  // A token is one of these marks, or follows one.
  const std::size_t marks = count_marks(body, "{}[]:,\" \t\r\n");
  return with_tokens(std::min(2 * marks + 1, body.size()));
}

}  // namespace

void read_json_rows(const std::string& body, RequestRows& request, RequestPart part) {
  const std::size_t mark = body.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  if (body.size() == mark) fail("the body is empty; {}", kRequestShape);
  request.memory.add(parser_bytes(body));
  thread_local json::parser kept;
  json::parser own;
  JsonRowReader(request, part).read(body.size() <= kLargestKeptBody ? kept : own, body, mark);
}

}  // namespace holdall::detail
