#include "holdall/model/storage/failed_days.h"

#include <nlohmann/json.hpp>

#include "holdall/io/atomic.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/sealed_json.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kFailedDaysFile = ".holdall-failed-days";
constexpr SealedFormat kFailedDaysFormat{"holdall-failed-days", 1};

}  // namespace

std::vector<std::string> read_failed_days(const StoredModel& model) {
  const std::filesystem::path path = model.folder() / kFailedDaysFile;
  std::vector<std::string> days;
  if (!is_marked(path, kFailedDaysFormat.name)) return days;
  naming_damage(path, [&] {
    const Json json = read_sealed(path, kFailedDaysFormat);
    if (json.at("model") == model.identity()) json.at("rows").get_to(days);
  });
  return days;
}

void write_failed_days(const std::filesystem::path& folder, const std::vector<std::string>& days) {
  const std::filesystem::path path = folder / kFailedDaysFile;
  if (!days.empty()) {
    write_atomically(
        path, sealed_text({{"model", StoredModel(folder).identity()}, {"rows", days}}, kFailedDaysFormat));
  } else if (std::error_code ignored; is_marked(path, kFailedDaysFormat.name)) {
    std::filesystem::remove(path, ignored);
  }
}

}  // namespace holdall::detail
