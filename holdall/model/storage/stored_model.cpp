#include "holdall/model/storage/stored_model.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/fresh_rows.h"
#include "holdall/io/checksum.h"
#include "holdall/model/defaults.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/storage/schema_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/stored_tensors.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

Json read_manifest(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) throw IoError("cannot open the model " + display(folder), ENOENT);
  const fs::path path = folder / kManifest;
  if (!fs::exists(path, ignored) && fs::exists(folder / kCheckpoints, ignored))
    fail("{} holds no finished model: its run is under way, or was interrupted and needs --resume",
         display(folder));
  if (!fs::exists(path, ignored)) fail("{} is not a model folder: it has no {}", display(folder), kManifest);
  return read_sealed(path, {kModelFormat, kModelVersion});
}

// Whatever it reads is checked against the manifest.
class StoredModel {
 public:
  /// Given the encoder of the model that it is to fill, it leaves the vocabularies on disk.
  explicit StoredModel(fs::path folder, const Encoder* known = nullptr)
      : folder_(std::move(folder)), manifest_(read_manifest(folder_)) {
    config::Config<Settings> config;
    config.load(read_checked(kConfigFile), display(folder_ / kConfigFile));
    settings_ = config.values();
    // Up to format version 4, these two of Python's names for encodings were taken too.
    if (lowercase(settings_.read.encoding) == "latin-1") settings_.read.encoding = "latin1";
    if (lowercase(settings_.read.encoding) == "utf-8-sig") settings_.read.encoding = "UTF-8";
    report_ = report_from_json(parse_json(read_checked(kMetricsFile)));
    if (known == nullptr) {
      encoder_ = Encoder(schema_from_json(manifest_.at("schema")));
      read_vocabularies(open(kVocabularies), encoder_);
    } else {
      open(kVocabularies).verify_all();
    }
    ranks_ = manifest_.value("ranks", 1);
    if (is_export()) {
      for (const TableCoding& table : encoder_.tables)
        formats_.push_back(
            config::Codec<RowFormat>::decode(manifest_["row_formats"].at(table.name).get<std::string>()));
    }
    if (is_export() || !manifest_.contains("placements")) return;
    for (const TableCoding& table : (known == nullptr ? encoder_ : *known).tables) {
      const Json& its = manifest_["placements"].at(table.name);
      placements_.push_back({config::Codec<ShardingKind>::decode(its.at("kind").get<std::string>()),
                             its.at("ranks").get<std::vector<int>>()});
    }
  }

  std::string identity() const { return text_checksum(manifest_.dump()); }

  /// A collective.
  std::shared_ptr<ModelState> make(const LoadOptions& options, Weights weights) {
    const bool has_weights = weights == Weights::load;
    ModelSetup setup{
        .group = options.group,
        .has_optimizer_state = options.optimizer_state && has_weights && manifest_.contains("optimizer"),
        .has_weights = has_weights,
        .rows = report_.rows};
    if (setup.has_optimizer_state)
      setup.optimizer.kind =
          config::Codec<OptimizerKind>::decode(manifest_["optimizer"].at("kind").get<std::string>());
    // Each rank then reads its own files alone.
    if (ranks_ == options.group.size() && options.sharding == ShardingOptions{})
      setup.placements = placements_;
    const auto mapped = weights == Weights::map ? std::make_shared<MappedTables>() : nullptr;
    if (mapped) {
      setup.make_tables = [&](const std::vector<Table>& tables, const Optimizer&,
                              const EmbeddingOptions& its) { return map_tables(tables, its, mapped); };
    }
    settings_.sharding = options.sharding;
    settings_.data.temp_dir = options.temp_dir;
    settings_.device = options.device;
    auto model = std::make_shared<ModelState>(std::move(settings_), std::move(encoder_), output(), setup);
    model->report = std::move(report_);
    model->mapped = mapped;
    model->row_formats = formats_;
    return model;
  }

