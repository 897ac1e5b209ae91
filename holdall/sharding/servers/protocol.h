// Internal: what trainers and parameter servers say to each other.
//
// Every call starts with the name of a set of tables. A list of rows is 32-bit words: a count for each table
// that the server has a part of, then the rows within those parts. A gradient is such a list and its floats.
#pragma once

#include <string>
#include <vector>

#include "holdall/sharding/plan.h"
#include "holdall/sharding/remote_tables.h"

namespace holdall::detail {

class WorkerState;

inline constexpr std::string_view kServerPrefix = "holdall.tables.v1.";

/// The tables, as far as servers must know them.
struct TablesSpec {
  rpc::Value encode() const;
  static TablesSpec decode(const rpc::Value& value);
  /// Equal for specs that stand for the same arrays. A line for each table.
  std::string shapes() const;
  /// The same with what decides their first values.
  std::string text() const;

  std::vector<Table> tables;
  OptimizerKind optimizer = OptimizerKind::sgd;
  bool stochastic_rounding = true;
  std::uint64_t seed = 0;
  int servers = 1;
};

/// Who trains, and how.
struct TeamSpec {
  rpc::Value encode() const;
  static TeamSpec decode(const rpc::Value& value);
  bool operator==(const TeamSpec&) const = default;
  /// In the asynchronous mode a lost trainer must not fail the others' shutdown either.
  void excuse_trainers(WorkerState& worker) const;

  std::vector<int> server_ranks;
  std::vector<int> trainer_ranks;
  UpdateMode mode = UpdateMode::sync;
  int staleness = 0;
};

Placement placement_on(int servers, const Table& table);

/// All settings but the kind and the clamp, which the trainer has applied.
rpc::Bytes encode_settings(const Optimizer& optimizer);
Optimizer decode_settings(const rpc::Bytes& bytes, OptimizerKind kind);

/// Throws ValueError unless it is safe as part of a file's name. `role` is for the message.
void check_plain_name(const std::string& name, std::string_view role);

/// The first lines in which two texts differ, as "one here, and the other there".
std::string first_difference(std::string_view own, std::string_view other, std::string_view other_place);

}  // namespace holdall::detail
