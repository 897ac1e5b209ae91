#include "holdall/model/storage/model_files.h"

#include <nlohmann/json.hpp>

#include "holdall/distributed/exchange.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/io/atomic.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/stored_tensors.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {

namespace fs = std::filesystem;

namespace {

// It lists each file in the manifest, which comes last.
class FolderWriter {
 public:
  FolderWriter(fs::path folder, Manifest its_manifest)
      : manifest(std::move(its_manifest)), folder_(std::move(folder)) {}

  void add(std::string_view name, const std::function<void(File&)>& write) {
    File file = File::create(folder_ / name);
    write(file);
    file.sync();
    manifest.files[std::string(name)] = checksum_of_file(folder_ / name);
  }

  void add_tensors(const std::string& name, std::vector<StreamedTensor> tensors,
                   std::span<const Tensor> more = {}) {
    for (const Tensor& tensor : more) tensors.emplace_back(tensor);
    add(name, [&](File& file) { stream_safetensors(file, std::move(tensors)); });
  }

  void add_copy(std::string_view name, const File& source) {
    add(name, [&](File& file) { copy_file(source, file); });
    // Someone may have written over the source since it was opened.
    SafetensorsReader(folder_ / name).verify_all();
  }

  // The vocabularies, and what else the model keeps of its data.
  void add_data(const InferenceModel& model) {
    if (!model.encoder.side_files.empty())
      add(kSideFilesFile, [&](File& file) { write_side_files(model.encoder, file); });
    if (model.histories) add(kHistoriesFile, [&](File& file) { model.histories->write(file); });
    if (model.vocabulary_file) return add_copy(kVocabularies, *model.vocabulary_file);
    add(kVocabularies, [&](File& file) {
      model.parked ? model.parked->copy_to(file)
                   : write_vocabularies(model.encoder, file, manifest.is_export());
    });
  }

  void finish(const std::string& config, const TrainReport& report) {
    add(kConfigFile, [&](File& file) { file.write(config); });
    Json metrics = to_json(report);
    metrics["train"].erase("repeat");
    metrics["profile"] = to_json(report.profile);
    add(kMetricsFile, [&](File& file) { file.write(metrics.dump(2) + '\n'); });
    File::open(folder_).sync();
    write_atomically(folder_ / kManifest, sealed_text(to_json(manifest), {kModelFormat, kModelVersion}));
  }

  Manifest manifest;

 private:
  fs::path folder_;
};

Manifest manifest_of(const InferenceModel& model, const TrainingState& training) {
  Manifest manifest{.schema = model.encoder.schema,
                    .constants = model.constants,
                    .ranks = std::max(model.servers, model.group.size()),
                    .run = training.run};
  if (training.dense_optimizer)
    manifest.optimizer = {model.tables.optimizer().kind, model.tables.step(),
                          training.dense_optimizer->steps};
  for (std::size_t table = 0; table < model.placements.size(); ++table)
    manifest.placements[model.encoder.tables[table].name] = model.placements[table];
  return manifest;
}

// A rank writes its own shards, and a trainer those of all its servers.
void add_own_tensors(InferenceModel& model, const TrainingState& training, FolderWriter& writer) {
  for (const bool of_state : tensor_kinds(training.dense_optimizer.has_value())) {
    const auto tensors_of = [&](int holder) {
      return shard_tensors(model.tables, stored_shards(model.tables.tables(), model.placements, holder),
                           of_state);
    };
    for (int server = 0; server < model.servers; ++server)
      writer.add_tensors(tensor_file(of_state, server), tensors_of(server));
    const int rank = model.group.rank();
    if (model.group.size() > 1) writer.add_tensors(tensor_file(of_state, rank), tensors_of(rank));
    if (rank != 0) continue;
    writer.add_tensors(
        tensor_file(of_state), model.placements.empty() ? tensors_of(0) : std::vector<StreamedTensor>(),
        of_state && training.dense_optimizer ? dense_tensors(model.layout(), *training.dense_optimizer)
                                             : dense_tensors(model.layout(), model.parameters.span()));
  }
}

}  // namespace

void write_model_files(const ModelParts& model, const fs::path& folder) {
  InferenceModel& inference = model.inference;
  const distributed::ProcessGroup& group = inference.group;
  FolderWriter writer(folder, manifest_of(inference, model.training));
  on_all_or_none(group, "write_shards()", [&] { add_own_tensors(inference, model.training, writer); });
  for (const std::string& text :
       all_gather_texts(group, "share_checksums()", Json(writer.manifest.files).dump()))
    writer.manifest.files.merge(Json::parse(text).get<FileChecksums>());
  on_all_or_none(group, "write_manifest()", [&] {
    if (group.rank() != 0) return;
    if (inference.ids) writer.add_copy(kIdFile, *inference.ids);
    for (const auto& [name, file] : model.training.auxiliary_files) writer.add_copy(name, file);
    writer.add_data(inference);
    writer.finish(model.config, model.report);
  });
}

void write_export_files(const ModelParts& model, const fs::path& folder, ExportedTables exported) {
  const InferenceModel& inference = model.inference;
  FolderWriter writer(folder, {.schema = inference.encoder.schema, .constants = inference.constants});
  for (std::size_t table = 0; table < exported.formats.size(); ++table)
    writer.manifest.row_formats[inference.encoder.tables[table].name] = exported.formats[table];
  writer.add_tensors(tensor_file(false), std::move(exported.tensors),
                     dense_tensors(inference.layout(), inference.parameters.span()));
  if (inference.mapped) inference.mapped->check_unchanged();
  if (exported.keeps_ids && inference.ids) writer.add_copy(kIdFile, *inference.ids);
  writer.add_data(inference);
  writer.finish(model.config, model.report);
}

void write_copied_files(const StoredModel& source, const ModelParts& run, const fs::path& folder) {
  FolderWriter writer(folder, source.manifest());
  writer.manifest.run = run.training.run;
  writer.manifest.files.clear();
  for (const auto& [name, checksum] : source.manifest().files) {
    if (is_model_file(name) && name.ends_with(".safetensors") && !source.was_deleted(name))
      writer.add_copy(name, source.open(name).file());
  }
  writer.finish(run.config, source.report());
}

std::uint64_t stored_bytes(const ModelParts& model) {
  const InferenceModel& inference = model.inference;
  // Each row has a key and a count, and each table some lines of JSON.
  constexpr std::uint64_t kRowBytes = 16;
  constexpr std::uint64_t kTableBytes = 2048;
  constexpr std::uint64_t kOtherBytes = 64 << 10;
  std::uint64_t bytes = kOtherBytes + 3 * sizeof(float) * inference.parameters.size();
  for (const Table& table : inference.tables.tables())
    bytes += table_bytes(table, inference.tables.optimizer().kind) + table.rows * kRowBytes + kTableBytes;
  for (const auto& [name, file] : model.training.auxiliary_files) bytes += file.size();
  for (const auto& file : inference.encoder.side_files) bytes += serialise(file->rows).size();
  if (inference.histories) bytes += inference.histories->bytes();
  return bytes + (inference.ids ? inference.ids->size() : 0);
}

}  // namespace holdall::detail
