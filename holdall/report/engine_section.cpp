#include <fmt/core.h>

#include <vector>

#include "holdall/base/text.h"
#include "holdall/report/chart.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall::detail {

namespace {

double step_seconds(const TimeSplit& time) {
  return time.batch + time.lookup + time.dense + time.update + time.dense_update;
}

std::string engine_figures(const ModelState& model) {
  const TrainReport& report = model.report;
  double seconds = 0;
  for (const EpochReport& epoch : report.epochs) seconds += epoch.seconds;
  const double examples = static_cast<double>(report.rows) * static_cast<double>(report.epochs.size());
  std::size_t bytes = 0;
  for (std::size_t table = 0; table < model.inference.encoder.tables.size(); ++table)
    bytes += training_bytes(model, table);
  return "<dl class=\"wide\">" +
         figure("Examples per second", format_short(examples / (seconds - report.profile.time.validation))) +
         figure("Run time", format_seconds(seconds + report.profile.time.reading)) +
         figure("Table memory", format_bytes(bytes)) + "</dl>\n";
}

std::string throughput_card(const TrainReport& report) {
  const int threads = report.profile.threads;
  return card(
      "Throughput",
      threads == 0
          ? "Each epoch with its validation."
          : fmt::format("Training steps alone, on {}{}.",
                        report.profile.ranks == 1 ? "" : fmt::format("{} ranks of ", report.profile.ranks),
                        count_with_noun(threads, "thread")),
      draw({.x_label = "epoch",
            .y_label = "examples per second",
            .series = {curve_series(report, "Examples per second", &CurvePoint::examples_per_second)},
            .kept_epoch = report.best_epoch,
            .y_from_zero = true}));
}

struct Part {
  const char* name;
  double seconds;
};

// One bar in parts, and a row for each.
std::string split_bar(const std::vector<Part>& parts) {
  double sum = 0;
  for (const Part& part : parts) sum += part.seconds;
  std::string bar;
  std::string rows;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const auto [name, seconds] = parts[index];
    bar += fmt::format(R"(<i class="part{}" style="width:{:.2f}%" title="{}"></i>)", index,
                       100 * seconds / sum, name);
    rows += fmt::format(R"(<tr><th scope="row"><i class="part{}"></i>{}</th><td>{}</td><td>{}</td></tr>)",
                        index, name, format_seconds(seconds), format_share(seconds / sum));
  }
  return fmt::format(R"(<div class="split">{}</div><table class="parts">{}</table>)", bar, rows);
}

std::string time_cards(const TimeSplit& time) {
  if (time.steps == 0) {
    return card("Where a step's time goes", "",
                "<p class=\"empty\">This model is from a release that did not keep its times.</p>");
  }
  const auto steps = static_cast<double>(time.steps);
  return card("Where a step's time goes",
              fmt::format("The mean of {} steps is {}.", format_count(time.steps),
                          format_seconds(step_seconds(time) / steps)),
              split_bar({{"Embedding lookup", time.lookup / steps},
                         {"Embedding update", time.update / steps},
                         {"Dense layers and loss", time.dense / steps},
                         {"Dense optimizer", time.dense_update / steps},
                         {"Waiting for the batch", time.batch / steps}})) +
         card("Where the run's time goes", "Files are parsed once, before the first epoch.",
              split_bar({{"Training steps", step_seconds(time)},
                         {"Validation", time.validation},
                         {"Reading the files", time.reading}}));
}

}  // namespace

std::string engine_section(const ModelState& model) {
  return heading("The engine") + engine_figures(model) + throughput_card(model.report) +
         time_cards(model.report.profile.time);
}

}  // namespace holdall::detail
