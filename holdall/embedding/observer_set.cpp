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

void count_ids(const Batch& batch, const OperatorInfo& shapes, std::span<std::int64_t> by_table) {
  std::vector<BagRange> ranges;
  lay_out(batch, shapes.tables, {.pooling = shapes.pooling, .feature_tables = shapes.feature_tables}, ranges);
  for (const BagRange& range : ranges)
    by_table[range.table] += batch.offsets[range.end_bag] - batch.offsets[range.first_bag];
}

// The batch that a forward pass made of the given one, on the host.
class ObservedBatch {
 public:
  Batch get(const Batch& given, const OperatorInfo& shapes, const LookupState& lookup) {
    if (batch_) return *batch_;
    const Batch on_host = lookup.on_device ? lookup.on_device->fetch(given, fetched_) : given;
    // A GPU may not have told of a fault yet.
    const bool is_good = lookup.on_device ? first_violation(on_host, shapes.tables, lookup.ranges).empty()
                                          : lookup.violations == 0;
    return batch_.emplace(is_good ? on_host : repair(on_host, shapes, lookup));
  }

 private:
  Batch repair(const Batch& given, const OperatorInfo& shapes, const LookupState& lookup) {
    repair_offsets(given, shapes.pooling, offsets_);
    for (const BagRange& range : lookup.ranges) {
      for (std::int64_t position = offsets_[range.first_bag]; position < offsets_[range.end_bag];
           ++position) {
        const std::int64_t id = given.indices[position];
        indices_.push_back(id >= 0 && id < shapes.tables[range.table].rows ? id : 0);
      }
    }
    // Ids before the first bag were left out.
    const std::int64_t skipped = offsets_.front();
    for (std::int64_t& offset : offsets_) offset -= skipped;
    return {indices_, offsets_, given.weights.last(given.weights.empty() ? 0 : indices_.size()),
            given.batch_sizes};
  }

  std::optional<Batch> batch_;
  HostBatch fetched_;
  std::vector<std::int64_t> indices_;
  std::vector<std::int64_t> offsets_;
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

Stream ObserverSet::stream() const {
  return stream_ && device.type == "cpu" ? *stream_ : current_stream(device);
}

std::shared_ptr<PassTiming> ObserverSet::begin() const {
  if (attachments_.empty()) return nullptr;
  const Stream its = stream();
  auto timing = std::make_shared<PassTiming>(its);
  timing->start.record(its);
  return timing;
}

void ObserverSet::finish(PassTiming& timing, bool has_late_counts) const {
  timing.end.record(stream());
  const auto can_wait = [](const Attachment& its) { return its.observer->takes_late_counts(); };
  if (has_late_counts && !std::ranges::all_of(attachments_, can_wait)) timing.end.synchronize();
}

void ObserverSet::end_forward(const std::shared_ptr<PassTiming>& timing, const Batch& batch,
                              LookupState& lookup, const std::optional<Batch>& shown) const {
  lookup.open_step = ++steps;
  if (!timing) return;
  finish(*timing, lookup.on_device != nullptr);
  lookup.is_open = std::make_shared<bool>();
  const OperatorInfo& shapes = *attachments_.front().info;
  const std::size_t tables = shapes.tables.size();
  std::vector<std::int64_t> own_counts(2 * tables);
  for (const Piece& piece : lookup.pieces) {
    if (!shown) own_counts[piece.table] += static_cast<std::int64_t>(piece.ids());
    own_counts[tables + piece.table] += piece.bad_ids;
  }
  if (shown) count_ids(*shown, shapes, own_counts);
  const LateCounts counts = lookup.on_device && !shown ? lookup.on_device->counts() : LateCounts{own_counts};
  ObservedBatch observed;
  const auto get_batch = [&] { return shown ? *shown : observed.get(batch, shapes, lookup); };
  const ObservedForward pass{.step = lookup.open_step,
                             .timing = timing,
                             .ids = counts.values.first(tables),
                             .bad_ids = counts.values.last(tables),
                             .batch = std::cref(get_batch),
                             .is_open = lookup.is_open,
                             .late_counts = counts.memory};
  for (const auto& [observer, info] : attachments_) observer->observe(*info, pass);
}

void ObserverSet::end_backward(const std::shared_ptr<PassTiming>& timing, std::int64_t step,
                               const LateCounts& distinct_rows) const {
  if (!timing || step == 0) return;
  finish(*timing, distinct_rows.memory != nullptr);
  const ObservedBackward pass{step, timing, distinct_rows.values, distinct_rows.memory};
  for (const auto& [observer, info] : attachments_) observer->observe(*info, pass);
}

}  // namespace holdall::detail
