#pragma once

#include <string>

namespace holdall {

struct Device {
  /// The name of a registered kind, such as "cpu" or "cuda".
  std::string type = "cpu";
  int index = 0;

  bool operator==(const Device&) const = default;
};

/// Such as "cuda:1".
std::string to_string(const Device& device);

struct EventOptions {
  /// Allows `elapsed_time`.
  bool enable_timing = false;
  /// A thread that waits for the event sleeps. Otherwise it spins first, and so wakes sooner.
  bool blocking = false;
  /// Allows `ipc_handle`. It excludes timing, on every kind of device.
  bool interprocess = false;

  bool operator==(const EventOptions&) const = default;
};

}  // namespace holdall
