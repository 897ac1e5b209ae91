#include "holdall/model/storage/rejected_days.h"

#include <nlohmann/json.hpp>

#include "holdall/io/atomic.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/sealed_json.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kRejectedDaysFile = ".holdall-rejected-days";
constexpr SealedFormat kRejectedDaysFormat{"holdall-rejected-days", 1};

}  // namespace

std::vector<RejectedDay> read_rejected_days(const StoredModel& model) {
  const std::filesystem::path path = model.folder() / kRejectedDaysFile;
  std::vector<RejectedDay> days;
  if (!is_marked(path, kRejectedDaysFormat.name)) return days;
  naming_damage(path, [&] {
    const Json json = read_sealed(path, kRejectedDaysFormat);
    if (json.at("model") != model.identity()) return;
    for (const Json& day : json.at("days")) days.push_back({day.at("rows"), day.at("model_failed")});
  });
  return days;
}

void write_rejected_days(const std::filesystem::path& folder, const std::vector<RejectedDay>& days) {
  const std::filesystem::path path = folder / kRejectedDaysFile;
  if (!days.empty()) {
    Json json = {{"model", StoredModel(folder).identity()}};
    for (const auto& [rows, model_failed] : days)
      json["days"].push_back({{"rows", rows}, {"model_failed", model_failed}});
    write_atomically(path, sealed_text(json, kRejectedDaysFormat));
  } else if (std::error_code ignored; is_marked(path, kRejectedDaysFormat.name)) {
    std::filesystem::remove(path, ignored);
  }
}

}  // namespace holdall::detail
