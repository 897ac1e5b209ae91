#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/text.h"
#include "holdall/report/chart.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall::detail {
namespace {

const char* loss_name(Task task) { return task == Task::regression ? "RMSE" : "log loss"; }

std::string format_metric(double value) {
  if (std::isnan(value)) return "undefined";
  return std::abs(value) < 10 && std::abs(value) >= 0.01 ? fmt::format("{:.4f}", value)
                                                         : fmt::format("{:.5g}", value);
}

double step_seconds(const TimeSplit& time) {
  return time.batch + time.lookup + time.dense + time.update + time.dense_update;
}

std::string headline(const ModelState& model) {
  const TrainReport& report = model.report;
  std::string tiles;
  const auto add = [&](const std::string& value, const std::string& name) {
    tiles += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
  };
  if (const std::optional<Metrics>& metrics = report.test ? report.test : report.valid) {
    const std::string rows = report.test ? "Test " : "Validation ";
    if (const auto& ranking = metrics->ranking) {
      add(format_metric(ranking->lists.ndcg), fmt::format("{}NDCG@{}", rows, ranking->k));
      add(format_share(ranking->coverage), "Coverage");
    } else {
      if (model.inference.task() == Task::classification) add(format_metric(metrics->auc), rows + "AUC");
      add(format_metric(metrics->loss()), rows + loss_name(model.inference.task()));
    }
  }
  add(fmt::format("{} of {}", report.best_epoch, report.epochs.size()), "Epoch kept");
  double seconds = 0;
  for (const EpochReport& epoch : report.epochs) seconds += epoch.seconds;
  const double examples = static_cast<double>(report.rows) * static_cast<double>(report.epochs.size());
  add(format_short(examples / (seconds - report.profile.time.validation)), "Examples per second");
  add(format_seconds(seconds + report.profile.time.reading), "Run time");
  std::size_t bytes = 0;
  for (std::size_t table = 0; table < model.inference.encoder.tables.size(); ++table)
    bytes += training_bytes(model, table);
  add(format_bytes(bytes), "Table memory");
  return "<dl class=\"wide\">" + tiles + "</dl>\n";
}

Series validation_series(const TrainReport& report, double (*metric)(const Metrics&)) {
  Series series{"Validation", "second"};
  for (const EpochReport& epoch : report.epochs) {
    if (!epoch.valid) continue;
    const double value = metric(*epoch.valid);
    series.points.push_back({static_cast<double>(epoch.epoch), value,
                             fmt::format("Epoch {}: {}", epoch.epoch, format_metric(value))});
  }
  return series;
}

Series test_series(const TrainReport& report, double (*metric)(const Metrics&)) {
  if (!report.test) return {};
  const double value = metric(*report.test);
  return {
      "Test", "third", {{static_cast<double>(report.best_epoch), value, "Test: " + format_metric(value)}}};
}

// A model without a profile has one point for each epoch.
std::vector<CurvePoint> curve_of(const TrainReport& report) {
  if (!report.profile.curve.empty()) return report.profile.curve;
  std::vector<CurvePoint> curve;
  curve.reserve(report.epochs.size());
  for (const EpochReport& epoch : report.epochs) {
    curve.push_back({static_cast<double>(epoch.epoch), epoch.train_loss,
                     static_cast<double>(report.rows) / epoch.seconds});
  }
  return curve;
}

Series curve_series(const TrainReport& report, const char* name, double CurvePoint::* value) {
  Series series{name, "first"};
  for (const CurvePoint& point : curve_of(report)) series.points.push_back({point.epoch, point.*value});
  return series;
}

// The first steps' loss may be so high that it would flatten the rest. True if any were left out.
bool drop_high_start(Series& training, const Series& validation) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Series* series : {&std::as_const(training), &validation}) {
    for (const ChartPoint& point : series->points) {
      low = std::min(low, point.y);
      if (point.x >= 0.3) high = std::max(high, point.y);
    }
  }
  const auto first_kept = std::ranges::find_if(
      training.points, [&](const ChartPoint& point) { return point.x >= 0.3 || point.y <= 2 * high - low; });
  const bool drops = first_kept != training.points.begin();
  training.points.erase(training.points.begin(), first_kept);
  return drops;
}

std::string loss_card(const ModelState& model) {
  const TrainReport& report = model.report;
  Series training = curve_series(report, "Training", &CurvePoint::train_loss);
  const auto loss = [](const Metrics& its) { return its.loss(); };
  const Series validation = validation_series(report, loss);
  std::string note = "Lower is better.";
  if (drop_high_start(training, validation)) note += " The first steps lie above the chart.";
  return card(model.inference.task() == Task::regression ? "RMSE" : "Log loss", note,
              draw({.x_label = "epoch",
                    .y_label = loss_name(model.inference.task()),
                    .series = {training, validation, test_series(report, loss)},
                    .kept_epoch = report.best_epoch}));
}

