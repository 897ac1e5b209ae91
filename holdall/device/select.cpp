#include "holdall/device/select.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/log.h"
#include "holdall/base/number_in.h"
#include "holdall/base/rank.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

const DeviceKind* find_kind(std::string_view name, std::span<const DeviceKind> kinds) {
  const auto found = std::ranges::find(kinds, name, &DeviceKind::name);
  return found == kinds.end() ? nullptr : &*found;
}

std::optional<int> index_in(std::string_view request) {
  const std::size_t colon = request.find(':');
  if (colon == std::string_view::npos) return {};
  const std::optional<int> index = number_in<int>(request.substr(colon + 1));
  if (!index || *index < 0)
    fail("the device {} needs a whole number from 0 on after its colon", quote(request));
  return index;
}

Device select_named(std::string_view request, std::span<const DeviceKind> kinds, const Warn& warn) {
  const std::string_view name = request.substr(0, request.find(':'));
  const DeviceKind* kind = find_kind(name, kinds);
  if (kind == nullptr) {
    std::vector<std::string> names;
    for (const DeviceKind& known : kinds) names.push_back(known.name);
    fail("there is no device kind {}; there are {}{}", quote(name), join(names), suggestion(name, names));
  }
  const std::optional<int> index = index_in(request);
  const int count = kind->count();
  if (count <= 0) {
    const std::string why = kind->why_absent();
    if (!warn) fail("there is no {} device{}", name, why.empty() ? "" : ": " + why);
    warn(fmt::format("there is no {} device{}, so the CPU is used", name,
                     why.empty() ? "" : " (" + why + ')'));
    return {};
  }
  if (index && *index >= count)
    fail("there is no device {}: the last that this process sees is {}:{}", quote(request), name, count - 1);
  if (index) return {kind->name, *index};
  return {kind->name, known_local_rank().value_or(rank_from_environment().rank) % count};
}

}  // namespace

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  std::unique_lock lock(mutex);
  if (!given.insert(message).second) return;
  lock.unlock();
  log(LogLevel::warning, message);
}

void check_kind_name(std::string_view name) {
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    fail("a device kind's name needs lower-case letters, digits and _, not {}", quote(name));
}

Device select_device(std::string_view request, std::span<const DeviceKind> kinds, const Warn& warn) {
  if (!request.empty()) return select_named(request, kinds, warn);
  if (const char* chosen = std::getenv("TORCH_DEVICE"); chosen != nullptr && *chosen != '\0') {
    try {
      return select_named(chosen, kinds, warn);
    } catch (const ValueError& error) {
      fail("TORCH_DEVICE: {}", error.what());
    }
  }
  for (const char* name : {"xpu", "cuda", "mps"}) {
    const DeviceKind* kind = find_kind(name, kinds);
    if (kind != nullptr && kind->count() > 0) return select_named(name, kinds, warn);
  }
  return {};
}

EventOptions select_flags(const EventOptions& wanted, const DeviceKind& kind, const Warn& warn) {
  if (wanted.enable_timing && wanted.interprocess)
    fail("an event cannot have both enable_timing and interprocess");
  const auto grant = [&](bool EventOptions::* flag, const char* name) {
    if (wanted.*flag && !(kind.flags.*flag))
      warn(fmt::format("{} events cannot have {}, so it is off", kind.name, name));
    return wanted.*flag && kind.flags.*flag;
  };
  return {grant(&EventOptions::enable_timing, "enable_timing"), grant(&EventOptions::blocking, "blocking"),
          grant(&EventOptions::interprocess, "interprocess")};
}

}  // namespace holdall::detail
