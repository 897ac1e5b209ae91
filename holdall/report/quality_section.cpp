#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "holdall/base/text.h"
#include "holdall/report/chart.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall::detail {

namespace {

constexpr std::size_t kShownColumns = 12;

const char* rows_name(const TrainReport& report) { return report.test ? "test" : "validation"; }

std::string headline(const ModelState& model) {
  const TrainReport& report = model.report;
  std::string figures;
  if (const std::optional<Metrics>& metrics = report.test ? report.test : report.valid) {
    const std::string rows = report.test ? "Test " : "Validation ";
    if (const auto& ranking = metrics->ranking) {
      figures = figure(fmt::format("{}NDCG@{}", rows, ranking->k), format_metric(ranking->lists.ndcg)) +
                figure("Coverage", format_share(ranking->coverage));
    }
    for (const Metrics& its : metrics->ranking ? std::span<const Metrics>() : metrics->by_label()) {
      const std::string of = its.label.empty() ? "" : " of <bdi>" + html_text(its.label) + "</bdi>";
      if (its.task == Task::classification)
        figures += figure(fmt::format("{}AUC{}", rows, of), format_metric(its.auc));
      if (its.task == Task::regression)
        figures += figure(fmt::format("{}RMSE{}", rows, of), format_metric(its.rmse));
      if (its.task == Task::classification && of.empty())
        figures += figure(rows + "log loss", format_metric(its.logloss));
    }
  }
  return "<dl class=\"wide\">" + figures +
         figure("Epoch kept", fmt::format("{} of {}", report.best_epoch, report.epochs.size())) + "</dl>\n";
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
                rows + "</table>",
      true);
}

std::string score_row(std::string_view name, const Metrics& its, const Metrics& constant, bool has_groups) {
  const bool classifies = its.task == Task::classification;
  std::string row = fmt::format(R"(<tr><th scope="row">{}</th><td>{}</td>)", name,
                                classifies ? format_metric(its.auc) : "");
  if (has_groups) row += fmt::format("<td>{}</td>", its.group_auc ? format_metric(*its.group_auc) : "");
  const double saved = 1 - its.loss() / constant.loss();
  return row + fmt::format("<td>{} {}</td><td>{}</td><td>{}</td></tr>", classifies ? "log loss" : "RMSE",
                           format_metric(its.loss()),
                           std::isfinite(saved) ? format_metric(constant.loss()) : "unknown",
                           std::isfinite(saved) ? fmt::format("{:.1f}%", 100 * saved) : "");
}

std::string scores_card(const ModelState& model) {
  const TrainReport& report = model.report;
  const std::optional<Metrics>& metrics = report.test ? report.test : report.valid;
  if (!metrics) return card("Scores", "", "<p class=\"empty\">This needs validation or test rows.</p>", true);
  const std::optional<Metrics>& constant = report.profile.held_out.constant;
  const bool has_groups =
      std::ranges::any_of(metrics->by_label(), [](const Metrics& its) { return its.group_auc.has_value(); });
  std::string rows;
  for (std::size_t label = 0; label < metrics->by_label().size(); ++label) {
    rows +=
        score_row("<bdi>" + html_text(model.inference.encoder.schema.label_text(label)) + "</bdi>",
                  metrics->by_label()[label], constant ? constant->by_label()[label] : Metrics(), has_groups);
  }
  return card(
      "Scores",
      fmt::format("On {} {} rows. The constant always predicts the training rows' mean, and its AUC is 0.5.",
                  format_count(metrics->rows), rows_name(report)),
      fmt::format(
          R"(<div class="scroll"><table><thead><tr><th>Label</th><th>AUC</th>{}<th>The model's loss</th>)"
          "<th>The constant's</th><th>Saved</th></tr></thead><tbody>{}</tbody></table></div>",
          has_groups ? "<th>AUC within <bdi>" + html_text(model.settings.data.group) + "</bdi></th>" : "",
          rows),
      true);
}

struct Bar {
  std::string column;
  double size;
  std::string text;
};