std::string auc_card(const TrainReport& report) {
  const auto auc = [](const Metrics& its) { return its.auc; };
  return card("AUC", "The chance that a positive row outranks a negative one.",
              draw({.x_label = "epoch",
                    .y_label = "AUC",
                    .series = {validation_series(report, auc), test_series(report, auc)},
                    .kept_epoch = report.best_epoch,
                    .when_empty = "This needs validation or test rows of both classes."}));
}

std::string calibration_card(const TrainReport& report) {
  Series series{fmt::format("Mean label of {} rows", report.test ? "test" : "validation"),
                report.test ? "third" : "second"};
  double predicted = 0;
  double observed = 0;
  double weight = 0;
  for (const CalibrationBin& bin : report.profile.held_out.calibration) {
    series.points.push_back({bin.predicted, bin.observed,
                             fmt::format("{} rows: predicted {}, observed {}", format_count(bin.rows),
                                         format_metric(bin.predicted), format_metric(bin.observed))});
    predicted += bin.weight * bin.predicted;
    observed += bin.weight * bin.observed;
    weight += bin.weight;
  }
  std::string note = "The diagonal is ideal.";
  if (weight > 0) {
    note += fmt::format(" Mean prediction {}, mean label {}.", format_metric(predicted / weight),
                        format_metric(observed / weight));
  }
  return card(
      "Calibration", note,
      draw(
          {.x_label = "mean prediction", .y_label = "mean label", .series = {series}, .has_diagonal = true}));
}

std::string lists_card(const TrainReport& report) {
  std::string rows;
  const auto add = [&](const std::string& name, const ListScores& scores, const std::string& coverage) {
    rows += fmt::format(
        R"(<tr><th scope="row">{}</th><td>{:.4f}</td><td>{:.4f}</td><td>{:.4f}</td><td>{}</td></tr>)", name,
        scores.recall, scores.ndcg, scores.hit_rate, coverage);
  };
  for (const auto& [name, metrics] : {std::pair("Validation", report.valid), {"Test", report.test}}) {
    const std::optional<RankingMetrics> ranking = metrics.value_or(Metrics()).ranking;
    if (!ranking) continue;
    add(fmt::format("{}, {} users", name, format_count(ranking->users)), ranking->lists,
        format_share(ranking->coverage));
    add("Popular items", ranking->popular, "");
  }
  return card(
      "Lists of ten",
      "Each user's unseen items are all ranked. Coverage is the share of the items that are in some list.",
      rows.empty()
          ? "<p class=\"empty\">This needs validation or test rows.</p>"
          : R"(<table class="parts"><tr><td></td><td>Recall</td><td>NDCG</td><td>Hit rate</td><td>Coverage</td></tr>)" +
                rows + "</table>");
}

std::string ranking_cards(const TrainReport& report) {
  const auto ndcg = [](const Metrics& its) { return its.ranking.value_or(RankingMetrics()).lists.ndcg; };
  Series popular = validation_series(
      report, [](const Metrics& its) { return its.ranking.value_or(RankingMetrics()).popular.ndcg; });
  popular = {"Popular items", "first", popular.points};
  return lists_card(report) +
         card("NDCG@10", "Higher is better.",
              draw({.x_label = "epoch",
                    .y_label = "NDCG@10",
                    .series = {popular, validation_series(report, ndcg), test_series(report, ndcg)},
                    .kept_epoch = report.best_epoch,
                    .when_empty = "This needs validation or test rows."})) +
         card("Softmax loss", "Of the training steps. Lower is better.",
              draw({.x_label = "epoch",
                    .y_label = "loss",
                    .series = {curve_series(report, "Training", &CurvePoint::train_loss)},
                    .kept_epoch = report.best_epoch}));
}

std::string throughput_card(const TrainReport& report) {
  const int threads = report.profile.threads;
  return card(
      "Throughput",
      threads == 0
          ? "Each epoch with its validation."
          : fmt::format("Training steps alone, on {}{} thread{}.",
                        report.profile.ranks == 1 ? "" : fmt::format("{} ranks of ", report.profile.ranks),
                        threads, threads == 1 ? "" : "s"),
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

std::string run_sections(const ModelState& model) {
  const TrainReport& report = model.report;
  const std::string quality =
      model.inference.tower
          ? ranking_cards(report)
          : loss_card(model) + (model.inference.task() == Task::classification ? auc_card(report) : "") +
                calibration_card(report);
  return headline(model) + quality + throughput_card(report) + time_cards(report.profile.time);
}

}  // namespace holdall::detail
