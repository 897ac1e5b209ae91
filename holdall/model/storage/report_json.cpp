#include "holdall/model/storage/report_json.h"

#include <cmath>
#include <nlohmann/json.hpp>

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

std::optional<Metrics> metrics_from(const Json& parent, const char* key) {
  if (!parent.contains(key)) return {};
  const Json& json = parent[key];
  if (json.contains("ndcg")) return Metrics{.rows = json.at("rows"), .ranking = ranking_from(json)};
  if (json.contains("rmse"))
    return Metrics{.task = Task::regression, .rows = json.at("rows"), .rmse = real_from(json["rmse"])};
  return Metrics{
      .rows = json.at("rows"), .auc = real_from(json.at("auc")), .logloss = real_from(json.at("logloss"))};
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
  for (const Json& bin : json.at("calibration")) {
    profile.held_out.calibration.push_back(
        {bin.at("rows"), bin.at("weight"), real_from(bin.at("predicted")), real_from(bin.at("observed"))});
  }
  profile.held_out.used_rows = json.at("used_rows").get<std::vector<std::int64_t>>();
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
  if (metrics.task == Task::regression) return {{"rows", metrics.rows}, {"rmse", metrics.rmse}};
  return {{"rows", metrics.rows}, {"auc", metrics.auc}, {"logloss", metrics.logloss}};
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
  json["used_rows"] = profile.held_out.used_rows;
  json["curve"] = Json::array();
  for (const auto& [epoch, loss, speed] : profile.curve)
    json["curve"].push_back({{"epoch", epoch}, {"train_loss", loss}, {"examples_per_second", speed}});
  json["calibration"] = Json::array();
  for (const auto& [rows, weight, predicted, observed] : profile.held_out.calibration) {
    json["calibration"].push_back(
        {{"rows", rows}, {"weight", weight}, {"predicted", predicted}, {"observed", observed}});
  }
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
