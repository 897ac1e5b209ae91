#include "holdall/serving/list_requests.h"

#include <simdjson.h>

#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/data/values/numbers.h"
#include "holdall/model/lists/list_maker.h"
#include "holdall/serving/json_errors.h"
#include "holdall/serving/json_rows.h"
#include "holdall/serving/refusal.h"

namespace holdall::detail {
namespace {

using simdjson::ondemand::json_type;
using JsonValue = simdjson::ondemand::value;

// A number keeps its own digits, so that a long id loses none.
std::string id_in(JsonValue& value, std::string_view field) {
  if (value.type().value() == json_type::string) return std::string(value.get_string().value());
  const std::string_view token = trim(value.raw_json_token());
  const std::string_view word = token.substr(0, token.find_first_of("\r\n \t"));
  if (value.type().value() != json_type::number || !to_number(word))
    fail("an id in {} must be a string or a number", quote(field));
  return std::string(word);
}

std::vector<std::string> ids_in(JsonValue& value, std::string_view field, std::size_t most_ids) {
  if (value.type().value() != json_type::array) fail("the field {} must be an array of ids", quote(field));
  std::vector<std::string> ids;
  for (JsonValue id : value.get_array()) {
    ids.push_back(id_in(id, field));
    if (ids.size() > most_ids) break;
  }
  return ids;
}

// False for a field that the route does not have.
bool read_field(std::string_view field, JsonValue& value, Route route, std::size_t most_ids,
                ListQuery& query) {
  const bool is_for_user = route == Route::recommend;
  if (field == (is_for_user ? "user" : "item")) {
    query.owner = id_in(value, field);
  } else if (field == "k") {
    if (value.get_int64().get(query.k.emplace()) != simdjson::SUCCESS)
      fail(R"(the field "k" must be a whole number)");
  } else if (is_for_user && field == "keep_seen") {
    if (value.get_bool().get(query.keep_seen) != simdjson::SUCCESS)
      fail(R"(the field "keep_seen" must be true or false)");
  } else if (is_for_user && (field == "history" || field == "exclude" || field == "candidates")) {
    (field == "history"   ? query.history
     : field == "exclude" ? query.exclude
                          : query.candidates.emplace()) = ids_in(value, field, most_ids);
  } else {
    return false;
  }
  return true;
}

void check_sizes(const ListQuery& query, std::size_t most_ids) {
  const std::int64_t k = query.k.value_or(1);
  if (k < 1) fail("k must be at least 1, not {}", k);
  for (const auto& [name, size] : {std::pair("k", static_cast<std::size_t>(k)),
                                   {"history", query.history.size()},
                                   {"exclude", query.exclude.size()},
                                   {"candidates", query.candidates ? query.candidates->size() : 0}}) {
    if (size > most_ids)
      throw Refusal(Status::too_large,
                    fmt::format("{} goes past {} items, which is the limit serve.max_request_rows", name,
                                format_count(static_cast<std::int64_t>(most_ids))));
  }
}

}  // namespace

ListQuery read_json_query(std::string& body, Route route, std::size_t most_ids) {
  const std::string_view shape =
      route == Route::similar
          ? R"(a request is {"item": ID, "k": 10})"
          : R"(a request has "user" or "history" or both, and perhaps "k", "exclude", "candidates" and "keep_seen")";
  body.reserve(body.size() + kJsonPadding);
  const std::size_t mark = body.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  ListQuery query;
  std::set<std::string, std::less<>> given;
  try {
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document =
        parser.iterate(std::string_view(body).substr(mark), body.capacity() - mark);
    if (document.type().value() != json_type::object) fail("the body is no object; {}", shape);
    for (simdjson::ondemand::field field : document.get_object()) {
      const std::string_view key = field.unescaped_key();
      if (field.value().type().value() == json_type::null) continue;
      if (!given.emplace(key).second) fail("the field {} is given twice", quote(key));
      if (!read_field(key, field.value(), route, most_ids, query))
        fail("the field {} is unknown; {}", quote(key), shape);
      check_sizes(query, most_ids);
    }
    if (document.current_location().error() == simdjson::SUCCESS) fail("the body goes on after its object");
  } catch (const simdjson::simdjson_error& error) {
    fail("the body is not valid JSON: {}", describe_json_error(error, body));
  }
  if (!given.contains("user") && !given.contains("history") && !given.contains("item"))
    fail("a field is missing; {}", shape);
  return query;
}

Reply answer_query(const ServedModel& model, Route route, ListQuery query, std::size_t most_ids) {
  if (!model.recommender)
    throw Refusal(
        Status::not_found,
        "the model predicts a label, at /predict; lists need one that was trained with --user and --item");
  check_sizes(query, most_ids);
  const HostThreadsScope one_core(1);
  Reply reply;
  const auto take = [&](std::span<const ItemList> lists) {
    const ItemList& list = lists.front();
    reply = {.predictions = list.scores,
             .items = list.items,
             .is_popular = list.is_popular,
             .unknown_items = list.unknown_items};
  };
  const int k = static_cast<int>(query.k.value_or(kDefaultListLength));
  ListMaker& maker = model.recommender->maker();
  if (route == Route::similar) {
    maker.similar({&query.owner, 1}, k, take, {});
    return reply;
  }
  const ListRequest request{.users = {std::move(query.owner)},
                            .history = std::move(query.history),
                            .candidates = std::move(query.candidates),
                            .exclude = std::move(query.exclude),
                            .k = k,
                            .keep_seen = query.keep_seen};
  maker.recommend({.request = request, .warns = false}, take);
  return reply;
}

}  // namespace holdall::detail
