#include "cli/output.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "holdall/base/error.h"
#include "holdall/base/text.h"
#include "holdall/data/values/numbers.h"

namespace holdall::cli {

bool looks_like_formula(std::string_view text) {
  return text.find_first_of("=+-@\t\r") == 0 && !detail::to_number(text);
}

std::string csv_cell(std::string text) {
  if (looks_like_formula(text)) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    const int error_number = errno;
    throw IoError("cannot write to standard output", error_number);
  }
}

void print_json(const Json& json) { print(json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'); }

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], detail::printable(row[i]).size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("{:<{}}  ", detail::printable(row[i]), widths[i]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  print(text);
}

namespace {

std::string format_scores(const ListScores& scores, int k) {
  return fmt::format("recall@{0} {1:.4f}, NDCG@{0} {2:.4f}, hit rate@{0} {3:.4f}", k, scores.recall,
                     scores.ndcg, scores.hit_rate);
}

std::string format_label(const Metrics& metrics) {
  const std::string name = metrics.label.empty() ? "" : detail::printable(metrics.label) + ": ";
  if (metrics.task == Task::regression) return fmt::format("{}RMSE {:.5g}", name, metrics.rmse);
  const auto format_auc = [](double auc) {
    return std::isnan(auc) ? "undefined (one class only)" : fmt::format("{:.4f}", auc);
  };
  return fmt::format("{}AUC {}, log loss {:.4f}{}", name, format_auc(metrics.auc), metrics.logloss,
                     metrics.group_auc ? ", group AUC " + format_auc(*metrics.group_auc) : "");
}

}  // namespace

std::string format_metrics(const Metrics& metrics) {
  if (const auto& ranking = metrics.ranking)
    return fmt::format("{}, coverage {:.1f}%", format_scores(ranking->lists, ranking->k),
                       100 * ranking->coverage);
  std::vector<std::string> texts;
  for (const Metrics& its : metrics.by_label()) texts.push_back(format_label(its));
  return detail::join(texts, "; ");
}

std::vector<std::vector<std::string>> metrics_table(const Metrics& metrics) {
  if (const auto& ranking = metrics.ranking)
    return {{detail::format_count(ranking->users) + " users", format_metrics(metrics)},
            {"popular items", format_scores(ranking->popular, ranking->k)}};
  std::vector<std::vector<std::string>> table;
  for (const Metrics& its : metrics.by_label())
    table.push_back({table.empty() ? detail::format_count(metrics.rows) + " rows" : "", format_label(its)});
  return table;
}

}  // namespace holdall::cli
