// Internal: what a stream knows, so that an event can be made from it without a search.
#pragma once

#include "holdall/base/rank.h"
#include "holdall/device/stream.h"

namespace holdall {

struct Stream::State {
  Device device;
  const DeviceKind* kind = nullptr;
  ProcessRank process;
  std::unique_ptr<NativeStream> native;
};

}  // namespace holdall
