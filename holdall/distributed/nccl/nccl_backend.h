// Internal: moves the arrays that lie on a rank's GPU. Its operations first agree through the engine, so NCCL
// gets only calls that match, and it gets them in the order in which they were started.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "holdall/device/event.h"
#include "holdall/distributed/messages/progress_engine.h"
#include "holdall/distributed/nccl/nccl_driver.h"

namespace holdall::detail {

/// Throws ValueError if the plug-in or a GPU is missing.
const NcclDriver& nccl_driver();

/// An operation that the engine holds back once its messages are through.
struct GpuOperation {
  OperationPointer operation;
  std::vector<GpuTransfer> transfers;
  /// Throws if the messages show that the transfers must not run.
  std::function<void()> check;
};

/// Operations that advance together, on the communicator of one group.
struct GpuErrand {
  std::vector<GpuOperation> operations;
  /// The streams' work that the arrays wait for.
  std::vector<Event> inputs;
  std::uint64_t context = 0;
  int rank = 0;
  int size = 1;
  /// Filled in by the messages, for a group that has no communicator yet.
  std::shared_ptr<const CommunicatorId> id;
};

class GpuCourier {
 public:
  GpuCourier(std::shared_ptr<Engine> engine, const Device& device);
  ~GpuCourier() { stop(); }
  GpuCourier(const GpuCourier&) = delete;
  GpuCourier& operator=(const GpuCourier&) = delete;

  /// Throws ValueError for an array on another device. Otherwise it marks the work that the array waits for.
  Event await_array(const distributed::ArrayView& array, std::string_view role) const;
  /// The same in each call for one group.
  CommunicatorId id_for(std::uint64_t context);

  /// Hold this from numbering and starting an errand's operations until `add`.
  [[nodiscard]] std::unique_lock<std::mutex> take_turn() { return std::unique_lock(turn_); }
  /// How many messages went to or came from a global rank before this one.
  std::uint64_t number_message(int peer, bool is_send) { return messages_[{peer, is_send}]++; }
  void add(GpuErrand errand);

  /// Fails what is left, and disconnects.
  void stop();

 private:
  void run();
  void deliver(GpuErrand& errand);
  void move(const GpuErrand& errand, std::span<const GpuTransfer> transfers);
  void poll(const std::function<bool()>& is_done) const;

  const NcclDriver& driver_;
  std::shared_ptr<Engine> engine_;
  Stream stream_;
  std::map<std::uint64_t, std::unique_ptr<Communicator>> communicators_;

  std::mutex turn_;
  std::map<std::pair<int, bool>, std::uint64_t> messages_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::uint64_t, CommunicatorId> ids_;
  std::deque<GpuErrand> errands_;
  std::atomic<bool> is_stopping_ = false;
  std::once_flag stopped_;
  std::thread thread_;
};

/// The transfer that reduces these bytes. Throws ValueError for what NCCL lacks.
GpuTransfer reduction_of(std::size_t bytes, distributed::DataType dtype, distributed::ReduceOp op);

}  // namespace holdall::detail
