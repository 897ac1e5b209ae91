#include "holdall/model/storage/sealed_json.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/io/checksum.h"
#include "holdall/io/file.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {

std::string sealed_text(const Json& content, const SealedFormat& format) {
  Json json = {{"format", format.name}, {"version", format.version}};
  json.update(content);
  const std::string checksum = text_checksum(json.dump());
  json["checksum"] = checksum;
  return json.dump(2) + '\n';
}

Json read_sealed(const std::filesystem::path& path, const SealedFormat& format) {
  Json json = parse_json(read_text(path, kMaxTextBytes));
  if (!json.is_object() || json["format"] != format.name)
    fail("{} is damaged, or is not Holdall's: its format is not {}", display(path), quote(format.name));
  if (const Json& its = json.at("version"); !its.is_number_integer() || its < 1 || its > format.version) {
    fail("{} has format version {}, but Holdall {} reads up to version {}; upgrade Holdall", display(path),
         printable(its.dump()), version(), format.version);
  }
  const std::string expected = json.at("checksum");
  json.erase("checksum");
  if (text_checksum(json.dump()) != expected)
    fail("{} is damaged or was edited: it fails its checksum", display(path));
  return json;
}

Json parse_json(const std::string& text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < 16; });
}

void naming_damage(const std::filesystem::path& path, const std::function<void()>& body) {
  try {
    body();
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", display(path), printable(error.what()));
  }
}

}  // namespace holdall::detail
