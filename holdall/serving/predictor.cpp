#include "holdall/serving/predictor.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/io/quoting.h"

namespace holdall::detail {

Predictor::Predictor(const std::filesystem::path& folder, const ServeOptions& options)
    : watcher(folder, options.watch_interval), options_(options), batcher_(options, get_num_threads()) {}

Reply Predictor::predict(const std::function<void(RequestRows&)>& read) {
  const std::shared_ptr<ServedModel> model = watcher.current();
  const std::string& its_version = model->state->identity;
  try {
    RequestRows request(*model, options_.max_request_rows);
    read(request);
    std::vector<float> values = batcher_.predict(*model, request.finish());
    const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad != values.end())
      fail("the prediction for rows[{}] overflows; its values are too large", bad - values.begin());
    rows_ += request.rows.row();
    return {.predictions = std::move(values), .version = its_version};
  } catch (const Refusal& refusal) {
    return {refusal.status, refusal.what(), {}, its_version};
  } catch (const ValueError& error) {
    return {Status::bad_request, error.what(), {}, its_version};
  } catch (const std::invalid_argument& error) {
    return {Status::bad_request, error.what(), {}, its_version};
  } catch (const std::exception& error) {
    return {Status::failed, error.what(), {}, its_version};
  }
}

Reply Predictor::predict_cells(const CellViews& columns, const std::function<bool(CellViews&)>& next_row) {
  return predict([&](RequestRows& request) {
    const ServedModel& model = request.model;
    // For each of the model's columns that is given, the position of its cells.
    std::map<std::size_t, std::size_t> positions;
    for (std::size_t position = 0; position < columns.size(); ++position) {
      const auto found = model.column_of.find(columns[position]);
      if (found != model.column_of.end() && !positions.emplace(found->second, position).second)
        fail("columns holds {} twice", quote(columns[position]));
    }
    for (std::size_t column = 0; column < model.columns.size(); ++column) {
      if (!positions.contains(column) && (model.columns[column].is_required || positions.empty()))
        fail("columns lacks {}, which the training data had", quote(model.columns[column].name));
    }
    const std::vector<std::pair<std::size_t, std::size_t>> used(positions.begin(), positions.end());
    std::string scratch;
    for (CellViews given; next_row(given); request.end_row()) {
      if (given.size() != columns.size())
        fail("rows[{}] does not have {} cells, one for each column", request.rows.row(), columns.size());
      for (const auto& [column, position] : used)
        request.rows.set(column, cell_of_string(given[position], scratch));
    }
  });
}

bool Predictor::hold_bytes(std::int64_t bytes) {
  const std::int64_t held = held_bytes_ += bytes;
  if (held <= options_.max_buffered_bytes || bytes <= 0) return true;
  held_bytes_ -= bytes;
  return false;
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
  add("holdall_serve_batches_total", "Batches that requests were joined into.", batcher_.batches);
  add("holdall_serve_queued_rows", "Rows that wait for a core.", batcher_.queued_rows);
  add("holdall_serve_buffered_bytes", "Bytes of the requests in progress.", held_bytes_);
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
