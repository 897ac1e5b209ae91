#include "holdall/serving/predictor.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <map>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/io/quoting.h"
#include "holdall/serving/list_requests.h"

namespace holdall::detail {
namespace {

// A part has costs of its own, such as a pass over the dense layers' weights.
constexpr std::size_t kLeastPartBytes = std::size_t{16} << 10;
// Each part's core goes through the text before its rows too, so more would gain little.
constexpr std::size_t kMostParts = 8;
// The budget must have this many bytes to spare for each part and each byte of the request.
constexpr std::size_t kRoomOfPart = 16;

// For each of the model's columns that is given, the position of its cells.
std::vector<std::pair<std::size_t, std::size_t>> match_columns(const RequestRows& rows,
                                                               const CellViews& columns) {
  const ServedModel& model = rows.model;
  std::map<std::size_t, std::size_t> positions;
  for (std::size_t position = 0; position < columns.size(); ++position) {
    const auto found = model.column_of.find(columns[position]);
    if (found != model.column_of.end() && !positions.emplace(found->second, position).second)
      fail("columns holds {} twice", quote(columns[position]));
  }
  for (std::size_t column = 0; column < model.columns.size(); ++column) {
    if (!positions.contains(column) && !rows.is_shared(column) &&
        (model.columns[column].is_required || positions.size() + rows.shared_cells() == 0))
      fail("columns lacks {}, which the training data had", quote(model.columns[column].name));
  }
  return {positions.begin(), positions.end()};
}

class MessageRequest final : public PendingRequest {
 public:
  explicit MessageRequest(std::unique_ptr<RequestMessage> message) : message_(std::move(message)) {}

  std::int64_t bytes() const override { return message_->bytes(); }
  Route route() const override { return message_->route(); }

  ListQuery read_query(WorkingMemory& memory, std::size_t most_ids) override {
    const std::unique_ptr<RequestMessage> message = std::move(message_);
    memory.add(message->bytes() * kGrowthOfListRequest);
    return message->list_query(most_ids);
  }

  void read(RequestRows& rows) override {
    const std::unique_ptr<RequestMessage> message = std::move(message_);
    rows.memory.add(message->bytes());
    const CellViews columns = message->columns();
    const CellViews shared = message->shared();
    std::string scratch;
    for (std::size_t name = 0; name < shared.size(); name += 2) {
      if (const auto found = rows.model.column_of.find(shared[name]); found != rows.model.column_of.end())
        rows.share(found->second, cell_of_string(shared[name + 1], scratch));
    }
    const auto used = match_columns(rows, columns);
    for (CellViews given; message->next_row(given); rows.end_row()) {
      if (given.size() != columns.size())
        fail("rows[{}] does not have {} cells, one for each column", rows.row(), columns.size());
      for (const auto& [column, position] : used) rows.set(column, cell_of_string(given[position], scratch));
    }
  }

  void answer(Reply reply) override { promise.set_value(std::move(reply)); }

  std::promise<Reply> promise;

 private:
  std::unique_ptr<RequestMessage> message_;
};

}  // namespace

class Predictor::Job final : public Batcher::Job {
 public:
  Job(Predictor& predictor, std::unique_ptr<PendingRequest> request)
      : Batcher::Job(predictor.watcher.current()),
        predictor_(predictor),
        request_(std::move(request)),
        held_(predictor) {}

  std::span<const std::uint32_t> read() override {
    const auto predict_now = [this](std::span<const std::uint32_t> words) {
      predictor_.batcher_.predict_now(*model, words, predictions);
    };
    WorkingMemory memory(predictor_.budget_, request_->bytes());
    if (const Route route = request_->route(); route != Route::predict) {
      const std::size_t most_ids = predictor_.options_.max_request_rows;
      list_ = answer_query(*model, route, request_->read_query(memory, most_ids), most_ids);
      return {};
    }
    if (model->recommender)
      throw Refusal(Status::not_found,
                    "the model is a recommender, which answers at /recommend and /similar");
    if (predict_in_parts()) return {};
    RequestRows rows(*model, predictor_.options_, memory, predict_now);
    request_->read(rows);
    waiting_ = rows.finish();
    tallies_.push_back(std::move(rows.tally));
    const std::size_t bytes = waiting_.capacity() * sizeof(std::uint32_t) +
                              static_cast<std::size_t>(rows.row()) *
                                  (sizeof(Example) + model->state->inference.labels() * sizeof(float));
    // Examples can be larger than their text, so they wait for a batch only while there is room to spare.
    if (predictor_.budget_.is_short() || !held_.add(static_cast<std::int64_t>(bytes)))
      predict_now(std::exchange(waiting_, {}));
    return waiting_;
  }

  void finish(const std::exception_ptr& error) noexcept override {
    waiting_ = ExampleWords();
    held_.release();
    Reply reply = outcome(error);
    reply.version = model->version;
    request_->answer(std::move(reply));
  }

