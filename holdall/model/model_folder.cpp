#include "holdall/model/model_folder.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/config/config.h"
#include "holdall/io/atomic.h"
#include "holdall/io/checksum.h"
#include "holdall/io/log_file.h"
#include "holdall/io/safetensors.h"
#include "holdall/model/schema_json.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr std::string_view kFormatName = "holdall-model";
constexpr std::string_view kManifest = "model.json";
constexpr std::string_view kConfig = "config.toml";
constexpr std::string_view kMetrics = "metrics.json";
constexpr std::string_view kWeights = "weights.safetensors";
constexpr std::string_view kVocabularies = "vocabularies.safetensors";
constexpr std::array kFiles = {kManifest, kConfig, kMetrics, kWeights, kVocabularies};
constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;

std::string text_checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

std::string table_tensor(const TableCoding& table, const char* part) {
  return "table." + table.name + '.' + part;
}

std::vector<Tensor> weight_tensors(ModelState& model) {
  std::vector<Tensor> tensors;
  for (std::size_t index = 0; index < model.encoder.tables.size(); ++index) {
    const Table& table = model.tables.tables()[index];
    const char* dtype = std::array{"F32", "F16", "BF16"}.at(static_cast<std::size_t>(table.precision));
    tensors.push_back({{table_tensor(model.encoder.tables[index], "weight"), dtype, {table.rows, table.dim}},
                       model.tables.weights(index)});
  }
  for (const ParameterBlock& block : model.network.layout().blocks) {
    tensors.push_back(
        {{"dense." + block.name,
          "F32",
          {static_cast<std::int64_t>(block.rows), static_cast<std::int64_t>(block.columns)}},
         std::as_writable_bytes(model.parameters.span().subspan(block.offset, block.rows * block.columns))});
  }
  return tensors;
}

void write_vocabularies(const Encoder& encoder, const fs::path& path) {
  std::vector<Tensor> tensors;
  for (const TableCoding& table : encoder.tables) {
    const auto add = [&]<class T>(const char* part, const char* dtype, const std::vector<T>& values) {
      // A Tensor's bytes are writable for the sake of reading; writing a file leaves them alone.
      const std::span<T> span(const_cast<T*>(values.data()), values.size());
      tensors.push_back(
          {{table_tensor(table, part), dtype, {std::ssize(values)}}, std::as_writable_bytes(span)});
    };
    if (table.holds_numbers) {
      add("edges", "F64", table.bins.edges());
    } else {
      add("keys", "U64", table.vocabulary.keys());
    }
    add("counts", "I64", table.row_counts);
    if (encoder.schema.format == FileFormat::libfm) add("divisors", "F32", table.value_divisors);
  }
  write_safetensors(path, tensors);
}

void read_vocabularies(const fs::path& path, Encoder& encoder) {
  const SafetensorsReader reader(path);
  for (TableCoding& table : encoder.tables) {
    if (table.holds_numbers) {
      table.bins = NumberBins(reader.read_vector<double>(table_tensor(table, "edges"), "F64"));
    } else {
      table.vocabulary = Vocabulary(reader.read_vector<std::uint64_t>(table_tensor(table, "keys"), "U64"));
    }
    table.row_counts = reader.read_vector<std::int64_t>(table_tensor(table, "counts"), "I64");
    if (encoder.schema.format != FileFormat::libfm) continue;
    table.value_divisors.resize(table.rows());
    reader.read({{table_tensor(table, "divisors"), "F32", {table.rows()}},
                 std::as_writable_bytes(std::span(table.value_divisors))});
  }
}

Json parse_json(const std::string& text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < 16; });
}

Json read_manifest(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) throw IoError("cannot open the model " + display(folder), ENOENT);
  const fs::path path = folder / kManifest;
  if (!fs::exists(path, ignored)) fail("{} is not a model folder: it has no {}", display(folder), kManifest);
  Json manifest = parse_json(read_text(path, kMaxTextBytes));
  if (!manifest.is_object() || manifest["format"] != kFormatName)
    fail("{} is not a Holdall model", display(path));
  if (manifest.at("version") != kFormatVersion) {
    fail("{} has format version {}, but Holdall {} reads version {}; upgrade Holdall", display(path),
         printable(manifest["version"].dump()), version(), kFormatVersion);
  }
  const std::string expected = manifest.at("checksum");
  manifest.erase("checksum");
  if (text_checksum(manifest.dump()) != expected)
    fail("{} is damaged or was edited: it fails its checksum", display(path));
  return manifest;
}

// A monitor's file, which is empty before its first report, or a folder of them.
bool is_from_monitors(const fs::directory_entry& entry) {
  std::error_code ignored;
  if (entry.is_symlink(ignored)) return false;
  if (entry.is_directory(ignored))
    return std::ranges::all_of(fs::directory_iterator(entry), is_from_monitors);
  using enum OutputKind;
  return entry.file_size(ignored) == 0 ||
         std::ranges::any_of(std::array{stats, metrics, trace, recording, params},
                             [&](OutputKind kind) { return is_output(entry.path(), kind); });
}