  SideFiles side_files() const {
    SideFiles files;
    for (const std::string_view name : {kIdFile, kAdmissionFile}) {
      if (!manifest_.at("files").contains(name)) continue;
      const SafetensorsReader reader = open(name);
      reader.verify_all();
      files.emplace(name, reader.file().duplicate());
    }
    return files;
  }

  BaseModel take_as_base() {
    if (is_export())
      fail("{} is an export, which cannot be trained; start from the model that it came from",
           display(folder_));
    BaseModel base{folder_, identity(), std::move(settings_), std::move(encoder_), output()};
    for (const TableCoding& table : base.encoder.tables) base.rows.push_back(table.rows());
    base.has_optimizer_state = manifest_.contains("optimizer");
    if (report_.best_epoch >= 1 && report_.best_epoch <= std::ssize(report_.epochs))
      base.prior = static_cast<float>(report_.epochs[report_.best_epoch - 1].prior);
    base.side_files = side_files();
    return base;
  }

  /// The model may have more rows than `rows`, the stored tables'. Those stay as they are.
  void fill(ModelState& model, std::span<const std::int64_t> rows = {}) const {
    std::vector<Table> tables = model.tables.tables();
    for (std::size_t table = 0; table < rows.size(); ++table) tables[table].rows = rows[table];
    if (!placements_.empty()) validate(placements_, tables, model.tables.optimizer(), ranks_);
    const bool has_state = model.dense_optimizer && manifest_.contains("optimizer");
    for (const bool of_state : tensor_kinds(has_state)) {
      const SafetensorsReader common = open(tensor_file(of_state));
      for (const Tensor& tensor : dense_tensors(model, of_state)) common.read(tensor);
      for (int rank = 0; rank < ranks_ && !model.mapped; ++rank) {
        const std::vector<Shard> needed = needed_shards(model, stored_shards(tables, placements_, rank));
        if (!needed.empty()) read_shards(open_shards(of_state, rank), needed, model, of_state);
      }
    }
    if (!has_state || !model.dense_optimizer) return;
    model.tables.set_step(manifest_.at("optimizer").at("step"));
    model.dense_optimizer->steps = manifest_.at("optimizer").at("dense_step");
  }

  const TrainReport& report() const { return report_; }
  bool is_sharded() const { return !placements_.empty(); }
  bool is_export() const { return manifest_.contains("row_formats"); }

 private:
  EmbeddingOperator map_tables(const std::vector<Table>& tables, const EmbeddingOptions& options,
                               const std::shared_ptr<MappedTables>& mapped) const {
    if (is_sharded()) validate(placements_, tables, {}, ranks_);
    const auto formats =
        is_export() ? formats_ : std::vector(tables.size(), row_format_of(tables.at(0).precision));
    for (int rank = 0; rank < (is_sharded() ? ranks_ : 1); ++rank)
      mapped->add(open_shards(false, rank), stored_shards(tables, placements_, rank), tables, formats);
    if (!is_export()) return EmbeddingTables::without_memory(tables, {}, options);
    std::vector<QuantizedTable> packed;
    for (const auto& [shard, format, bytes] : mapped->rows())
      packed.push_back({tables[shard.table].name, shard.rows, shard.columns, format, bytes});
    return QuantizedEmbeddingTables(packed, options, mapped);
  }

  SafetensorsReader open_shards(bool of_state, int rank) const {
    return open(tensor_file(of_state, is_sharded() ? std::optional(rank) : std::nullopt));
  }

  OutputScale output() const {
    return {manifest_.at("output").at("offset"), manifest_.at("output").at("scale")};
  }

  void check(std::string_view name, const std::string& actual) const {
    if (manifest_.at("files").at(std::string(name)) != actual)
      fail("{} is damaged, was edited, or belongs to another model: it fails its checksum",
           display(folder_ / name));
  }

  std::string read_checked(std::string_view name) const {
    std::string text = read_text(folder_ / name, kMaxTextBytes);
    check(name, text_checksum(text));
    return text;
  }

