#include "holdall/model/storage/stored_model.h"

#include <exception>
#include <nlohmann/json.hpp>

#include <algorithm>
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/quantized_tables.h"
#include "holdall/io/checksum.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/checkpoint_store.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/stored_tensors.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {

namespace fs = std::filesystem;

StoredModel::StoredModel(fs::path folder) : folder_(std::move(folder)) {
  std::error_code ignored;
  if (!fs::exists(folder_, ignored)) throw IoError("cannot open the model " + display(folder_), ENOENT);
  for (const fs::path& place : places_of(folder_, kManifest)) {
    const bool is_usual = place == folder_ / kManifest;
    try {
      if (is_usual ? !fs::exists(place, ignored) : !is_marked(place, kModelFormat)) continue;
      naming_damage(place, [&] {
        const Json json = read_sealed(place, {kModelFormat, kModelVersion});
        manifest_ = manifest_from_json(json);
        identity_ = text_checksum(json.dump());
      });
    } catch (const IoError& error) {
      // It has just moved on.
      if (error.error_number() == ENOENT) continue;
      throw;
    }
    manifest_path_ = place;
    return;
  }
  if (CheckpointStore(folder_).holds_checkpoint() || FolderLock::is_there(folder_))
    fail("{} holds no finished model: its run is under way, or was interrupted and needs --resume",
         display(folder_));
  fail("{} is not a model folder: it has no {}", display(folder_), kManifest);
}

std::vector<fs::path> StoredModel::places(std::string_view name) const {
  const auto all = places_of(folder_, name);
  // Another model's files may be half written there.
  const bool is_incoming = manifest_path_ == places_of(folder_, kManifest).front();
  return {all.begin() + (is_incoming ? 0 : 1), all.end()};
}

