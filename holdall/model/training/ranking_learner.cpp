#include "holdall/model/training/ranking_learner.h"

#include <fmt/core.h>

#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/model/lists/ranking_evaluation.h"
#include "holdall/model/lists/tower_lookup.h"
#include "holdall/model/training/negative_sampler.h"
#include "holdall/model/training/sampled_softmax.h"
#include "holdall/model/training/spectral_start.h"
#include "holdall/model/training/stopwatch.h"

namespace holdall::detail {
namespace {

// An item without a row has only its side columns, so these must learn to stand alone.
constexpr double kHiddenIdShare = 0.1;

class RankingLearner final : public Learner {
 public:
  RankingLearner(const ModelParts& model, const InteractionData& data, const LearnerOptions& options)
      : model_(model.inference),
        time_(model.report.profile.time),
        data_(data),
        options_(options),
        catalogue_(model_.encoder),
        users_(model_.encoder, model_.encoder.schema.user_column.value_or(0),
               users_of(model_.encoder).keys()),
        examples_(data.trained, catalogue_.size(), model_.options, !users_.features.empty()),
        sampler_(data.trained.popularity(items_of(model_.encoder).keys().size()),
                 model_.options.negatives.value_or(1)),
        lookup_(model_),
        softmax_(*model_.tower, model_.options.temperature.value_or(1)),
        dense_(model, nullptr) {
    lookup_.lookup.set_observed(true);
    for (const Window& window : examples_.windows()) epoch_rows_ += window.length;
    if (epoch_rows_ == 0)
      fail("no user has two items to learn from; a recommender learns which items go together");
  }

  std::int64_t epoch_rows() const override { return epoch_rows_; }
  // The longer an epoch takes, the more it must bring.
  double real_gain(const Metrics&) override {
    return std::clamp(static_cast<double>(epoch_rows_) / 1e8, 1e-3, 1e-2);
  }

  void improve_first_weights() override {
    const Encoder& encoder = model_.encoder;
    add_spectral_start(data_.trained, options_.seed, model_.tables,
                       encoder.feature_of(encoder.schema.item_column.value_or(0)).table);
  }

  void begin_epoch(int epoch, std::int64_t rows_done, float) override {
    order_ = examples_.windows();
    RandomStream(random_bits(options_.seed, 's', epoch)).shuffle(std::span(order_));
    for (next_ = 0; rows_done > 0 && next_ < order_.size(); ++next_) rows_done -= order_[next_].length;
  }

  std::optional<StepResult> step(Pause wish) override {
    if (next_ == order_.size()) return {};
    Stopwatch watch;
    StepResult own{.pause = wish};
    own.rows = assemble_next();
    for (const RowBags::Use& target : batch_.targets.uses) own.weight += target.factor;
    time_.batch += watch.lap();
    const Matrix vectors =
        lookup_.look_up({&catalogue_.features(), batch_.items, hides_id_}, {&users_, batch_.users});
    time_.lookup += watch.lap();
    own.loss = softmax_.differentiate(batch_, vectors, model_.parameters.span());
    dense_.start(softmax_.tile_gradients(), own);
    time_.dense += watch.lap();
    model_.tables.backward(lookup_.lookup, lookup_.output_gradient(softmax_.d_vectors()));
    time_.update += watch.lap();
    const StepResult result = dense_.finish(options_.dense);
    time_.dense_update += watch.lap();
    ++time_.steps;
    return result;
  }

  double mean_loss(const StepSums& sums) const override { return sums.loss / sums.weight; }

  std::optional<Evaluation> validate() override {
    if (data_.valid.rows() == 0) return {};
    const bool warns = !std::exchange(has_validated_, true) && !data_.before_test.empty();
    return Evaluation{evaluate_lists(ItemRanker(model_, catalogue_, data_.trained),
                                     {.targets = data_.valid, .finds_ndcg_at_100 = true, .warns = warns})};
  }

  std::optional<Evaluation> test() override {
    if (data_.test.rows() == 0) return {};
    std::vector<Interaction> history = data_.before_test;
    sort_by_user(history);
    return Evaluation{evaluate_lists(ItemRanker(model_, catalogue_, *data_.all),
                                     {.targets = data_.test, .history = history, .warns = true})};
  }

  void warn_if_useless(const Metrics& reached) override {
    if (reached.ranking && reached.ranking->lists.ndcg < reached.ranking->popular.ndcg &&
        model_.group.rank() == 0)
      log(LogLevel::warning, fmt::format("the lists' NDCG, {:.4f}, is below that of the popular items, "
                                         "{:.4f}; the log may be too small or too even to learn from",
                                         reached.ranking->lists.ndcg, reached.ranking->popular.ndcg));
  }

 private:
  // Returns the rows of all ranks' windows.
  std::int64_t assemble_next() {
    const std::size_t first = next_;
    std::int64_t rows = 0;
    while (next_ < order_.size() && rows < options_.batch_size) rows += order_[next_++].length;
    const auto bound = [&](int rank) { return first + (next_ - first) * rank / model_.group.size(); };
    const int rank = model_.group.rank();
    const std::uint64_t key = random_bits(options_.seed, 'r', model_.tables.step());
    sampler_.draw(key, batch_.items, batch_.log_weights);
    examples_.assemble(std::span(order_).subspan(bound(rank), bound(rank + 1) - bound(rank)), key, batch_);
    hides_id_.clear();
    if (catalogue_.features().features.size() == 1) return rows;
    for (const std::uint32_t item : batch_.items)
      hides_id_.push_back(unit_interval(add_coordinate(key, item)) < kHiddenIdShare ? 1 : 0);
    return rows;
  }

  InferenceModel& model_;
  TimeSplit& time_;
  const InteractionData& data_;
  const LearnerOptions options_;
  const Catalogue catalogue_;
  const EntityFeatures users_;
  RankingExamples examples_;
  const NegativeSampler sampler_;
  TowerLookup lookup_;
  SampledSoftmax softmax_;
  DenseUpdate dense_;
  std::int64_t epoch_rows_ = 0;
  bool has_validated_ = false;
  std::vector<Window> order_;
  std::size_t next_ = 0;
  RankingBatch batch_;
  Mask hides_id_;
};

}  // namespace

std::unique_ptr<Learner> make_ranking_learner(const ModelParts& model, const InteractionData& data,
                                              const LearnerOptions& options) {
  return std::make_unique<RankingLearner>(model, data, options);
}

}  // namespace holdall::detail
