#include "holdall/model/model_folder.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/atomic.h"
#include "holdall/io/checksum.h"
#include "holdall/model/folder_guard.h"
#include "holdall/model/run_folder.h"
#include "holdall/model/schema_json.h"
#include "holdall/model/sealed_json.h"
#include "holdall/model/stored_tensors.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;
using distributed::ProcessGroup;

constexpr SealedFormat kManifestFormat{kModelFormat, 3};

Json read_manifest(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) throw IoError("cannot open the model " + display(folder), ENOENT);
  const fs::path path = folder / kManifest;
  if (!fs::exists(path, ignored) && fs::exists(folder / kCheckpoints, ignored))
    fail("{} holds no finished model: its run is under way, or was interrupted and needs --resume",
         display(folder));
  if (!fs::exists(path, ignored)) fail("{} is not a model folder: it has no {}", display(folder), kManifest);
  return read_sealed(path, kManifestFormat);
}

// A folder beside the target that all ranks write to. Rank 0 owns it.
class SharedStaging {
 public:
  SharedStaging(const ProcessGroup& group, const fs::path& folder, Writer writer) {
    // It also lets the other ranks' monitors finish their files there.
    agree(group, fmt::format("save({})", display(folder)));
    on_all_or_none(group, "begin_saving()", [&] {
      if (group.rank() != 0) return;
      kept = files_to_keep(folder, writer);
      path = owned.emplace(folder).path();
    });
    path = gather_texts(group, "share_folder()", path.native()).front();
    on_all_or_none(group, "find_folder()", [&] {
      std::error_code ignored;
      if (!fs::is_directory(path, ignored))
        fail(
            "this rank does not see what rank 0 writes beside {}; a sharded model needs a folder that all "
            "ranks share",
            display(folder));
    });
  }

  fs::path path;
  Paths kept;
  std::optional<AtomicDirectory> owned;
};

std::vector<bool> tensor_kinds(bool has_state) {
  return has_state ? std::vector{false, true} : std::vector{false};
}

// Their checksums tie the files to one manifest, so that those of two runs cannot be mixed.
void write_tensor_file(const fs::path& path, std::span<const Tensor> tensors, Json& checksums) {
  write_safetensors(path, tensors);
  File::open(path).sync();
  checksums[path.filename().string()] = SafetensorsReader(path).header_checksum();
}

Json write_tensors(ModelState& model, const fs::path& folder) {
  Json checksums = Json::object();
  const auto write = [&](const std::string& name, const std::vector<Tensor>& tensors) {
    write_tensor_file(folder / name, tensors, checksums);
  };
  for (const bool of_state : tensor_kinds(model.dense_optimizer.has_value())) {
    std::vector<Tensor> tensors = shard_tensors(model, of_state);
    if (!model.placements.empty())
      write(tensor_file(of_state, model.group.rank()), std::exchange(tensors, {}));
    std::ranges::move(dense_tensors(model, of_state), std::back_inserter(tensors));
    if (model.group.rank() == 0) write(tensor_file(of_state), tensors);
  }
  return checksums;
}

void write_description(const ModelState& model, int holders, const fs::path& folder,
                       const Json& tensor_checksums) {
  Json manifest = {{"written_by", version()},
                   {"schema", to_json(model.encoder.schema)},
                   {"output", {{"offset", model.output.offset}, {"scale", model.output.scale}}}};
  if (model.dense_optimizer) {
    manifest["optimizer"] = {{"kind", name_of(model.tables.optimizer().kind)},
                             {"step", model.tables.step()},
                             {"dense_step", model.dense_optimizer->steps}};
  }
  if (!model.placements.empty()) manifest["ranks"] = holders;
  for (std::size_t table = 0; table < model.placements.size(); ++table) {
    const auto& [kind, ranks] = model.placements[table];
    manifest["placements"][model.encoder.tables[table].name] = {{"kind", name_of(kind)}, {"ranks", ranks}};
  }
  manifest["files"] = tensor_checksums;
  const auto write_checked = [&](std::string_view name, const std::string& text) {
    File::create(folder / name).write(text);
    manifest["files"][std::string(name)] = text_checksum(text);
  };
  write_checked(kConfigFile, config::Config<Settings>(model.settings).save());
  Json metrics = to_json(model.report);
  metrics["profile"] = to_json(model.report.profile);
  write_checked(kMetricsFile, metrics.dump(2) + '\n');
  File vocabularies = File::create(folder / kVocabularies);
  model.parked ? model.parked->copy_to(vocabularies) : write_vocabularies(model.encoder, vocabularies);
  manifest["files"][std::string(kVocabularies)] = SafetensorsReader(folder / kVocabularies).header_checksum();
  File::create(folder / kManifest).write(sealed_text(manifest, kManifestFormat));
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
    report_ = report_from_json(parse_json(read_checked(kMetricsFile)));
    if (known == nullptr) {
      encoder_ = Encoder(schema_from_json(manifest_.at("schema")));
      read_vocabularies(open(kVocabularies), encoder_);
    } else {
      open(kVocabularies).verify_all();
    }
    ranks_ = manifest_.value("ranks", 1);
    if (!manifest_.contains("placements")) return;
    for (const TableCoding& table : (known == nullptr ? encoder_ : *known).tables) {
      const Json& its = manifest_["placements"].at(table.name);
      placements_.push_back({config::Codec<ShardingKind>::decode(its.at("kind").get<std::string>()),
                             its.at("ranks").get<std::vector<int>>()});
    }
  }

  std::string identity() const { return text_checksum(manifest_.dump()); }

  /// A collective.
  std::shared_ptr<ModelState> make(const LoadOptions& options, bool has_weights) {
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
    settings_.sharding = options.sharding;
    settings_.data.temp_dir = options.temp_dir;
    auto model = std::make_shared<ModelState>(std::move(settings_), std::move(encoder_), output(), setup);
    model->report = std::move(report_);
    return model;
  }

  BaseModel take_as_base() {
    BaseModel base{folder_, identity(), std::move(settings_), std::move(encoder_), output()};
    for (const TableCoding& table : base.encoder.tables) base.rows.push_back(table.rows());
    base.has_optimizer_state = manifest_.contains("optimizer");
    if (report_.best_epoch >= 1 && report_.best_epoch <= std::ssize(report_.epochs))
      base.prior = static_cast<float>(report_.epochs[report_.best_epoch - 1].prior);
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
      for (int rank = 0; rank < ranks_; ++rank) {
        const std::vector<Shard> needed = needed_shards(model, stored_shards(tables, placements_, rank));
        if (!needed.empty())
          read_shards(open(tensor_file(of_state, placements_.empty() ? std::nullopt : std::optional(rank))),
                      needed, model, of_state);
      }
    }
    if (!has_state || !model.dense_optimizer) return;
    model.tables.set_step(manifest_.at("optimizer").at("step"));
    model.dense_optimizer->steps = manifest_.at("optimizer").at("dense_step");
  }

  const TrainReport& report() const { return report_; }
  bool is_sharded() const { return !placements_.empty(); }

 private:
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
};

}  // namespace