void StoredModel::find(std::string_view name, const std::function<std::string(const fs::path&)>& read) const {
  const auto listed = manifest_.files.find(name);
  if (listed == manifest_.files.end())
    fail("{} is damaged: it does not list {}", display(manifest_path_), name);
  std::exception_ptr first_error;
  for (const fs::path& place : places(name)) {
    std::error_code ignored;
    const bool is_usual = place == folder_ / name;
    try {
      if (!is_usual && !fs::exists(place, ignored)) continue;
      if (fs::is_other(place, ignored)) fail("{} is no ordinary file", display(place));
      if (read(place) == listed->second) return;
      fail("{} is damaged, was edited, or belongs to another model: it fails its checksum", display(place));
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

bool StoredModel::was_deleted(std::string_view name) const {
  std::error_code ignored;
  return name == kHeldBackFile && std::ranges::none_of(places(name), [&](const fs::path& place) {
           return fs::exists(place, ignored);
         });
}

SafetensorsReader StoredModel::open(std::string_view name) const {
  std::unique_ptr<SafetensorsReader> reader;
  find(name, [&](const fs::path& place) {
    reader = std::make_unique<SafetensorsReader>(place);
    return reader->header_checksum();
  });
  return std::move(*reader);
}

std::string StoredModel::read_checked(std::string_view name) const {
  std::string text;
  find(name, [&](const fs::path& place) { return text_checksum(text = read_text(place, kMaxTextBytes)); });
  return text;
}

SafetensorsReader StoredModel::open_shards(bool of_state, int rank) const {
  return open(tensor_file(of_state, manifest_.is_sharded() ? std::optional(rank) : std::nullopt));
}

std::uint64_t StoredModel::bytes() const {
  std::uint64_t sum = File::open(manifest_path_).size();
  for (const auto& [name, checksum] : manifest_.files) {
    for (const fs::path& place : places(name)) {
      std::error_code error;
      const std::uint64_t size = fs::file_size(place, error);
      if (error) continue;
      sum += size;
      break;
    }
  }
  return sum;
}

std::string StoredModel::config() const { return read_checked(kConfigFile); }

TrainReport StoredModel::report() const {
  TrainReport report;
  naming_damage(folder_ / kMetricsFile,
                [&] { report = report_from_json(parse_json(read_checked(kMetricsFile))); });
  return report;
}

Encoder StoredModel::encoder(const Ranks& ranks) const {
  Encoder encoder(manifest_.schema);
  read_vocabularies(open(kVocabularies), encoder, ranks);
  if (!encoder.schema.joins.empty()) read_side_files(open(kSideFilesFile), encoder);
  return encoder;
}

std::shared_ptr<const Histories> StoredModel::histories(const Encoder& encoder) const {
  if (!encoder.schema.is_recommender()) return nullptr;
  return std::make_shared<Histories>(Histories::read(open(kHistoriesFile), encoder));
}

AuxiliaryFiles StoredModel::auxiliary_files(bool for_training) const {
  AuxiliaryFiles files;
  for (const std::string_view name : {kIdFile, kAdmissionFile, kWaitingFile, kHeldBackFile}) {
    if (!manifest_.files.contains(name) || was_deleted(name) ||
        (!for_training && (name == kWaitingFile || name == kHeldBackFile)))
      continue;
    const SafetensorsReader reader = open(name);
    reader.verify_all();
    files.emplace(name, reader.file().duplicate());
  }
  return files;
}

void StoredModel::verify_description() const {
  config();
  report();
  for (const std::string_view name : {kVocabularies, kSideFilesFile, kHistoriesFile}) {
    if (name == kVocabularies || manifest_.files.contains(name)) open(name).verify_all();
  }
  auxiliary_files(true);
}

template <class Value, class Tables>
std::vector<Value> StoredModel::in_order(const std::map<std::string, Value>& by_name,
                                         const Tables& tables) const {
  std::vector<Value> values;
  if (by_name.empty()) return values;
  for (const auto& table : tables) {
    const auto found = by_name.find(table.name);
    if (found == by_name.end())
      fail("{} is damaged: it lacks the table {}", display(manifest_path_), quote(table.name));
    values.push_back(found->second);
  }
  return values;
}

std::vector<Placement> StoredModel::placements(const Encoder& encoder) const {
  return in_order(manifest_.placements, encoder.tables);
}

std::vector<RowFormat> StoredModel::row_formats(const Encoder& encoder) const {
  return in_order(manifest_.row_formats, encoder.tables);
}

void StoredModel::read_dense(const NetworkLayout& layout, std::span<float> parameters,
                             DenseAdam* optimizer) const {
  const SafetensorsReader weights = open(tensor_file(false));
  for (const Tensor& tensor : dense_tensors(layout, parameters)) weights.read(tensor);
  if (optimizer == nullptr || !manifest_.optimizer) return;
  const SafetensorsReader state = open(tensor_file(true));
  for (const Tensor& tensor : dense_tensors(layout, *optimizer)) state.read(tensor);
  optimizer->steps = manifest_.optimizer->dense_step;
}

void StoredModel::read_tables(std::span<const Table> stored, EmbeddingOperator& tables,
                              bool with_state) const {
  std::map<std::string, std::size_t> numbers;
  for (std::size_t table = 0; table < tables.tables().size(); ++table)
    numbers[tables.tables()[table].name] = table;
  const std::vector<std::size_t> targets = in_order(numbers, stored);
  const std::vector<Placement> its_placements = in_order(manifest_.placements, stored);
  if (manifest_.is_sharded()) validate(its_placements, stored, tables.optimizer(), manifest_.ranks);
  for (const bool of_state : tensor_kinds(with_state && manifest_.optimizer)) {
    for (int rank = 0; rank < (manifest_.is_sharded() ? manifest_.ranks : 1); ++rank) {
      std::vector<Shard> shards = stored_shards(stored, its_placements, rank);
      for (Shard& shard : shards) shard.table = targets[shard.table];
      read_shards([&] { return open_shards(of_state, rank); }, shards, tables, of_state);
    }
  }
  if (with_state && manifest_.optimizer) tables.set_step(manifest_.optimizer->step);
}

void StoredModel::fill(InferenceModel& model, TrainingState& training) const {
  DenseAdam* const optimizer = training.dense_optimizer ? &*training.dense_optimizer : nullptr;
  read_dense(model.layout(), model.parameters.span(), optimizer);
  if (!model.mapped) read_tables(model.tables.tables(), model.tables, optimizer != nullptr);
}

EmbeddingOperator StoredModel::map_tables(const std::vector<Table>& tables, const EmbeddingOptions& options,
                                          const std::shared_ptr<MappedTables>& mapped) const {
  const std::vector<Placement> its_placements = in_order(manifest_.placements, tables);
  if (manifest_.is_sharded()) validate(its_placements, tables, {}, manifest_.ranks);
  const auto formats = manifest_.is_export()
                           ? in_order(manifest_.row_formats, tables)
                           : std::vector(tables.size(), row_format_of(tables.at(0).precision));
  for (int rank = 0; rank < (manifest_.is_sharded() ? manifest_.ranks : 1); ++rank)
    mapped->add(open_shards(false, rank), stored_shards(tables, its_placements, rank), tables, formats);
  if (!manifest_.is_export()) return EmbeddingTables::without_memory(tables, {}, options);
  std::vector<QuantizedTable> packed;
  for (const auto& [shard, format, bytes] : mapped->rows())
    packed.push_back({tables[shard.table].name, shard.rows, shard.columns, format, bytes});
  return QuantizedEmbeddingTables(packed, options, mapped);
}

bool may_be_trainable_model(const fs::path& folder) {
  try {
    return !StoredModel(folder).manifest().is_export();
  } catch (const std::exception&) {
    // It may be from a newer release.
    return is_model_folder(folder);
  }
}

bool is_saved_in_shards(const fs::path& folder) {
  try {
    return StoredModel(folder).manifest().is_sharded();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace holdall::detail
