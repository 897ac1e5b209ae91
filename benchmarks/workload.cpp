#include "benchmarks/workload.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/base/zipf.h"
#include "holdall/embedding/table.h"

namespace holdall::bench {
namespace {

using detail::fail;
using Json = nlohmann::ordered_json;

enum class Kind : std::uint8_t { whole, real };

double number(const Json& value, const char* key, Kind kind, double lowest, double highest) {
  const double result = value.is_number() ? value.get<double>() : NAN;
  if (std::isnan(result) || result < lowest || result > highest ||
      (kind == Kind::whole && result != std::floor(result))) {
    fail("\"{}\" must be a {}number from {} to {}", key, kind == Kind::whole ? "whole " : "", lowest,
         highest);
  }
  return result;
}

// A setting that is one number for all tables, or a list with one for each.
const Json& for_table(const Json& item, const char* key, std::size_t table, std::size_t tables) {
  const Json& value = item.at(key);
  if (!value.is_array()) return value;
  if (value.size() != tables) fail("\"{}\" has {} items for {} tables", key, value.size(), tables);
  return value[table];
}

Workload parse_workload(const std::string& name, Json item, bool is_to_run) {
  if (!item.is_object()) fail("expected an object with \"rows\", \"dim\" and \"batch\"");
  const std::vector<std::string> keys = {"about", "tables", "rows", "dim", "batch", "bag", "ragged", "zipf"};
  for (const auto& [key, value] : item.items()) {
    if (std::ranges::count(keys, key) == 0)
      fail("unknown key {}{}", detail::quote(key), detail::suggestion(key, keys));
  }
  for (const char* key : {"rows", "dim", "batch"}) {
    if (!item.contains(key)) fail("\"{}\" is missing", key);
  }
  item.emplace("tables", item["rows"].size());
  item.emplace("bag", 1);
  item.emplace("zipf", 0);
  item.emplace("ragged", false);
  if (!item["ragged"].is_boolean()) fail("\"ragged\" must be true or false");
  Workload workload{.name = name,
                    .batch = static_cast<std::int64_t>(number(item["batch"], "batch", Kind::whole, 1, 1e8)),
                    .ragged = item["ragged"],
                    .zipf = number(item["zipf"], "zipf", Kind::real, 0, 10)};
  const auto tables = static_cast<std::size_t>(number(item["tables"], "tables", Kind::whole, 1, 1e5));
  double ids = 0;
  double floats = 0;
  for (std::size_t table = 0; table < tables; ++table) {
    const auto get = [&](const char* key, Kind kind, double lowest, double highest) {
      return number(for_table(item, key, table, tables), key, kind, lowest, highest);
    };
    const double dim = get("dim", Kind::whole, 1, kMaxTableDim);
    const double bag = get("bag", workload.ragged ? Kind::real : Kind::whole, 0, 1e6);
    workload.tables.push_back({static_cast<std::int64_t>(get("rows", Kind::whole, 1, kMaxTableRows)),
                               static_cast<std::int64_t>(dim), bag});
    ids += std::max(bag, 1.0) * static_cast<double>(workload.batch);
    floats += dim * static_cast<double>(workload.batch);
  }
  if (is_to_run && (ids > kMaxIdsPerBatch || floats > kMaxOutputFloats)) {
    fail("a batch may hold at most {:g} ids and {:g} output values", kMaxIdsPerBatch, kMaxOutputFloats);
  }
  return workload;
}

// Counts the arrivals of a process of rate 1 before time `mean`.
std::int64_t poisson(double mean, detail::RandomStream& random) {
  std::int64_t count = 0;
  while ((mean += std::log1p(-random.uniform())) > 0) ++count;
  return count;
}

StoredBatch generate_batch(const Workload& workload, std::uint64_t seed) {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets = {0};
  detail::RandomStream random(seed);
  for (const TableShape& table : workload.tables) {
    const detail::ZipfIds ids(table.rows, workload.zipf);
    for (std::int64_t bag = 0; bag < workload.batch; ++bag) {
      const std::int64_t length = workload.ragged ? poisson(table.bag, random) : std::llround(table.bag);
      for (std::int64_t i = 0; i < length; ++i) indices.push_back(ids.id(random));
      offsets.push_back(std::ssize(indices));
    }
  }
  indices.shrink_to_fit();
  offsets.shrink_to_fit();
  return {.indices = std::move(indices), .offsets = std::move(offsets)};
}

}  // namespace

bool holds_params(const std::string& text) {
  return text.find("\"batch_params\"") != std::string::npos ||
         text.find("\"indices_params\"") != std::string::npos;
}

std::vector<Workload> parse_workloads(const std::string& text, const std::string& source,
                                      const std::string& name, bool is_to_run) {
  std::string place = source;
  try {
    const Json document = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
      if (depth > 8) fail("it is nested too deeply");
      return true;
    });
    if (!document.contains("workloads")) return {parse_workload(name, document, is_to_run)};
    std::vector<Workload> workloads;
    for (const auto& [key, item] : document["workloads"].items()) {
      place = source + ": workload " + detail::quote(key);
      workloads.push_back(parse_workload(key, item, is_to_run));
    }
    if (workloads.empty()) fail("it has no workloads");
    return workloads;
  } catch (const Json::exception& error) {
    fail("{}: {}", place, detail::printable(error.what()));
  } catch (const ValueError& error) {
    fail("{}: {}", place, error.what());
  }
}

std::vector<Workload> standard_workloads() {
  return parse_workloads(
#include "standard_workloads.inc"
      , "workloads.json", "");
}

Traffic generate(const Workload& workload, std::uint64_t seed) {
  Traffic traffic{.batches = std::vector<StoredBatch>(kFewestBatches)};
  for (const TableShape& shape : workload.tables)
    traffic.tables.push_back({.rows = shape.rows, .dim = shape.dim});
  detail::parallel_for(kFewestBatches, [&](std::int64_t index) {
    traffic.batches[index] = generate_batch(workload, detail::random_bits(seed, index));
  });
  return traffic;
}

}  // namespace holdall::bench
