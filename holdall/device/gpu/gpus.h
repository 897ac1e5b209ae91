// Internal: the GPUs of this machine, as the kinds cuda, opencl and xpu.
#pragma once

#include "holdall/device/gpu/driver.h"

namespace holdall::detail {

/// Its plug-in is loaded when its devices are first counted.
DeviceKind gpu_kind(const std::string& name);

bool is_gpu_kind(std::string_view name);

/// Throws ValueError if there is no such GPU.
Gpu& gpu_at(const Device& device);
/// It also throws ValueError if this build's kernels cannot run there.
Gpu& gpu_for_kernels(const Device& device);

/// Drivers do not survive a fork. In a child, nothing of the parent's may be used or freed.
bool gpus_stayed_with_parent();
void refuse_forked_gpus();

}  // namespace holdall::detail