void check_can_write_model(const fs::path& folder, const ProcessGroup& group, Writer writer) {
  const SharedStaging trial(group, folder, writer);
}

bool is_saved_in_shards(const fs::path& folder) {
  try {
    return read_manifest(folder).contains("placements");
  } catch (const std::exception&) {
    return false;
  }
}

void write_model(ModelState& model, const fs::path& folder, Writer writer) {
  const ProcessGroup& group = model.group;
  SharedStaging staging(group, folder, writer);
  Json checksums;
  on_all_or_none(group, "write_shards()", [&] { checksums = write_tensors(model, staging.path); });
  for (const std::string& text : gather_texts(group, "share_checksums()", checksums.dump()))
    checksums.update(Json::parse(text));
  on_all_or_none(group, "finish_saving()", [&] {
    if (!staging.owned) return;
    for (const fs::path& path : staging.kept) carry_over(path, staging.path);
    write_description(model, group.size(), staging.path, checksums);
    staging.owned->commit();
  });
}

void write_model_from_shards(ModelState& model, const fs::path& folder, const fs::path& shards, int servers) {
  const Paths kept = files_to_keep(folder, Writer::run_under_way);
  AtomicDirectory staging(folder);
  Json checksums = Json::object();
  for (const bool of_state : {false, true}) {
    write_tensor_file(staging.path() / tensor_file(of_state), dense_tensors(model, of_state), checksums);
    for (int server = 0; server < servers; ++server) {
      const std::string name = tensor_file(of_state, server);
      carry_over(shards / name, staging.path());
      checksums[name] = SafetensorsReader(staging.path() / name).header_checksum();
    }
  }
  for (const fs::path& path : kept) carry_over(path, staging.path());
  write_description(model, servers, staging.path(), checksums);
  staging.commit();
}

std::string model_identity(const fs::path& folder) {
  std::string identity;
  naming_damage(folder / kManifest, [&] { identity = text_checksum(read_manifest(folder).dump()); });
  return identity;
}

TrainReport fill_model(ModelState& model, const fs::path& folder) {
  TrainReport report;
  naming_damage(folder / kManifest, [&] {
    const StoredModel stored(folder, &model.encoder);
    stored.fill(model);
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
}

std::shared_ptr<ModelState> read_model(const fs::path& folder, LoadOptions options, Weights weights) {
  options.group = duplicate(options.group, "model");
  const auto together = [&](const char* what, const auto& body) {
    on_all_or_none(options.group, what, [&] { naming_damage(folder / kManifest, body); });
  };
  std::unique_ptr<StoredModel> stored;
  together("open_model()", [&] { stored = std::make_unique<StoredModel>(folder); });
  agree(options.group, fmt::format("load(the model with the checksum {})", stored->identity()));
  const bool has_weights =
      weights == Weights::load || (weights == Weights::verify_if_whole && !stored->is_sharded());
  std::shared_ptr<ModelState> model;
  naming_damage(folder / kManifest, [&] { model = stored->make(options, has_weights); });
  model->identity = stored->identity();
  if (has_weights) together("read_shards()", [&] { stored->fill(*model); });
  return model;
}

}  // namespace holdall::detail
