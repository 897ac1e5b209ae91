#include "holdall/serving/predictor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"

namespace holdall::detail {

Predictor::Predictor(const std::filesystem::path& folder, const ServeOptions& options)
    : watcher(folder, options.watch_interval), options_(options), batcher_(options, get_num_threads()) {}

Reply Predictor::predict(const std::function<void(RowEncoder&)>& read) {
  const std::shared_ptr<ServedModel> model = watcher.current();
  const std::string& its_version = model->state->identity;
  try {
    RowEncoder encoder(*model, options_.max_request_rows);
    read(encoder);
    std::vector<float> values = batcher_.predict(*model, encoder.words);
    const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (bad != values.end())
      fail("the prediction for rows[{}] overflows; its values are too large", bad - values.begin());
    rows_ += encoder.rows;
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
  return predict([&](RowEncoder& encoder) {
    const ServedModel& model = encoder.model;
    std::vector<std::size_t> positions(model.features.size(), columns.size());
    for (std::size_t position = 0; position < columns.size(); ++position) {
      const auto found = model.feature_of.find(columns[position]);
      if (found != model.feature_of.end() &&
          std::exchange(positions[found->second], position) != columns.size())
        fail("columns holds {} twice", quote(columns[position]));
    }
    if (const auto missing = std::ranges::find(positions, columns.size()); missing != positions.end())
      fail("columns lacks {}, which the training data had",
           quote(model.features[missing - positions.begin()]->name));
    CellViews cells(positions.size());
    for (CellViews given; next_row(given);) {
      if (given.size() != columns.size())
        fail("rows[{}] does not have {} cells, one for each column", encoder.rows, columns.size());
      std::ranges::transform(positions, cells.begin(), [&](std::size_t position) { return given[position]; });
      encoder.add(cells);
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
  add("process_resident_memory_bytes", "The memory that the server holds.",
      static_cast<std::int64_t>(resident_bytes()));
  return text;
}

}  // namespace holdall::detail