// Links keep a file that is still being written.
void carry_over(const fs::path& source, const fs::path& folder) {
  const fs::path target = folder / source.filename();
  std::error_code error;
  fs::copy(source, target, fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
  if (error) fs::copy(source, target, fs::copy_options::recursive | fs::copy_options::skip_existing, error);
  if (error) throw IoError("cannot keep " + display(source), error.value());
}

// Returns what monitors wrote, which stays. Throws for anything else that is no part of an earlier model.
Paths files_to_keep(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) return {};
  if (!fs::is_directory(folder, ignored)) fail("{} is a file; a model needs a folder", display(folder));
  if (fs::equivalent(folder, ".", ignored)) fail("a model cannot replace the current folder; name a new one");
  const bool is_model = fs::is_regular_file(folder / kManifest, ignored) &&
                        read_text(folder / kManifest, kMaxTextBytes).find(kFormatName) != std::string::npos;
  Paths kept;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool is_taken = std::ranges::count(kFiles, name) != 0;
    if (is_model && is_taken && !entry.is_directory(ignored)) continue;
    if (name == kReportFile && is_output(entry.path(), OutputKind::report)) continue;
    if (is_taken || !is_from_monitors(entry)) {
      fail("{} holds {}, which is no part of a model and would be lost; move it, or choose another folder",
           display(folder), quote(name));
    }
    kept.push_back(entry.path());
  }
  return kept;
}

}  // namespace

bool is_model_file(std::string_view name) {
  return name == kReportFile || std::ranges::count(kFiles, name) != 0;
}

void check_can_write_model(const fs::path& folder) {
  files_to_keep(folder);
  const AtomicDirectory trial(folder);
}

void write_model(ModelState& model, const fs::path& folder) {
  const Paths kept = files_to_keep(folder);
  AtomicDirectory output(folder);
  for (const fs::path& path : kept) carry_over(path, output.path());
  Json manifest = {{"format", kFormatName},
                   {"version", kFormatVersion},
                   {"written_by", version()},
                   {"schema", to_json(model.encoder.schema)},
                   {"output", {{"offset", model.output.offset}, {"scale", model.output.scale}}}};
  const auto write_checked = [&](std::string_view name, const std::string& text) {
    File::create(output.path() / name).write(text);
    manifest["files"][std::string(name)] = text_checksum(text);
  };
  write_checked(kConfig, config::Config<Settings>(model.settings).save());
  Json metrics = to_json(model.report);
  metrics["profile"] = to_json(model.report.profile);
  write_checked(kMetrics, metrics.dump(2) + '\n');
  write_safetensors(output.path() / kWeights, weight_tensors(model));
  write_vocabularies(model.encoder, output.path() / kVocabularies);
  // These tie the tensors to this manifest, so that files of two runs cannot be mixed.
  for (const std::string_view name : {kWeights, kVocabularies}) {
    manifest["files"][std::string(name)] = SafetensorsReader(output.path() / name).header_checksum();
  }
  const std::string own_checksum = text_checksum(manifest.dump());
  manifest["checksum"] = own_checksum;
  File::create(output.path() / kManifest).write(manifest.dump(2) + '\n');
  output.commit();
}

std::shared_ptr<ModelState> read_model(const fs::path& folder) {
  try {
    const Json manifest = read_manifest(folder);
    const auto check = [&](std::string_view name, const std::string& actual) {
      if (manifest.at("files").at(std::string(name)) != actual) {
        fail("{} is damaged, was edited, or belongs to another model: it fails its checksum",
             display(folder / name));
      }
    };
    const auto read_checked = [&](std::string_view name) {
      std::string text = read_text(folder / name, kMaxTextBytes);
      check(name, text_checksum(text));
      return text;
    };
    config::Config<Settings> config;
    config.load(read_checked(kConfig), display(folder / kConfig));
    const SafetensorsReader weights(folder / kWeights);
    check(kWeights, weights.header_checksum());
    check(kVocabularies, SafetensorsReader(folder / kVocabularies).header_checksum());

    Encoder encoder(schema_from_json(manifest.at("schema")));
    read_vocabularies(folder / kVocabularies, encoder);
    const OutputScale output{manifest.at("output").at("offset"), manifest.at("output").at("scale")};
    auto model =
        std::make_shared<ModelState>(config.values(), std::move(encoder), output, Optimizer{}, false);
    for (const Tensor& tensor : weight_tensors(*model)) weights.read(tensor);
    model->report = report_from_json(parse_json(read_checked(kMetrics)));
    return model;
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", display(folder / kManifest), printable(error.what()));
  }
}

}  // namespace holdall::detail
