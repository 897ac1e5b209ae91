// Events on any device. See docs/events.md.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "holdall/base/rank.h"
#include "holdall/device/stream.h"

namespace holdall {

/// A mark in a stream. One that was never recorded counts as finished. Several threads may use one at once,
/// except that the first `record` must not overlap `elapsed_time`.
class Event {
 public:
  /// On the device that `choose_device` gives. A flag that the device lacks is turned off, with a warning.
  explicit Event(const EventOptions& options = {}, std::string_view device_type = {});
  /// On a stream's device. This is much quicker, as it looks nothing up.
  Event(const EventOptions& options, const Stream& stream);
  /// The event behind a handle from another process, whose own event must still exist.
  static Event from_ipc_handle(std::string_view device_type, std::string_view handle, bool blocking = false);

  /// Marks the work queued so far, on the current stream if none is given. It replaces the earlier mark.
  void record();
  void record(const Stream& stream);
  /// Holds back a stream's later work, and not the caller, until the present mark is reached.
  void wait() const;
  void wait(const Stream& stream) const;
  /// Whether the mark has been reached.
  bool query() const;
  /// Waits for the mark, or throws TimeoutError. It rethrows the error of work before the mark.
  void synchronize(Timeout timeout = {}) const;
  /// The milliseconds from this event to `end`. Throws ValueError if either lacks `enable_timing` or was
  /// never recorded, and Error if either is unfinished.
  double elapsed_time(const Event& end) const;
  /// Bytes for `from_ipc_handle`.
  std::string ipc_handle() const;

  /// The flags in effect.
  const EventOptions& options() const { return options_; }
  const Device& device() const { return device_; }
  int rank() const { return rank_; }
  int local_rank() const { return local_rank_; }
  NativeEvent& native() const { return *native_; }

 private:
  Event(Device device, const ProcessRank& process);
  void start(const DeviceKind& kind, const EventOptions& options);

  Device device_;
  int rank_;
  int local_rank_;
  EventOptions options_;
  bool recorded_ = false;
  std::unique_ptr<NativeEvent> native_;
};

/// An event on the device that `choose_device` gives.
Event get_default_event(std::string_view device_type = {}, bool enable_timing = false, bool blocking = false,
                        bool interprocess = false);

}  // namespace holdall
