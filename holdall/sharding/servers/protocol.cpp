#include "holdall/sharding/servers/protocol.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/codec.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

constexpr std::array kSentSettings = {&Optimizer::learning_rate, &Optimizer::eps,      &Optimizer::beta1,
                                      &Optimizer::beta2,         &Optimizer::momentum, &Optimizer::eta,
                                      &Optimizer::weight_decay,  &Optimizer::max_norm};

template <class Enum>
rpc::Value enum_value(Enum value) {
  return std::string(name_of(value));
}

template <class Enum>
Enum enum_from(const rpc::Value& value) {
  return config::Codec<Enum>::decode(value.as<std::string>());
}

std::vector<int> ranks_from(const rpc::Value& value) {
  std::vector<int> ranks;
  for (const rpc::Value& rank : value.as<rpc::List>()) ranks.push_back(rank.as<int>());
  return ranks;
}

}  // namespace

rpc::Value TablesSpec::encode() const {
  rpc::List listed;
  for (const Table& table : tables)
    listed.emplace_back(rpc::List{rpc::Bytes{table.name}, table.rows, table.dim, enum_value(table.precision),
                                  table.init_bound});
  return rpc::List{std::move(listed), enum_value(optimizer), stochastic_rounding, seed, servers};
}

TablesSpec TablesSpec::decode(const rpc::Value& value) {
  const auto& fields = value.as<rpc::List>();
  TablesSpec spec{{},
                  enum_from<OptimizerKind>(fields.at(1)),
                  fields.at(2).as<bool>(),
                  fields.at(3).as<std::uint64_t>(),
                  fields.at(4).as<std::int16_t>()};
  for (const rpc::Value& item : fields.at(0).as<rpc::List>()) {
    const auto& its = item.as<rpc::List>();
    spec.tables.push_back({its.at(0).as<rpc::Bytes>().data, its.at(1).as<std::int64_t>(),
                           its.at(2).as<std::int64_t>(), enum_from<Precision>(its.at(3)),
                           its.at(4).as<float>()});
  }
  return spec;
}

std::string TablesSpec::shapes() const {
  std::string lines = fmt::format("{} server(s)\nthe optimizer {}\n{} table(s)\n", servers,
                                  name_of(optimizer), tables.size());
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const Table& table = tables[index];
    lines += fmt::format("{} with {} x {} {} values\n", table_label(tables, index), table.rows, table.dim,
                         name_of(table.precision));
  }
  return lines;
}

std::string TablesSpec::text() const {
  std::string lines =
      shapes() + fmt::format("the seed {}\nstochastic_rounding {}\n", seed, stochastic_rounding);
  for (std::size_t index = 0; index < tables.size(); ++index)
    lines += fmt::format("{} with the init_bound {}\n", table_label(tables, index), tables[index].init_bound);
  return lines;
}

rpc::Value TeamSpec::encode() const {
  return rpc::List{rpc::List(server_ranks.begin(), server_ranks.end()),
                   rpc::List(trainer_ranks.begin(), trainer_ranks.end()), enum_value(mode), staleness};
}

TeamSpec TeamSpec::decode(const rpc::Value& value) {
  const auto& fields = value.as<rpc::List>();
  return {ranks_from(fields.at(0)), ranks_from(fields.at(1)), enum_from<UpdateMode>(fields.at(2)),
          fields.at(3).as<int>()};
}

void TeamSpec::excuse_trainers(WorkerState& worker) const {
  for (const int rank : trainer_ranks) {
    if (mode == UpdateMode::async && std::ranges::count(server_ranks, rank) == 0) worker.excuse(rank);
  }
}

Placement placement_on(int servers, const Table& table) {
  Placement placement{ShardingKind::row, std::vector<int>(std::clamp<std::int64_t>(table.rows, 1, servers))};
  std::iota(placement.ranks.begin(), placement.ranks.end(), 0);
  return placement;
}

rpc::Bytes encode_settings(const Optimizer& optimizer) {
  rpc::Bytes bytes{
      std::string(1, optimizer.weight_decay_mode ? 1 + static_cast<char>(*optimizer.weight_decay_mode) : 0)};
  for (const auto setting : kSentSettings)
    bytes.data.append(reinterpret_cast<const char*>(&(optimizer.*setting)), sizeof(float));
  return bytes;
}

Optimizer decode_settings(const rpc::Bytes& bytes, OptimizerKind kind) {
  if (bytes.data.size() != 1 + kSentSettings.size() * sizeof(float))
    fail("the optimizer's settings are malformed");
  Optimizer optimizer{.kind = kind};
  if (bytes.data.front() != 0)
    optimizer.weight_decay_mode = bytes.data.front() == 1 ? WeightDecayMode::l2 : WeightDecayMode::decoupled;
  for (std::size_t index = 0; index < kSentSettings.size(); ++index)
    std::memcpy(&(optimizer.*kSentSettings[index]), &bytes.data[1 + index * sizeof(float)], sizeof(float));
  return optimizer;
}

void check_plain_name(const std::string& name, std::string_view role) {
  const auto is_plain = [](unsigned char letter) {
    return (letter < 128 && std::isalnum(letter) != 0) || letter == '-' || letter == '_';
  };
  if (name.empty() || name.size() > 100 || !std::ranges::all_of(name, is_plain))
    fail(R"({} must have 1 to 100 letters, digits, "-" and "_", and is {})", role, quote(name));
}

std::string first_difference(std::string_view own, std::string_view other, std::string_view other_place) {
  const auto common = static_cast<std::size_t>(std::ranges::mismatch(own, other).in1 - own.begin());
  const std::size_t start = own.substr(0, common).rfind('\n') + 1;
  const auto line = [&](std::string_view text) {
    return printable(text.substr(start, text.find('\n', start) - start));
  };
  return fmt::format("{} here, and {} {}", line(own), line(other), other_place);
}

}  // namespace holdall::detail
