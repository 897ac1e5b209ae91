#include "holdall/model/storage/manifest.h"

#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/version.h"
#include "holdall/config/config.h"
#include "holdall/model/storage/schema_json.h"

namespace holdall::detail {
namespace {

template <class Enum>
Enum enum_from_json(const Json& json) {
  return config::Codec<Enum>::decode(json.get<std::string>());
}

Json json_of(OutputScale output) { return {{"offset", output.offset}, {"scale", output.scale}}; }

ModelConstants constants_from_json(const Json& json) {
  ModelConstants constants{.form = {json.value("pair_scale", 1.0F), json.value("has_direct_layer", false)}};
  Json outputs = json.value("more_outputs", Json::array());
  outputs.insert(outputs.begin(), json.at("output"));
  for (const Json& output : outputs) constants.outputs.push_back({output.at("offset"), output.at("scale")});
  return constants;
}

}  // namespace

Json to_json(const RunInputs& inputs) {
  return {{"rows", inputs.rows}, {"valid_rows", inputs.valid_rows}, {"began_from", inputs.began_from}};
}

RunInputs run_inputs_from_json(const Json& json) {
  return {json.at("rows"), json.at("valid_rows"), json.at("began_from")};
}

Json to_json(const Manifest& manifest) {
  Json json = {{"written_by", version()},
               {"schema", to_json(manifest.schema)},
               {"output", json_of(manifest.constants.outputs.front())}};
  for (const OutputScale output : std::span(manifest.constants.outputs).subspan(1))
    json["more_outputs"].push_back(json_of(output));
  json["pair_scale"] = manifest.constants.form.pair_scale;
  json["has_direct_layer"] = manifest.constants.form.has_direct_layer;
  if (const auto& optimizer = manifest.optimizer)
    json["optimizer"] = {
        {"kind", name_of(optimizer->kind)}, {"step", optimizer->step}, {"dense_step", optimizer->dense_step}};
  if (manifest.is_sharded()) json["ranks"] = manifest.ranks;
  for (const auto& [table, placement] : manifest.placements)
    json["placements"][table] = {{"kind", name_of(placement.kind)}, {"ranks", placement.ranks}};
  for (const auto& [table, format] : manifest.row_formats) json["row_formats"][table] = name_of(format);
  if (const auto& run = manifest.run) {
    json["run"] = to_json(run->inputs);
    json["run"]["accepted"] = run->was_accepted;
    json["run"]["earlier_rows"] = run->earlier_rows;
  }
  for (const auto& [name, checksum] : manifest.files) json["files"][name] = checksum;
  return json;
}

Manifest manifest_from_json(const Json& json) {
  Manifest manifest{.schema = schema_from_json(json.at("schema")),
                    .constants = constants_from_json(json),
                    .ranks = json.value("ranks", 1)};
  if (manifest.constants.outputs.size() != manifest.schema.label_count())
    fail("the manifest is damaged: its outputs do not fit its labels");
  if (json.contains("optimizer")) {
    const Json& its = json["optimizer"];
    manifest.optimizer = {enum_from_json<OptimizerKind>(its.at("kind")), its.at("step"),
                          its.at("dense_step")};
  }
  const Json placements = json.value("placements", Json::object());
  for (const auto& item : placements.items()) {
    manifest.placements[item.key()] = {enum_from_json<ShardingKind>(item.value().at("kind")),
                                       item.value().at("ranks").get<std::vector<int>>()};
  }
  const Json formats = json.value("row_formats", Json::object());
  for (const auto& item : formats.items())
    manifest.row_formats[item.key()] = enum_from_json<RowFormat>(item.value());
  if (json.contains("run")) {
    const Json& its = json["run"];
    manifest.run = {run_inputs_from_json(its), its.at("earlier_rows").get<std::vector<std::string>>(),
                    its.at("accepted")};
  }
  for (const auto& item : json.at("files").items()) manifest.files[item.key()] = item.value();
  return manifest;
}

}  // namespace holdall::detail
