#include "holdall/model/model_loading.h"

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/data/interactions/side_coverage.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/checksum.h"
#include "holdall/model/defaults.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {
namespace {

constexpr int kMostLoadTries = 10;

std::shared_ptr<ModelState> read_stored(const StoredModel& stored, const LoadOptions& options,
                                        Weights weights, std::span<const JoinInput> joins) {
  const distributed::ProcessGroup& group = options.group;
  const Manifest& manifest = stored.manifest();
  if (weights == Weights::verify_if_whole) weights = manifest.is_sharded() ? Weights::skip : Weights::map;
  const bool is_as_stored = weights == Weights::map || (weights != Weights::skip && manifest.is_export());
  if (is_as_stored) require_cpu(options.device, "an exported model");
  if (is_as_stored && group.size() > 1)
    fail(
        "{} is an export, which is not spread over ranks; the processes of a machine share its memory anyway",
        display(stored.folder()));

  Settings settings;
  TrainReport report;
  Encoder encoder({});
  std::string identity = stored.identity();
  std::shared_ptr<const Histories> histories;
  on_all_or_none(group, "read_description()", [&] {
    settings = stored_settings(stored);
    report = stored.report();
    encoder = stored.encoder(Ranks(group));
    if (is_recommender(settings.model.kind) != encoder.schema.is_recommender() || settings.model.dim == 0)
      fail("{} is damaged: its settings do not fit its columns", display(stored.folder()));
    histories = stored.histories(encoder);
    if (joins.empty()) return;
    const ReadOptions read = read_options_after_training(settings.read);
    std::vector<SideInput> sides = read_side_inputs(joins, read, {});
    for (const SideInput& side : sides)
      identity = text_checksum(fmt::format("{}{}", identity, side.checksum()));
    const std::vector<std::int64_t> coverage = side_coverage(encoder);
    attach_side_files(encoder, std::move(sides), read);
    if (group.rank() == 0) warn_of_lost_coverage(encoder, coverage);
  });
  Ranks(group).verify(hash_of(std::as_bytes(std::span(identity)), 0), "the side files");
  settings.sharding = options.sharding;
  settings.data.temp_dir = options.temp_dir;
  settings.device = options.device;

  TableSetup setup = table_setup_for(settings, report.rows);
  setup.group = group;
  setup.has_weights = weights != Weights::skip && !is_as_stored;
  const bool has_state = options.optimizer_state && setup.has_weights && manifest.optimizer;
  if (has_state && manifest.optimizer) setup.optimizer.kind = manifest.optimizer->kind;
  // Each rank then reads its own files alone.
  if (manifest.ranks == group.size() && options.sharding == ShardingOptions{})
    setup.placements = stored.placements(encoder);
  const auto mapped = is_as_stored ? std::make_shared<MappedTables>(weights == Weights::copy) : nullptr;
  if (mapped) {
    setup.make_tables = [&](const std::vector<Table>& tables, const Optimizer&, const EmbeddingOptions& its) {
      return stored.map_tables(tables, its, mapped);
    };
  }
  auto model =
      std::make_shared<ModelState>(std::move(settings), std::move(encoder), manifest.constants, setup);
  model->report = std::move(report);
  model->identity = identity;
  model->inference.histories = std::move(histories);
  model->inference.mapped = mapped;
  model->inference.row_formats = stored.row_formats(model->inference.encoder);
  model->training.run = manifest.run;
  if (has_state) model->training.dense_optimizer.emplace(model->inference.parameters.size());
  if (weights == Weights::skip) return model;
  on_all_or_none(group, "read_shards()", [&] {
    stored.fill(model->inference, model->training);
    if (group.rank() != 0) return;
    model->parts().adopt(stored.auxiliary_files(options.optimizer_state && !is_as_stored));
    if (model->inference.encoder.has_shards())
      model->inference.vocabulary_file = stored.open(kVocabularies).file().duplicate();
  });
  return model;
}

bool was_replaced(const StoredModel& stored) {
  try {
    return StoredModel(stored.folder()).identity() != stored.identity();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Settings stored_settings(const StoredModel& stored) {
  config::Config<Settings> config;
  config.load(stored.config(), display(stored.folder() / kConfigFile));
  Settings settings = config.values();
  // Up to format version 4, these two of Python's names for encodings were taken too.
  if (lowercase(settings.read.encoding) == "latin-1") settings.read.encoding = "latin1";
  if (lowercase(settings.read.encoding) == "utf-8-sig") settings.read.encoding = "UTF-8";
  return settings;
}

std::shared_ptr<ModelState> read_model(const std::filesystem::path& folder, LoadOptions options,
                                       Weights weights, std::vector<JoinInput> joins) {
  std::ranges::move(inputs_of(options.join), std::back_inserter(joins));
  options.group = duplicate(options.group, "model");
  if (options.device.empty()) options.device = "cpu";
  for (int tries = 1;; ++tries) {
    std::unique_ptr<StoredModel> stored;
    on_all_or_none(options.group, "open_model()", [&] { stored = std::make_unique<StoredModel>(folder); });
    agree(options.group, fmt::format("load(the model with the checksum {})", stored->identity()));
    try {
      return read_stored(*stored, options, weights, joins);
    } catch (const Error&) {
      // A writer may have put another model in its place meanwhile.
      if (tries == kMostLoadTries || options.group.size() > 1 || !was_replaced(*stored)) throw;
    }
  }
}

}  // namespace holdall::detail
