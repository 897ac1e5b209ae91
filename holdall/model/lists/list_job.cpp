#include "holdall/model/lists/list_job.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>
#include <unordered_set>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/config/fields.h"
#include "holdall/data/training/training_rows.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/vocabulary/id_file.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {
namespace {

void add_item(const Catalogue& catalogue, std::uint64_t key, ItemNumbers& items) {
  const std::optional<std::uint32_t> number = catalogue.number_of(key);
  if (number) items.known.push_back(*number);
  items.unknown += number ? 0 : 1;
}

std::vector<std::uint64_t> item_keys(const Encoder& encoder, std::span<const std::string> texts,
                                     const std::string& name) {
  return texts.empty() ? std::vector<std::uint64_t>()
                       : read_ids(encoder, encoder.schema.item_column.value_or(0), texts, name).keys;
}

// Each once, where it first comes.
void add_users(const NamedLog& log, NamedIds& users) {
  std::unordered_set<std::uint64_t> added(users.keys.begin(), users.keys.end());
  for (const Interaction& row : log.rows) {
    if (!added.insert(row.user).second) continue;
    users.keys.push_back(row.user);
    users.texts.push_back(log.users.at(row.user));
  }
}

NamedIds all_users(const InferenceModel& model, const NamedLog& history) {
  NamedIds users{users_of(model.encoder).keys(),
                 texts_of_ids(model, model.encoder.schema.user_column.value_or(0))};
  add_users(history, users);
  NamedIds sorted;
  for (const std::size_t place : reading_order(users.texts)) {
    if (users.texts[place].empty()) continue;
    sorted.keys.push_back(users.keys[place]);
    sorted.texts.push_back(std::move(users.texts[place]));
  }
  return sorted;
}

}  // namespace

NamedLog read_named_log(const Model& model, const Inputs& inputs, LogColumns needed,
                        const std::optional<ReadOptions>& read, const ProgressHandler& progress) {
  if (inputs.empty()) return {};
  const InferenceModel& inference = model.state().inference;
  const Encoder& encoder = inference.encoder;
  const ReadOptions options = read.value_or(model.read_options());
  config::validate(options);
  const Inputs files = expand(inputs);
  Ranks(inference.group).refuse_pipes(files);
  const Schema& schema = encoder.schema;
  const std::size_t column = schema.user_column.value_or(0);
  StoredInput stored = [&] {
    try {
      return store_log(files, {options, inference.temp_dir, progress, Ranks()}, schema, needed);
    } catch (const ValueError& error) {
      if (needed == LogColumns::both ||
          std::string_view(error.what()).find("header") == std::string_view::npos)
        throw;
      fail("{}. A list of ids needs a first line that names its column, {}", error.what(),
           quote(schema.columns[needed == LogColumns::users ? column : schema.item_column.value_or(0)].name));
    }
  }();
  if (stored.blocks.rows() == 0) return {};
  drop_bad_rows(stored, encoder, options);
  const std::size_t feature = encoder.feature_index_of(column);
  NamedLog named;
  std::mutex mutex;
  InteractionLog rows = read_log(stored, encoder, needed, [&](FeatureBlock& block) {
    const FeatureValues& users = block.features[feature];
    const std::scoped_lock lock(mutex);
    for (std::size_t value = 0; value < users.keys.size(); ++value)
      named.users.try_emplace(users.keys[value], users.texts[value]);
  });
  if (rows.blank_rows != 0 && inference.group.rank() == 0)
    log(LogLevel::warning, fmt::format("{} row(s) of {} lack an id, and are left out",
                                       format_count(rows.blank_rows), stored.name));
  named.rows = std::move(rows.rows);
  const auto sources_with = [&](std::size_t wanted) {
    return std::ranges::count_if(
        stored.sources, [&](const BoundSource& its) { return its.binding.columns[wanted] != kAbsent; });
  };
  named.has_users = sources_with(column) != 0;
  named.has_times = schema.time_column && sources_with(*schema.time_column) == std::ssize(stored.sources);
  if (!named.has_users && stored.sources.front().info.columns.size() > 1 && inference.group.rank() == 0)
    log(LogLevel::info, fmt::format("{} has no column {}, so its items are candidates for every user",
                                    stored.name, quote(schema.columns[column].name)));
  return named;
}

