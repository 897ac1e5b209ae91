#include "tests/fuzz/targets.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "holdall/base/log.h"
#include "holdall/data/training/prepare.h"
#include "holdall/io/checksum.h"
#include "holdall/model/model.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/serving/json_rows.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

namespace fs = std::filesystem;
using detail::Json;

// Without the right checksums, no change would get past the loader's first check.
std::string with_checksums(const std::string& tensors) {
  std::uint64_t length = 0;
  std::memcpy(&length, tensors.data(), std::min(sizeof length, tensors.size()));
  if (tensors.size() < sizeof length || length > tensors.size() - sizeof length) return tensors;
  Json header = detail::parse_json(tensors.substr(sizeof length, length));
  const std::string data = tensors.substr(sizeof length + length);
  const Json entries = header;
  for (const auto& [name, entry] : entries.items()) {
    if (!entry.contains("data_offsets")) continue;
    const auto [begin, end] = entry["data_offsets"].get<std::array<std::size_t, 2>>();
    header["__metadata__"]["xxh3:" + name] =
        detail::text_checksum(data.substr(std::min(begin, data.size()), end - begin));
  }
  const std::string text = header.dump();
  length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

void replace_and_seal(const TempDir& folder, const std::string& name, std::string content) {
  folder.write(name, content);
  Json manifest = detail::parse_json(contents(folder / "model.json"));
  if (name.ends_with(".safetensors")) {
    content = with_checksums(content);
    folder.write(name, content);
    std::uint64_t length = 0;
    std::memcpy(&length, content.data(), std::min(sizeof length, content.size()));
    content = content.substr(std::min(sizeof length, content.size()), length);
  }
  if (name != "model.json") manifest["files"][name] = detail::text_checksum(content);
  manifest.erase("checksum");
  folder.write("model.json", detail::sealed_text(manifest, {}));
}

}  // namespace

void fuzz_reader(std::string_view input) {
  if (input.empty()) return;
  const auto is_set = [&](int bit) { return ((input.front() >> bit) & 1) != 0; };
  const ReadOptions read{.delimiter = is_set(0) ? "::" : "",
                         .quotes = !is_set(1),
                         .max_line_bytes = is_set(2) ? 40 : 1 << 20,
                         .skip_lines = is_set(3) ? std::optional(1) : std::nullopt,
                         .unnamed_column = is_set(4) ? std::optional(UnnamedColumn::first) : std::nullopt,
                         .skip_bad_lines = is_set(5),
                         .backslashes = is_set(4)};
  const DataOptions data{.label = is_set(6) ? "1>0" : "", .time = is_set(7) ? "2" : ""};
  static const TempDir folder;
  const fs::path path = folder.write("data", input.substr(1));
  try {
    const Parsed parsed = parse_path(path, {read, data, {}, detail::LabelNeed::optional});
    parse_as(parsed.encoder, input.substr(1), read);
    const detail::TrainingData prepared = detail::prepare_training({{{path}}}, {read, data, {}, 0, {}});
    parse_as(prepared.encoder, input.substr(1), read, detail::Purpose::evaluation);
  } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch): a refusal is right
  }
}

void fuzz_request(std::string_view input) {
  static const detail::ServedModel model(
      detail::read_model(fs::path(HOLDALL_SOURCE_DIR) / "tests/cli/saved/version-5", {}));
  std::string body(input);
  body.reserve(body.size() + detail::kJsonPadding);
  static detail::MemoryBudget budget(ServeOptions().max_buffered_bytes);
  try {
    detail::WorkingMemory memory(budget, std::ssize(body));
    const ServeOptions options{.max_request_rows = 1000};
    detail::RequestRows request(model, options, memory, [](std::span<const std::uint32_t>) {});
    // Half of the inputs are read from their middle on, as by the second of two cores.
    detail::read_json_rows(body, request, {.begin = body.size() % 2 * body.size() / 2});
    request.finish();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right
  }
}

void fuzz_model(std::string_view input) {
  const std::string_view name = input.substr(0, input.find('\n'));
  const fs::path saved = fs::path(HOLDALL_SOURCE_DIR) / "tests/cli/saved";
  const auto is_named = [&](const fs::path& path) { return path.lexically_relative(saved) == name; };
  if (!name.starts_with("version-") || name.find('/') == std::string_view::npos || name == input ||
      std::ranges::none_of(fs::recursive_directory_iterator(saved), is_named))
    return;
  const TempDir folder;
  // libFuzzer's timer would make `fs::copy` fail.
  for (const fs::path& file : fs::directory_iterator((saved / name).parent_path()))
    folder.write(file.filename().string(), contents(file));
  try {
    replace_and_seal(folder, fs::path(name).filename(), std::string(input.substr(name.size() + 1)));
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): the loader gets it as it is
  }
  try {
    const Model model = Model::load(folder / "");
    model.predict(
        {folder.write("rows", name.find("libfm") != std::string_view::npos
                                  ? "0:1 3:1 9:20\n2:1 4:0 9:400 77:1\n"
                                  : "user,price,tags,size,when,new,zip,x,rate,taste\n"
                                    "u0,0.1,a|b,S,2024-03-02,yes,2134,101,9%,0.5|1\n2,1e9,,,,,,,,\n")});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right
  }
}

}  // namespace holdall::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t count) {
  static const auto target = [] {
    holdall::set_log_handler([](holdall::LogLevel, std::string_view) {});
    holdall::set_num_threads(1);
    const char* name = std::getenv("FUZZ_TARGET");
    const std::string_view chosen = name != nullptr ? name : "";
    return chosen == "model"     ? holdall::test::fuzz_model
           : chosen == "request" ? holdall::test::fuzz_request
                                 : holdall::test::fuzz_reader;
  }();
  target({bytes, count});
  return 0;
}
