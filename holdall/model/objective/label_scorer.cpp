#include "holdall/model/objective/label_scorer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "holdall/distributed/exchange.h"

namespace holdall::detail {

LabelScorer::LabelScorer(const Schema& schema, const Objectives& objectives, bool has_groups)
    : schema_(schema), has_groups_(has_groups), grouped_(objectives.size()) {
  for (const auto& objective : objectives) scorers_.push_back(objective->scorer());
}

void LabelScorer::add(std::span<const float> predictions, Example example, std::uint64_t group) {
  for (std::size_t label = 0; label < scorers_.size(); ++label) {
    scorers_[label]->add(predictions[label], example.label(label), example.weight());
    if (group != 0 && is_grouped(label) && !std::isnan(predictions[label]))
      grouped_[label].push_back({group, example.label(label), {predictions[label], example.weight()}});
  }
}

void LabelScorer::join(const distributed::ProcessGroup& group) {
  for (std::size_t label = 0; label < scorers_.size(); ++label) {
    scorers_[label]->join(group);
    if (is_grouped(label)) grouped_[label] = all_gather(group, "share_groups()", std::move(grouped_[label]));
  }
}

double LabelScorer::mean_of_groups(std::vector<GroupedRow>& rows) {
  std::ranges::sort(rows, {},
                    [](const GroupedRow& row) { return std::pair(row.group, row.scored.prediction); });
  double sum = 0;
  double all_weight = 0;
  std::array<std::vector<ScoredRow>, 2> by_class;
  for (auto row = rows.begin(); row != rows.end();) {
    double weight = 0;
    for (const std::uint64_t group = row->group; row != rows.end() && row->group == group; ++row) {
      by_class.at(row->label != 0 ? 1 : 0).push_back(row->scored);
      weight += row->scored.weight;
    }
    if (const double auc = area_under_curve(by_class[0], by_class[1]); !std::isnan(auc)) {
      sum += weight * auc;
      all_weight += weight;
    }
    for (std::vector<ScoredRow>& some : by_class) some.clear();
  }
  return sum / all_weight;
}

Metrics LabelScorer::finish() {
  std::vector<Metrics> all;
  for (std::size_t label = 0; label < scorers_.size(); ++label) {
    all.push_back(scorers_[label]->finish());
    if (is_grouped(label)) all.back().group_auc = mean_of_groups(grouped_[label]);
    if (scorers_.size() > 1) all.back().label = schema_.label_text(label);
  }
  if (all.size() == 1) return all.front();
  return {.rows = all.front().rows, .labels = all};
}

}  // namespace holdall::detail
