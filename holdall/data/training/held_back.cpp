#include "holdall/data/training/held_back.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/reading/source_json.h"

namespace holdall::detail {
namespace {

// More newer rows than this tell a bad day no better.
constexpr std::int64_t kEnoughJudges = 2000;
constexpr const char* kHeldIndex = "index";

std::string blocks_tensor(std::size_t set) { return fmt::format("set.{}.blocks", set); }

// Without the columns that only this run has looked at.
Binding binding_to_keep(Binding binding, const Schema& schema) {
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    if (schema.columns[column].kind == ColumnKind::ignored && column != schema.weight_column &&
        column != schema.group_column && !schema.is_key(column))
      binding.columns[column] = kAbsent;
  }
  return binding;
}

struct PackedHead {
  std::uint64_t source;
  std::int64_t rows;
};

}  // namespace

HeldBackRows::HeldBackRows(const File* earlier, std::string checksum, bool needs_judges,
                           const std::string& temp_dir)
    : earlier_file_(earlier), own_{std::move(checksum)}, temp_dir_(temp_dir), spill_(temp_dir) {
  if (earlier != nullptr) read_sets(SafetensorsReader(earlier->duplicate()));
  std::erase_if(earlier_, [&](const Set& set) { return set.checksum == own_.checksum; });
  // A set has served once newer ones can stand in for it, which a tiny day's cannot.
  std::int64_t newer = 0;
  for (auto set = earlier_.rbegin(); needs_judges && set != earlier_.rend(); ++set) {
    set->judges = newer < std::min((set->rows + 1) / 2, kEnoughJudges);
    newer += set->judges ? set->rows : 0;
  }
}

void HeldBackRows::read_sets(const SafetensorsReader& reader) {
  try {
    for (const nlohmann::json& json : nlohmann::json::parse(reader.read_vector<char>(kHeldIndex, "U8"))) {
      Set set{json.at("checksum"), json.at("rows")};
      for (const nlohmann::json& source : json.at("sources"))
        set.sources.push_back(source_from_json(source, "a row that an earlier run held back"));
      for (const nlohmann::json& block : json.at("blocks"))
        set.extent.bytes += set.blocks.emplace_back(Block{block.at(0), block.at(1)}).bytes;
      set.extent.offset = reader.verified_offset(
          {blocks_tensor(earlier_.size()), "U8", {static_cast<std::int64_t>(set.extent.bytes)}},
          set.extent.bytes);
      earlier_.push_back(std::move(set));
    }
  } catch (const nlohmann::json::exception& error) {
    fail("{} is damaged: {}", reader.file().name(), printable(error.what()));
  }
}

void HeldBackRows::add(StoredInput& input, const Schema& schema, bool judges) const {
  const Ranks& ranks = input.blocks.ranks;
  std::vector<StoredBlock> blocks(input.blocks.blocks().begin(), input.blocks.blocks().end());
  std::int64_t number = ranks.sum(std::ssize(blocks));
  std::string bytes;
  for (const Set& set : earlier_) {
    if (set.judges != judges) continue;
    const std::size_t first_source = input.sources.size();
    for (const BoundSource& source : set.sources)
      input.sources.emplace_back(source).binding.columns.resize(schema.columns.size(), kAbsent);
    std::uint64_t end = set.extent.offset;
    for (const Block& block : set.blocks) {
      end += block.bytes;
      if (!ranks.owns(number++)) continue;
      bytes.resize(block.bytes);
      earlier_file_->read_at(end - block.bytes, std::as_writable_bytes(std::span(bytes)));
      blocks.push_back(input.blocks.write(deserialise(bytes), first_source + block.source));
    }
  }
  input.blocks.assign(std::move(blocks));
}

