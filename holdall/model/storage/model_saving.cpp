#include "holdall/model/storage/model_saving.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/atomic.h"
#include "holdall/io/checksum.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/schema_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/stored_tensors.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;
using distributed::ProcessGroup;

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
    // Alone, a trial must not look: a parameter server that takes the folder's lock clears such leftovers.
    if (group.size() == 1) return;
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

Json manifest_of(const ModelState& model) {
  return {{"written_by", version()},
          {"schema", to_json(model.encoder.schema)},
          {"output", {{"offset", model.output.offset}, {"scale", model.output.scale}}}};
}

void copy_side_file(const ModelState& model, std::string_view name, const fs::path& folder, Json& manifest) {
  const auto source = model.side_files.find(name);
  if (source == model.side_files.end()) return;
  File copy = File::create(folder / name);
  copy_file(source->second, copy);
  manifest["files"][std::string(name)] = SafetensorsReader(folder / name).header_checksum();
}

// The files that every model has, and last the manifest.
void finish_folder(const ModelState& model, const fs::path& folder, Json& manifest) {
  const auto write_checked = [&](std::string_view name, const std::string& text) {
    File::create(folder / name).write(text);
    manifest["files"][std::string(name)] = text_checksum(text);
  };
  write_checked(kConfigFile, config::Config<Settings>(model.settings).save());
  Json metrics = to_json(model.report);
  metrics["profile"] = to_json(model.report.profile);
  write_checked(kMetricsFile, metrics.dump(2) + '\n');
  File vocabularies = File::create(folder / kVocabularies);
  model.parked ? model.parked->copy_to(vocabularies)
               : write_vocabularies(model.encoder, vocabularies, manifest.contains("row_formats"));
  manifest["files"][std::string(kVocabularies)] = SafetensorsReader(folder / kVocabularies).header_checksum();
  File::create(folder / kManifest).write(sealed_text(manifest, {kModelFormat, kModelVersion}));
}

void write_description(const ModelState& model, int holders, const fs::path& folder,
                       const Json& tensor_checksums) {
  Json manifest = manifest_of(model);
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
  for (const std::string_view name : {kIdFile, kAdmissionFile}) copy_side_file(model, name, folder, manifest);
  finish_folder(model, folder, manifest);
}

}  // namespace

void check_can_write_model(const fs::path& folder, const ProcessGroup& group, Writer writer) {
  const SharedStaging trial(group, folder, writer);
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

void write_export(ModelState& model, const fs::path& folder, ExportedTables exported) {
  const Paths kept = files_to_keep(folder, Writer::anyone);
  AtomicDirectory staging(folder);
  for (const Tensor& tensor : dense_tensors(model, false)) exported.tensors.emplace_back(tensor);
  const std::string name = tensor_file(false);
  File weights = File::create(staging.path() / name);
  stream_safetensors(weights, std::move(exported.tensors));
  if (model.mapped) model.mapped->check_unchanged();
  Json manifest = manifest_of(model);
  for (std::size_t table = 0; table < exported.formats.size(); ++table)
    manifest["row_formats"][model.encoder.tables[table].name] = name_of(exported.formats[table]);
  manifest["files"][name] = SafetensorsReader(staging.path() / name).header_checksum();
  if (exported.keeps_ids) copy_side_file(model, kIdFile, staging.path(), manifest);
  for (const fs::path& path : kept) carry_over(path, staging.path());
  finish_folder(model, staging.path(), manifest);
  staging.commit();
}

}  // namespace holdall::detail
