#include "holdall/model/run_identity.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

// A sum over the examples, as any rank may hold any of them. Only the training rows know their places.
std::string checksum_of(const distributed::ProcessGroup& group, const ExampleStore& store, bool with_places) {
  ExampleStream stream(store);
  std::uint64_t sum = 0;
  std::uint64_t place = 0;
  for (auto some = stream.next(kPredictionBatch); !some.empty(); some = stream.next(kPredictionBatch)) {
    for (const Example example : some) {
      place += with_places ? 1 : 0;
      if (example) sum += hash_of(std::as_bytes(example.words()), place);
    }
  }
  return fmt::format("{:016x}", combined(group, sum));
}

}  // namespace

RunIdentity::RunIdentity(const ModelState& model, const ExampleStore& train, const ExampleStore& valid)
    : settings_(model.settings),
      rows_(checksum_of(model.group, train, true)),
      valid_rows_(checksum_of(model.group, valid, false)) {}

void RunIdentity::write(Json& json) const {
  json["settings"] = config::Config<Settings>(settings_).save();
  json["rows"] = rows_;
  json["valid_rows"] = valid_rows_;
}

// Settings are compared by value, so that a release with more of them resumes an older one's run.
void RunIdentity::check(const Json& saved, const std::filesystem::path& checkpoints) const {
  const auto refuse = [&](const std::string& difference) {
    fail("the run in {} had {}; delete that folder to start anew", display(checkpoints), difference);
  };
  config::Config<Settings> settings;
  settings.load(saved.at("settings").get<std::string>(), display(checkpoints));
  for (const config::Entry& entry : config::Config<Settings>(settings_).entries()) {
    const config::Value before = settings.get(entry.key);
    // The rows' checksums tell whether the text is the same.
    if (entry.saved && entry.key != "train.epochs" && entry.key != "read.encoding" && before != entry.value)
      refuse(fmt::format("{} = {}, and this one has {}", entry.key, printable(before.to_toml()),
                         printable(entry.value.to_toml())));
  }
  if (saved.at("rows") != rows_) refuse("other training rows");
  if (saved.at("valid_rows") != valid_rows_) refuse("other validation rows");
}

}  // namespace holdall::detail
