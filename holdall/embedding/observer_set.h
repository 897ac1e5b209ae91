// Internal: the observers of one operator, and what it tells them.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/observer.h"

namespace holdall::detail {

class ObserverSet {
 public:
  ObserverSet() = default;
  ~ObserverSet();
  ObserverSet(const ObserverSet&) = delete;
  ObserverSet& operator=(const ObserverSet&) = delete;

  void add(std::shared_ptr<Observer> observer, OperatorInfo info);
  void remove(const Observer& observer);

  /// Null if nobody observes, and the methods below then do nothing with it.
  std::shared_ptr<PassTiming> begin() const;
  /// Counts the step. It may run on several threads at once.
  void end_forward(const std::shared_ptr<PassTiming>& timing, const Batch& batch, LookupState& lookup,
                   const std::optional<Batch>& shown) const;
  void end_backward(const std::shared_ptr<PassTiming>& timing, std::int64_t step,
                    const LateCounts& distinct_rows) const;
  bool is_watched() const { return !attachments_.empty(); }

  mutable std::atomic<std::int64_t> steps = 0;
  /// Where the passes run.
  Device device;

 private:
  struct Attachment {
    std::shared_ptr<Observer> observer;
    std::unique_ptr<const OperatorInfo> info;
  };

  Stream stream() const;
  void finish(PassTiming& timing, bool has_late_counts) const;

  std::vector<Attachment> attachments_;
  /// The CPU's passes run on the caller's thread, so its events go to a stream that is always idle.
  std::optional<Stream> stream_;
};

}  // namespace holdall::detail
