// The table of device kinds, and what a new kind provides. See docs/events.md.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/device/device.h"

namespace holdall {

/// Unset means the kind's own limit, which is none for work in this process.
using Timeout = std::optional<std::chrono::nanoseconds>;

class NativeStream {
 public:
  virtual ~NativeStream() = default;

  /// Runs host work after all that was queued before.
  virtual void enqueue(std::function<void()> work) = 0;
  virtual bool query() = 0;
  /// False if the time ran out.
  virtual bool synchronize(Timeout timeout) = 0;
};

/// `Event` checks the arguments first, so streams and other events are of this one's kind.
class NativeEvent {
 public:
  virtual ~NativeEvent() = default;

  virtual void record(NativeStream& stream) = 0;
  virtual void wait(NativeStream& stream) = 0;
  /// True before the first `record`.
  virtual bool query() = 0;
  /// False if the time ran out.
  virtual bool synchronize(Timeout timeout) = 0;
  /// In milliseconds. Both events are timed and finished.
  virtual double elapsed_time(NativeEvent& end) = 0;
  /// Only a kind that has `interprocess` needs this.
  virtual std::string ipc_handle();
};

struct DeviceKind {
  /// Lower-case letters, digits and `_`.
  std::string name;
  /// How many devices this process can see.
  std::function<int()> count;
  /// Why there may be none, for messages.
  std::string absence;
  /// The flags that its events have.
  EventOptions flags;
  std::function<std::unique_ptr<NativeStream>(const Device&)> make_stream;
  std::function<std::unique_ptr<NativeEvent>(const Device&, const EventOptions&)> make_event;
  /// Only a kind that has `interprocess` needs this.
  std::function<std::unique_ptr<NativeEvent>(const Device&, const EventOptions&, std::string_view handle)>
      open_event;
  /// Optional: says more than `absence`, once `count` has found no device.
  std::function<std::string()> explain_absence;

  std::string why_absent() const { return explain_absence ? explain_absence() : absence; }
};

/// Adds a kind, or replaces one that has no device here.
void register_device_kind(DeviceKind kind);

/// Every known kind, present or not.
std::vector<DeviceKind> device_kinds();

/// The device for "cuda", "cuda:1" and the like. Without an index, local ranks take the visible devices in
/// turn. An empty `request` means the variable TORCH_DEVICE, or else the first of xpu, cuda, mps and cpu that
/// is present. A known but absent kind gives the CPU, with one warning. An unknown one is a ValueError.
Device choose_device(std::string_view request = {});
/// Like `choose_device`, but an absent kind is a ValueError that says why.
Device require_device(std::string_view request);

/// A GPU's name and memory, and why it can hold no tables if so, for people. Empty for other devices.
std::string describe_device(const Device& device);

}  // namespace holdall
