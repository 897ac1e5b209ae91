#include "holdall/device/registry.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/device/cpu/cpu_event.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/device/select.h"

namespace holdall {
namespace {

struct Registry {
  std::mutex mutex;
  // A replaced kind stays, so that references to it do. The last of a name counts.
  std::deque<DeviceKind> kinds = {
      detail::cpu_kind(),
      detail::gpu_kind("cuda"),
      detail::gpu_kind("xpu"),
      {.name = "mps", .count = [] { return 0; }, .absence = "it is for Python only, through PyTorch"},
      detail::gpu_kind("opencl")};
};

Registry& registry() {
  // Never destroyed, as streams in static objects may outlive it otherwise.
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

std::string NativeEvent::ipc_handle() { detail::fail<Error>("this kind of event gives no handle"); }

void register_device_kind(DeviceKind kind) {
  detail::check_kind_name(kind.name);
  if (!kind.count || !kind.make_stream || !kind.make_event || (kind.flags.interprocess && !kind.open_event)) {
    detail::fail(
        "the device kind {} needs count, make_stream and make_event, and open_event for interprocess",
        kind.name);
  }
  for (const DeviceKind& known : device_kinds()) {
    if (known.name == kind.name && known.count() > 0)
      detail::fail("the device kind {} is already registered", kind.name);
  }
  const std::scoped_lock lock(registry().mutex);
  registry().kinds.push_back(std::move(kind));
}

std::vector<DeviceKind> device_kinds() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<DeviceKind> current;
  for (const DeviceKind& kind : registry().kinds) {
    const auto replaced = std::ranges::find(current, kind.name, &DeviceKind::name);
    (replaced == current.end() ? current.emplace_back() : *replaced) = kind;
  }
  return current;
}

Device choose_device(std::string_view request) {
  return detail::select_device(request, device_kinds(), detail::warn_once);
}

Device require_device(std::string_view request) {
  return detail::select_device(request, device_kinds(), nullptr);
}

std::string describe_device(const Device& device) {
  if (!detail::is_gpu_kind(device.type)) return {};
  const detail::GpuFacts& facts = detail::gpu_at(device).facts();
  return fmt::format("{}, {}{}", facts.name, detail::format_bytes(facts.memory_bytes),
                     facts.obstacle.empty() ? "" : "; not for tables, as " + facts.obstacle);
}

const DeviceKind& detail::registered_kind(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto& kinds = registry().kinds;
  const auto found = std::ranges::find(kinds.rbegin(), kinds.rend(), name, &DeviceKind::name);
  if (found == kinds.rend()) fail("there is no device kind {}", quote(name));
  return *found;
}

}  // namespace holdall