std::vector<char> HeldBackRows::pack(const ColumnBlock& block, std::size_t source_number,
                                     const BoundSource& source, const Schema& schema, const RowShare& held) {
  const std::vector<std::uint32_t> rows = held.rows();
  if (rows.empty()) return {};
  const Binding binding = binding_to_keep(source.binding, schema);
  ColumnBlock kept{std::vector<TypedColumn>(block.columns.size()), std::vector<std::int64_t>(rows.size())};
  std::iota(kept.lines.begin(), kept.lines.end(), 1);
  for (const std::size_t column : binding.columns) {
    if (column != kAbsent) kept.columns[column] = block.columns[column].select(rows);
  }
  for (const SparseInput& input : binding.sparse)
    kept.columns[input.column] = block.columns[input.column].select(rows);
  // Of a row that stands for many, only some are held back.
  if (schema.weight_use == WeightUse::count && schema.weight_column &&
      !schema.columns[*schema.weight_column].is_feature()) {
    ColumnBuilder weights;
    for (const std::uint32_t row : rows) weights.add(Value::of(ValueType::float64, held.weights[row]));
    kept.columns[binding.columns[*schema.weight_column]] = weights.finish();
  }
  const std::string bytes = serialise(kept);
  const PackedHead head{source_number, std::ssize(rows)};
  std::vector<char> packed(sizeof head + bytes.size());
  std::memcpy(packed.data(), &head, sizeof head);
  bytes.copy(&packed[sizeof head], bytes.size());
  return packed;
}

void HeldBackRows::keep(const Ranks& ranks, std::vector<Lists<char>> packed) {
  for (const Lists<char>& block :
       ranks.route("send_held_rows()", std::move(packed), [](char) { return 0U; })) {
    if (block.front().empty()) continue;
    PackedHead head{};
    std::memcpy(&head, block.front().data(), sizeof head);
    const Spill::Extent extent = spill_.append(std::as_bytes(std::span(block.front()).subspan(sizeof head)));
    own_.blocks.push_back({head.source, extent.bytes});
    own_.extent.bytes += extent.bytes;
    own_.rows += head.rows;
  }
}

std::optional<File> HeldBackRows::save(const StoredInput& input, const Schema& schema) {
  if (!input.blocks.ranks.is_first()) return {};
  for (std::size_t source = 0; !own_.blocks.empty() && source <= own_.blocks.back().source; ++source) {
    BoundSource& its = own_.sources.emplace_back(input.sources[source]);
    its.binding = binding_to_keep(std::move(its.binding), schema);
  }
  nlohmann::json index = nlohmann::json::array();
  std::vector<StreamedTensor> tensors;
  const auto list = [&](const Set& set) -> TensorInfo {
    nlohmann::json json = {{"checksum", set.checksum}, {"rows", set.rows}};
    for (const BoundSource& source : set.sources) json["sources"].push_back(source_to_json(source));
    for (const auto [source, bytes] : set.blocks) json["blocks"].push_back({source, bytes});
    index.push_back(std::move(json));
    return {blocks_tensor(index.size() - 1), "U8", {static_cast<std::int64_t>(set.extent.bytes)}};
  };
  for (const Set& set : earlier_) {
    if (!set.judges) continue;
    tensors.emplace_back(list(set), set.extent.bytes, [&](std::size_t done, std::vector<std::byte>& buffer) {
      buffer.resize(std::min(set.extent.bytes - done, 1UL << 20));
      earlier_file_->read_at(set.extent.offset + done, buffer);
      return std::span<const std::byte>(buffer);
    });
  }
  if (own_.rows != 0) tensors.push_back(spilled_tensor(list(own_), spill_, own_.extent));
  if (tensors.empty()) return {};
  std::string text = index.dump();
  tensors.emplace_back(
      Tensor{{kHeldIndex, "U8", {std::ssize(text)}}, std::as_writable_bytes(std::span(text))});
  File file = File::temporary(temp_dir_);
  stream_safetensors(file, std::move(tensors));
  return file;
}

}  // namespace holdall::detail
