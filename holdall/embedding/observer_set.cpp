#include "holdall/embedding/observer_set.h"

#include <algorithm>
#include <set>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/embedding/layout.h"

namespace holdall::detail {
namespace {

// Names become labels of metrics, which must differ.
void name_tables(std::vector<Table>& tables) {
  std::set<std::string> taken;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    std::string& name = tables[index].name;
    if (name.empty()) name = fmt::format("table-{}", index);
    while (!taken.insert(name).second) name += fmt::format("-{}", index);
  }
}

// The batch that a forward pass made of a bad one.
class RepairedBatch {
 public:
  Batch get(const Batch& given, Pooling pooling, const LookupState& lookup) {
    if (offsets_.empty()) {
      repair_offsets(given, pooling, offsets_);
      // Ids before the first bag were left out.
      skipped_ = offsets_.front();
      for (std::int64_t& offset : offsets_) offset -= skipped_;
      indices_.assign(lookup.ids.data() + skipped_, lookup.ids.data() + lookup.ids.size());
    }
    return {indices_, offsets_, given.weights.last(given.weights.empty() ? 0 : indices_.size()),
            given.batch_sizes};
  }

 private:
  std::vector<std::int64_t> indices_;
  std::vector<std::int64_t> offsets_;
  std::int64_t skipped_ = 0;
};

}  // namespace

ObserverSet::~ObserverSet() {
  for (const auto& [observer, info] : attachments_) observer->detach(*info);
}

void ObserverSet::add(std::shared_ptr<Observer> observer, OperatorInfo info) {
  if (!observer) fail("the observer is null");
  if (std::ranges::count(attachments_, observer, &Attachment::observer) != 0)
    fail("this monitor already watches this operator");
  if (!stream_) stream_.emplace();
  name_tables(info.tables);
  attachments_.reserve(attachments_.size() + 1);
  auto kept = std::make_unique<const OperatorInfo>(std::move(info));
  observer->attach(*kept);
  attachments_.push_back({std::move(observer), std::move(kept)});
}

void ObserverSet::remove(const Observer& observer) {
  const auto found =
      std::ranges::find(attachments_, &observer, [](const Attachment& its) { return its.observer.get(); });
  if (found == attachments_.end()) fail("this monitor does not watch this operator");
  found->observer->detach(*found->info);
  attachments_.erase(found);
}

std::shared_ptr<PassTiming> ObserverSet::begin() const {
  if (attachments_.empty() || !stream_) return nullptr;
  auto timing = std::make_shared<PassTiming>(*stream_);
  timing->start.record(*stream_);
  return timing;
}

void ObserverSet::end_forward(const std::shared_ptr<PassTiming>& timing, const Batch& batch,
                              LookupState& lookup) const {
  lookup.open_step = ++steps;
  if (!timing || !stream_) return;
  timing->end.record(*stream_);
  lookup.is_open = std::make_shared<bool>();
  const OperatorInfo& shapes = *attachments_.front().info;
  const std::size_t tables = shapes.tables.size();
  std::vector<std::int64_t> counts(2 * tables);
  for (const Piece& piece : lookup.pieces) {
    counts[piece.table] += static_cast<std::int64_t>(piece.ids());
    counts[tables + piece.table] += piece.bad_ids;
  }
  RepairedBatch repaired;
  const auto get_batch = [&] {
    return lookup.violations == 0 ? batch : repaired.get(batch, shapes.pooling, lookup);
  };
  const ObservedForward pass{.step = lookup.open_step,
                             .timing = timing,
                             .ids = std::span(counts).first(tables),
                             .bad_ids = std::span(counts).last(tables),
                             .batch = std::cref(get_batch),
                             .is_open = lookup.is_open};
  for (const auto& [observer, info] : attachments_) observer->observe(*info, pass);
}

void ObserverSet::end_backward(const std::shared_ptr<PassTiming>& timing, std::int64_t step,
                               std::span<const std::int64_t> distinct_rows) const {
  if (!timing || !stream_ || step == 0) return;
  timing->end.record(*stream_);
  const ObservedBackward pass{step, timing, distinct_rows};
  for (const auto& [observer, info] : attachments_) observer->observe(*info, pass);
}

}  // namespace holdall::detail