NamedLog read_history(const Model& model, const Catalogue& catalogue, const Inputs& inputs,
                      const std::optional<ReadOptions>& read, const ProgressHandler& progress) {
  NamedLog added = read_named_log(model, inputs, LogColumns::both, read, progress);
  sort_by_user(added.rows);
  const InferenceModel& inference = model.state().inference;
  if (inference.options.kind != ModelKind::sasrec || added.rows.empty() || inference.group.rank() != 0)
    return added;
  const Histories& known = *inference.histories;
  const auto is_early = [&](const Interaction& its) {
    const std::uint32_t row = users_of(inference.encoder).row(its.user);
    const std::optional<std::uint32_t> item = catalogue.number_of(its.item);
    return row != 0 && item && !known.seen_by(row - 1).empty() &&
           its.time < known.times[known.offsets[row] - 1] &&
           std::ranges::count(known.seen_by(row - 1), *item) == 0;
  };
  if (!added.has_times) {
    log(LogLevel::warning,
        fmt::format("the history has no column {}, so its rows are taken in their order",
                    quote(model.schema().columns[model.schema().time_column.value_or(0)].name)));
  } else if (const std::int64_t early = std::ranges::count_if(added.rows, is_early); early != 0) {
    log(LogLevel::warning,
        fmt::format("{} row(s) of the history are older than their users' last in training, but count as "
                    "later; train on them to put them in their place",
                    format_count(early)));
  }
  return added;
}

std::vector<std::string> texts_of_ids(const InferenceModel& model, std::size_t column) {
  const TableCoding& table = model.encoder.tables[model.encoder.feature_of(column).table];
  std::vector<char> letters;
  std::vector<std::size_t> lengths;
  on_all_or_none(model.group, "read_ids()", [&] {
    if (model.group.rank() != 0) return;
    if (!model.ids) fail("the model was saved without the text of its ids, which its lists need");
    read_id_texts(*model.ids, table.name, [&](std::string_view text) {
      letters.insert(letters.end(), text.begin(), text.end());
      lengths.push_back(text.size());
    });
  });
  letters = all_gather(model.group, "share_ids()", std::move(letters));
  std::vector<std::string> texts;
  const char* next = letters.data();
  for (const std::size_t length : all_gather(model.group, "share_id_lengths()", std::move(lengths)))
    texts.emplace_back(std::exchange(next, next + length), length);
  texts.resize(table.vocabulary.keys().size());
  return texts;
}

std::vector<std::size_t> reading_order(std::span<const std::string> texts) {
  std::vector<std::size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  const bool are_numbers =
      std::ranges::all_of(texts, [](const std::string& text) { return text.empty() || is_digits(text); });
  std::ranges::sort(order, {}, [&](std::size_t place) {
    return std::pair(are_numbers ? texts[place].size() : 0, std::string_view(texts[place]));
  });
  return order;
}

ListJob::ListJob(const Model& model, const Catalogue& catalogue, const ListInputs& inputs) {
  const ListRequest& request = inputs.request;
  const Encoder& encoder = model.state().inference.encoder;
  const auto read = [&](const Inputs& some, LogColumns needed) {
    return read_named_log(model, some, needed, request.read, inputs.progress);
  };

  NamedLog added = read_history(model, catalogue, inputs.history, request.read, inputs.progress);
  const NamedLog allowed = read(inputs.candidates, LogColumns::items);
  if (!request.users.empty())
    users = read_ids(encoder, encoder.schema.user_column.value_or(0), request.users, "users");
  add_users(read(inputs.users, LogColumns::users), users);
  if (request.users.empty() && inputs.users.empty()) {
    if (!request.history.empty()) {
      users = {{key_of("")}, {""}};
    } else if (allowed.has_users) {
      add_users(allowed, users);
    } else {
      users = all_users(model.state().inference, added);
    }
  }

  history = std::move(added.rows);
  if (!request.history.empty() && users.keys.size() != 1)
    fail("a history of items is one user's, and there are {}; give rows with users and items",
         format_count(std::ssize(users.keys)));
  if (!request.history.empty()) {
    for (const std::uint64_t item : item_keys(encoder, request.history, "history"))
      history.push_back({users.keys.front(), item, INFINITY});
    sort_by_user(history);
  }

  for (const std::uint64_t item : item_keys(encoder, request.exclude, "exclude"))
    add_item(catalogue, item, excluded);

  if (request.candidates && !inputs.candidates.empty())
    fail("give the candidates as ids or as files, not as both");
  if (!request.candidates && inputs.candidates.empty()) return;
  ItemNumbers& common = candidates.emplace();
  if (request.candidates) {
    for (const std::uint64_t item : item_keys(encoder, *request.candidates, "candidates"))
      add_item(catalogue, item, common);
  }
  for (const Interaction& row : allowed.rows)
    add_item(catalogue, row.item, allowed.has_users ? own_candidates[row.user] : common);
}

const ItemNumbers* ListJob::candidates_of(std::uint64_t user) const {
  const auto own = own_candidates.find(user);
  if (own != own_candidates.end()) return &own->second;
  return candidates ? &*candidates : nullptr;
}

}  // namespace holdall::detail