  SafetensorsReader open(std::string_view name) const {
    SafetensorsReader reader(folder_ / name);
    check(name, reader.header_checksum());
    return reader;
  }

  fs::path folder_;
  Json manifest_;
  Settings settings_;
  TrainReport report_;
  Encoder encoder_{{}};
  int ranks_ = 1;
  std::vector<Placement> placements_;
  std::vector<RowFormat> formats_;
};

}  // namespace

bool may_be_trainable_model(const fs::path& folder) {
  try {
    return !read_manifest(folder).contains("row_formats");
  } catch (const std::exception&) {
    // It may be from a newer release.
    std::error_code ignored;
    return fs::exists(folder / kManifest, ignored);
  }
}

bool is_saved_in_shards(const fs::path& folder) {
  try {
    return read_manifest(folder).contains("placements");
  } catch (const std::exception&) {
    return false;
  }
}

std::string model_identity(const fs::path& folder) {
  std::string identity;
  naming_damage(folder / kManifest, [&] { identity = text_checksum(read_manifest(folder).dump()); });
  return identity;
}

Schema stored_schema(const fs::path& folder) {
  Schema schema;
  naming_damage(folder / kManifest, [&] { schema = schema_from_json(read_manifest(folder).at("schema")); });
  return schema;
}

TrainReport fill_model(ModelState& model, const fs::path& folder) {
  TrainReport report;
  naming_damage(folder / kManifest, [&] {
    const StoredModel stored(folder, &model.encoder);
    stored.fill(model);
    // The run has made its own, but damage must not go unnoticed.
    if (model.group.rank() == 0) stored.side_files();
    report = stored.report();
  });
  return report;
}

BaseModel read_base_model(const fs::path& folder) {
  BaseModel base;
  naming_damage(folder / kManifest, [&] { base = StoredModel(folder).take_as_base(); });
  return base;
}

void fill_from_base(ModelState& model, const BaseModel& base) {
  naming_damage(base.folder / kManifest, [&] {
    const StoredModel stored(base.folder, &model.encoder);
    if (stored.identity() != base.identity)
      fail("{} was replaced while the data was read", display(base.folder));
    stored.fill(model, base.rows);
  });
  for (const HeldShard& shard : model.tables.shards()) {
    const Table& table = model.tables.tables()[shard.table];
    std::vector<FreshRow> rows;
    for (const std::uint32_t row : model.encoder.tables[shard.table].reused_rows)
      rows.push_back({row, static_cast<std::int32_t>(row)});
    start_rows(shard, table.precision, rows, model.tables.options().seed, table.init_bound);
  }
}

std::shared_ptr<ModelState> read_model(const fs::path& folder, LoadOptions options, Weights weights) {
  options.group = duplicate(options.group, "model");
  if (options.device.empty()) options.device = "cpu";
  const auto together = [&](const char* what, const auto& body) {
    on_all_or_none(options.group, what, [&] { naming_damage(folder / kManifest, body); });
  };
  std::unique_ptr<StoredModel> stored;
  together("open_model()", [&] { stored = std::make_unique<StoredModel>(folder); });
  agree(options.group, fmt::format("load(the model with the checksum {})", stored->identity()));
  if (weights == Weights::verify_if_whole) weights = stored->is_sharded() ? Weights::skip : Weights::map;
  if (weights == Weights::load && stored->is_export()) weights = Weights::map;
  if (weights == Weights::map) require_cpu(options.device, "an exported model");
  if (weights == Weights::map && options.group.size() > 1)
    fail(
        "{} is an export, which is not spread over ranks; the processes of a machine share its memory anyway",
        display(folder));
  std::shared_ptr<ModelState> model;
  naming_damage(folder / kManifest, [&] { model = stored->make(options, weights); });
  model->identity = stored->identity();
  if (weights == Weights::skip) return model;
  together("read_shards()", [&] {
    stored->fill(*model);
    if (options.group.rank() == 0) model->side_files = stored->side_files();
  });
  return model;
}

}  // namespace holdall::detail