// The largest come first. A bar of the size `whole` fills its place.
std::string draw_bars(std::span<const Bar> bars, double whole) {
  const auto table = [&](std::span<const Bar> some) {
    std::string rows;
    for (const auto& [column, size, text] : some) {
      rows += fmt::format(
          R"(<tr><th scope="row"><bdi>{}</bdi></th><td>{}<span class="meter"><i style="width:{:.1f}%"></i></span></td></tr>)",
          html_text(column), text, size > 0 ? 100 * size / whole : 0);
    }
    return "<table class=\"bars\">" + rows + "</table>";
  };
  if (bars.size() <= kShownColumns) return table(bars);
  return table(bars.first(kShownColumns)) + fmt::format("<details><summary>{} more</summary>{}</details>",
                                                        format_count(std::ssize(bars.subspan(kShownColumns))),
                                                        table(bars.subspan(kShownColumns)));
}

std::string importance_card(const ModelState& model, std::size_t label) {
  const Schema& schema = model.inference.encoder.schema;
  const HeldOutProfile& held_out = model.report.profile.held_out;
  const std::string title = title_for("Importance", schema, label);
  if (label >= held_out.importance.size() || held_out.importance[label].empty())
    return card(
        title, "",
        "<p class=\"empty\">This run did not measure it; <code>holdall eval --importance</code> does.</p>");
  const bool classifies = schema.label_at(label).task != Task::regression;
  std::vector<Bar> bars;
  for (const auto& [column, rise, error] : held_out.importance[label])
    bars.push_back(
        {column, rise,
         fmt::format(fmt::runtime(classifies ? "{:.4f} ± {:.4f}" : "{:.3g} ± {:.2g}"), rise, error)});
  return card(
      title,
      fmt::format("How much the {} rises when a column is shuffled, with its standard error, on {} {} rows.",
                  classifies ? "log loss" : "RMSE", format_count(held_out.importance_rows),
                  rows_name(model.report)),
      draw_bars(bars, bars.front().size));
}

std::string calibration_card(const ModelState& model, std::size_t label) {
  const TrainReport& report = model.report;
  const auto& by_label = report.profile.held_out.calibration;
  Series series{fmt::format("Mean label of {} rows", rows_name(report)), report.test ? "third" : "second"};
  double predicted = 0;
  double observed = 0;
  double weight = 0;
  for (const CalibrationBin& bin :
       label < by_label.size() ? by_label[label] : std::vector<CalibrationBin>()) {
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
      title_for("Calibration", model.inference.encoder.schema, label), note,
      draw(
          {.x_label = "mean prediction", .y_label = "mean label", .series = {series}, .has_diagonal = true}));
}

std::string unseen_card(const Schema& schema) {
  std::vector<Bar> bars;
  for (const Column& column : schema.columns) {
    if (column.unknown)
      bars.push_back({column.name, column.unknown->uses, format_share(column.unknown->uses)});
  }
  std::ranges::stable_sort(bars, std::greater(), &Bar::size);
  return card(
      "Unseen values",
      "The share of each column's validation cells that the model does not know: an id that training saw too "
      "seldom or never, or a number far outside its range.",
      bars.empty() ? "<p class=\"empty\">This needs at least 100 validation rows.</p>" : draw_bars(bars, 1),
      true);
}

}  // namespace

std::string title_for(std::string_view title, const Schema& schema, std::size_t label) {
  if (schema.label_count() == 1) return std::string(title);
  return fmt::format("{}: <bdi>{}</bdi>", title, html_text(schema.label_text(label)));
}

std::string quality_section(const ModelState& model) {
  if (model.inference.tower) return headline(model) + lists_card(model.report);
  const Schema& schema = model.inference.encoder.schema;
  std::string cards = headline(model) + scores_card(model);
  for (std::size_t label = 0; label < schema.label_count(); ++label)
    cards += importance_card(model, label) + calibration_card(model, label);
  return cards + unseen_card(schema);
}

}  // namespace holdall::detail
