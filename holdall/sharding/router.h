// Internal: a rank's side as the owner of a batch. It splits the bags by shard, and joins the answers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/options.h"
#include "holdall/sharding/plan.h"

namespace holdall::detail {

/// The traffic of one feature with one shard.
struct ShardLane {
  std::size_t feature = 0;
  Shard shard;
  /// A rank, or the number of ranks for this rank's replicas.
  std::size_t holder = 0;
};

struct LaneMap {
  LaneMap(std::span<const Table> tables, std::span<const int> feature_tables,
          std::span<const Placement> placements, int ranks);

  /// By feature, then by shard.
  std::vector<ShardLane> lanes;
  /// Feature f has the lanes from `first_lane[f]` to `first_lane[f + 1]`.
  std::vector<std::size_t> first_lane;
  /// The positions of each holder's lanes.
  std::vector<std::vector<std::size_t>> by_holder;
};

/// A request is 32-bit words: whether it has weights; for each lane its bags and its ids; then for each lane
/// the bags' lengths unless all are 1, the ids within the shard, and any weights. It holds no empty bag, so a
/// shard answers only for the bags that reach it. The answer is one float32 vector for each bag, in order.
/// If a lane's bags have one id each and no weights, those with the same id go as one.
class Router {
 public:
  void route(const LaneMap& map, const LookupState& lookup, Pooling pooling);

  std::span<const std::uint32_t> request(std::size_t holder) const { return requests_[holder]; }
  /// In floats, of the answer and of its gradient.
  std::size_t answer_size(std::size_t holder) const { return answer_sizes_[holder]; }

  /// Comes before `add_answers`.
  void clear_output(std::span<float> output) const;
  /// Adds the answers, by holder, to the output. Those that are null are left for another call.
  void add_answers(std::span<const float* const> answers, std::span<float> output) const;
  /// Writes each holder's gradient, clamped to `limit` if that is positive.
  void split_gradient(std::span<const float> gradient, float limit, std::span<float* const> targets) const;
  /// `values` has one for each id of the holder's request.
  void add_weight_gradient(std::size_t holder, std::span<const float> values,
                           std::span<const std::uint8_t> features, std::span<float> result) const;

 private:
  struct Route {
    template <class Answer, class Output, class Body>
    void for_each_bag(const Shard& shard, Answer* answer, Output* output, const Body& body) const;
    /// `seen` is scratch memory.
    void merge_equal_bags(std::vector<std::uint32_t>& seen);

    /// For each bag of the batch: where its output starts, for means 1 over its whole length, and after
    /// merging the bag of the request that stands for it.
    std::vector<std::uint32_t> places;
    std::vector<float> scales;
    std::vector<std::uint32_t> merged;
    /// For each bag of the request: its length in this shard.
    std::vector<std::uint32_t> lengths;
    /// For each id: its row in the shard, and with weights its position in the batch.
    std::vector<std::uint32_t> ids;
    std::vector<std::uint32_t> positions;
    std::size_t answer_start = 0;
  };

  void route_piece(const Piece& piece, const LookupState& lookup, Pooling pooling);
  void write_request(std::size_t holder, const LookupState& lookup);
  template <class Body>
  void for_each_lane(const Body& body) const;

  const LaneMap* map_ = nullptr;
  int threads_ = 1;
  /// Every bag has one id, so each value of the output comes from one answer.
  bool has_single_ids_ = false;
  std::vector<Route> routes_;
  std::vector<std::vector<std::uint32_t>> seen_by_worker_;
  std::vector<std::vector<std::uint32_t>> requests_;
  std::vector<std::size_t> answer_sizes_;
};

}  // namespace holdall::detail
