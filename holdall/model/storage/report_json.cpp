#include "holdall/model/storage/report_json.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

namespace holdall::detail {
namespace {

double real_from(const Json& json) { return json.is_null() ? NAN : json.get<double>(); }

ListScores list_scores_from(const Json& json) {
  return {json.at("recall"), json.at("ndcg"), json.at("hit_rate")};
}

Json json_of(const ListScores& scores) {
  return {{"recall", scores.recall}, {"ndcg", scores.ndcg}, {"hit_rate", scores.hit_rate}};
}

RankingMetrics ranking_from(const Json& json) {
  RankingMetrics ranking{json.at("users"), json.at("k"), list_scores_from(json), json.at("coverage"),
                         list_scores_from(json.at("popular"))};
  if (json.contains("ndcg_at_100")) ranking.ndcg_at_100 = json["ndcg_at_100"].get<double>();
  return ranking;
}

Metrics label_metrics_from(const Json& json) {
  if (json.contains("rmse"))
    return {.task = Task::regression, .rows = json.at("rows"), .rmse = real_from(json["rmse"])};
  Metrics metrics{
      .rows = json.at("rows"), .auc = real_from(json.at("auc")), .logloss = real_from(json.at("logloss"))};
  if (json.contains("group_auc")) metrics.group_auc = real_from(json["group_auc"]);
  return metrics;
}

Json json_of_label(const Metrics& metrics) {
  Json json = {{"rows", metrics.rows}};
  if (metrics.task == Task::regression) json["rmse"] = metrics.rmse;
  if (metrics.task == Task::classification) json.update({{"auc", metrics.auc}, {"logloss", metrics.logloss}});
  if (metrics.group_auc) json["group_auc"] = *metrics.group_auc;
  for (const ColumnImportance& its : metrics.importance) json["importance"][its.column] = its.rise;
  return json;
}

std::optional<Metrics> metrics_from(const Json& parent, const char* key) {
  if (!parent.contains(key)) return {};
  const Json& json = parent[key];
  if (json.contains("ndcg")) return Metrics{.rows = json.at("rows"), .ranking = ranking_from(json)};
  if (!json.contains("labels")) return label_metrics_from(json);
  Metrics metrics{.rows = json.at("rows")};
  for (const auto& item : json["labels"].items())
    metrics.labels.emplace_back(label_metrics_from(item.value())).label = item.key();
  return metrics;
}

Json json_of(std::span<const CalibrationBin> bins) {
  Json json = Json::array();
  for (const auto& [rows, weight, predicted, observed] : bins)
    json.push_back({{"rows", rows}, {"weight", weight}, {"predicted", predicted}, {"observed", observed}});
  return json;
}

void add_held_out(const HeldOutProfile& held_out, Json& json) {
  json["used_rows"] = held_out.used_rows;
  json["calibration"] = Json::array();
  for (std::size_t label = 0; label < held_out.calibration.size(); ++label)
    (label == 0 ? json["calibration"] : json["more_calibrations"][label - 1]) =
        json_of(held_out.calibration[label]);
  if (held_out.constant) json["constant"] = to_json(*held_out.constant);
  if (!held_out.importance.empty()) json["importance_rows"] = held_out.importance_rows;
  for (const std::vector<ColumnImportance>& columns : held_out.importance) {
    Json list = Json::array();
    for (const auto& [column, rise, error] : columns)
      list.push_back({{"column", column}, {"rise", rise}, {"error", error}});
    json["importance"].push_back(std::move(list));
  }
}

HeldOutProfile held_out_from(const Json& json) {
  HeldOutProfile held_out{.used_rows = json.at("used_rows").get<std::vector<std::int64_t>>(),
                          .constant = metrics_from(json, "constant"),
                          .importance_rows = json.value("importance_rows", 0)};
  Json calibrations = json.value("more_calibrations", Json::array());
  calibrations.insert(calibrations.begin(), json.at("calibration"));
  for (const Json& list : calibrations) {
    std::vector<CalibrationBin>& bins = held_out.calibration.emplace_back();
    for (const Json& bin : list)
      bins.push_back(
          {bin.at("rows"), bin.at("weight"), real_from(bin.at("predicted")), real_from(bin.at("observed"))});
  }
  for (const Json& list : json.value("importance", Json::array())) {
    std::vector<ColumnImportance>& columns = held_out.importance.emplace_back();
    for (const Json& its : list)
      columns.push_back({its.at("column"), real_from(its.at("rise")), real_from(its.at("error"))});
  }
  return held_out;
}

constexpr auto kTimes = std::to_array<std::pair<const char*, double TimeSplit::*>>({
    {"batch", &TimeSplit::batch},
    {"lookup", &TimeSplit::lookup},
    {"dense", &TimeSplit::dense},
    {"update", &TimeSplit::update},
    {"dense_update", &TimeSplit::dense_update},
    {"reading", &TimeSplit::reading},
    {"validation", &TimeSplit::validation},
});

TrainProfile profile_from(const Json& json) {
  TrainProfile profile{
      .time = {.steps = json.at("steps")}, .threads = json.at("threads"), .ranks = json.value("ranks", 1)};
  for (const auto& [key, member] : kTimes) profile.time.*member = json.at("seconds").at(key);
  for (const Json& point : json.at("curve")) {
    profile.curve.push_back(
        {point.at("epoch"), real_from(point.at("train_loss")), real_from(point.at("examples_per_second"))});
  }
  profile.held_out = held_out_from(json);
  return profile;
}

}  // namespace

Json to_json(const Metrics& metrics) {
  if (const auto& ranking = metrics.ranking) {
    Json json = {{"users", ranking->users}, {"k", ranking->k}};
    json.update(json_of(ranking->lists));
    json.update(
        {{"coverage", ranking->coverage}, {"popular", json_of(ranking->popular)}, {"rows", metrics.rows}});
    if (ranking->ndcg_at_100) json["ndcg_at_100"] = *ranking->ndcg_at_100;
    return json;
  }
  if (metrics.labels.empty()) return json_of_label(metrics);
  Json json = {{"rows", metrics.rows}};
  for (const Metrics& its : metrics.labels) json["labels"][its.label] = json_of_label(its);
  return json;
}

Json to_json(const EpochReport& epoch) {
  Json json = {{"epoch", epoch.epoch},
               {"train_loss", epoch.train_loss},
               {"prior", epoch.prior},
               {"seconds", epoch.seconds}};
  if (epoch.valid) json["valid"] = to_json(*epoch.valid);
  return json;
}

Json to_json(const TrainReport& report) {
  Json json = {
      {"train",
       {{"rows", report.rows}, {"epochs", report.epochs.size()}, {"best_epoch", report.best_epoch}}}};
  if (report.is_repeat) json["train"]["repeat"] = true;
  if (report.start) json["start"] = to_json(*report.start);
  if (report.valid) json["valid"] = to_json(*report.valid);
  if (report.test) json["test"] = to_json(*report.test);
  Json& history = json["history"] = Json::array();
  for (const EpochReport& epoch : report.epochs) history.push_back(to_json(epoch));
  return json;
}

Json to_json(const TrainProfile& profile) {
  Json json = {{"threads", profile.threads}, {"ranks", profile.ranks}, {"steps", profile.time.steps}};
  for (const auto& [key, member] : kTimes) json["seconds"][key] = profile.time.*member;
  json["curve"] = Json::array();
  for (const auto& [epoch, loss, speed] : profile.curve)
    json["curve"].push_back({{"epoch", epoch}, {"train_loss", loss}, {"examples_per_second", speed}});
  add_held_out(profile.held_out, json);
  return json;
}

TrainReport report_from_json(const Json& json) {
  TrainReport report{.rows = json.at("train").at("rows"),
                     .best_epoch = json.at("train").at("best_epoch"),
                     .valid = metrics_from(json, "valid"),
                     .test = metrics_from(json, "test"),
                     .start = metrics_from(json, "start")};
  for (const Json& epoch : json.at("history")) {
    report.epochs.push_back({epoch.at("epoch"), real_from(epoch.at("train_loss")),
                             metrics_from(epoch, "valid"), epoch.at("prior"), epoch.at("seconds")});
  }
  if (json.contains("profile")) report.profile = profile_from(json["profile"]);
  return report;
}

}  // namespace holdall::detail