 private:
  // Each core takes some rows all the way from their text to their predictions. False if it has not been
  // done.
  bool predict_in_parts() {
    const std::size_t bytes = request_->divisible_bytes();
    const std::size_t with_room = predictor_.budget_.spare() / (kRoomOfPart * bytes + 1);
    std::vector<std::vector<float>> by_part(std::min({bytes / kLeastPartBytes, with_room, kMostParts}));
    std::vector<InputTally> tallies(by_part.size());
    const auto predict_part = [&](int part, int parts) {
      const std::size_t size = bytes / parts;
      const auto predict_now = [&](std::span<const std::uint32_t> words) {
        if (!words.empty()) predictor_.batcher_.predict_now(*model, words, by_part[part]);
      };
      WorkingMemory memory(predictor_.budget_, request_->bytes());
      RequestRows rows(*model, predictor_.options_, memory, predict_now);
      request_->read_part(rows, {part * size, part + 1 == parts ? SIZE_MAX : (part + 1) * size});
      predict_now(rows.finish());
      tallies[part] = std::move(rows.tally);
    };
    try {
      if (!predictor_.batcher_.share_with_idle_cores(static_cast<int>(by_part.size()), predict_part))
        return false;
    } catch (const Refusal& refusal) {
      // One core may find the memory that several did not.
      if (refusal.status == Status::overloaded) return false;
      throw;
    }
    for (const std::vector<float>& some : by_part)
      predictions.insert(predictions.end(), some.begin(), some.end());
    tallies_ = std::move(tallies);
    return true;
  }

  Reply outcome(const std::exception_ptr& thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
      if (list_) {
        ++predictor_.lists_;
        predictor_.popular_lists_ += list_->is_popular ? 1 : 0;
        predictor_.unknown_items_ += list_->unknown_items;
        return *std::move(list_);
      }
      const InferenceModel& inference = model->state->inference;
      const Schema& schema = inference.encoder.schema;
      const auto labels = static_cast<std::int64_t>(schema.label_count());
      const auto bad = std::ranges::find_if(predictions, [](float value) { return !std::isfinite(value); });
      if (bad != predictions.end())
        fail("the prediction for rows[{}] overflows; its values are too large",
             (bad - predictions.begin()) / labels);
      for (const InputTally& tally : tallies_) inference.watch->add(tally);
      inference.watch->warn(inference.id_file());
      predictor_.rows_ += std::ssize(predictions) / labels;
      return {.predictions = std::move(predictions),
              .labels = labels == 1 ? std::vector<std::string>() : schema.label_texts()};
    } catch (const Refusal& refusal) {
      return {refusal.status, refusal.what()};
    } catch (const ValueError& error) {
      return {Status::bad_request, error.what()};
    } catch (const std::invalid_argument& error) {
      return {Status::bad_request, error.what()};
    } catch (const std::exception& error) {
      return {Status::failed, error.what()};
    }
  }

  Predictor& predictor_;
  std::unique_ptr<PendingRequest> request_;
  ExampleWords waiting_;
  std::vector<InputTally> tallies_;
  std::optional<Reply> list_;
  HeldBytes held_;
};

Predictor::Predictor(const std::filesystem::path& folder, const ServeOptions& options, const ServedWith& with)
    : watcher(folder, with, options.watch_interval),
      options_(options),
      budget_(options.max_buffered_bytes),
      batcher_(options, get_num_threads()) {}

void Predictor::predict(std::unique_ptr<PendingRequest> request, bool may_run_here) {
  batcher_.submit(std::make_unique<Job>(*this, std::move(request)), may_run_here);
}

Reply Predictor::answer_message(std::unique_ptr<RequestMessage> message) {
  // What a thread frees, the allocator keeps for that thread, so large messages are left to the cores' own.
  const bool is_small = message->bytes() <= kSmallRequestBytes;
  auto request = std::make_unique<MessageRequest>(std::move(message));
  std::future<Reply> reply = request->promise.get_future();
  predict(std::move(request), is_small);
  return reply.get();
}

void Predictor::count_request(std::string_view protocol, Status status,
                              std::chrono::steady_clock::time_point start) {
  requests_.add(protocol, status,
                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

std::string Predictor::metrics_text() const {
  std::string text = requests_.text();
  const auto add = [&](std::string_view name, std::string_view help, std::int64_t value,
                       std::string_view labels = "") {
    text += metric_head(name, name.ends_with("_total") ? "counter" : "gauge", help) +
            fmt::format("{}{} {}\n", name, labels, value);
  };
  add("holdall_serve_rows_total", "Rows that were predicted.", rows_);
  add("holdall_serve_lists_total", "Lists that were made.", lists_);
  add("holdall_serve_popular_lists_total", "Those of them for users without a history.", popular_lists_);
  add("holdall_serve_unknown_items_total", "Ids in histories and candidates that are not in the catalogue.",
      unknown_items_);
  add("holdall_serve_batches_total", "Batches that requests were joined into.", batcher_.batches);
  add("holdall_serve_queued_rows", "Rows that wait for a core.", batcher_.queued_rows);
  add("holdall_serve_buffered_bytes", "Bytes of the requests in progress.", budget_.held());
  add("holdall_serve_model_info", "The model in use.", 1, fmt::format("{{version=\"{}\"}}", version()));
  add("holdall_serve_model_swaps_total", "New models that were swapped in.", watcher.swaps);
  add("holdall_serve_model_failures_total", "New models that could not be loaded.", watcher.failures);
  const std::shared_ptr<ServedModel> model = watcher.current();
  std::string values =
      metric_head("holdall_serve_values_total", "counter", "Ids that the model in use was given.");
  std::string unknown =
      metric_head("holdall_serve_unknown_values_total", "counter", "Those of them that it does not know.");
  for (const UnknownValues::Total& total : model->state->inference.watch->unknown.totals()) {
    const std::string label = prometheus_label(total.column);
    values += fmt::format("holdall_serve_values_total{{column={}}} {}\n", label, total.values);
    unknown += fmt::format("holdall_serve_unknown_values_total{{column={}}} {}\n", label, total.unknown);
  }
  text += values + unknown;
  add("process_resident_memory_bytes", "The memory that the server holds.",
      static_cast<std::int64_t>(resident_bytes()));
  return text;
}

}  // namespace holdall::detail
