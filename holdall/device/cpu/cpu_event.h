// Internal: events on the CPU.
#pragma once

#include "holdall/device/registry.h"

namespace holdall::detail {

DeviceKind cpu_kind();

}  // namespace holdall::detail
