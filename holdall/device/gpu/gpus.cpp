#include "holdall/device/gpu/gpus.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "holdall/base/fail.h"
#include "holdall/base/fork.h"
#include "holdall/base/plugin.h"
#include "holdall/device/gpu/gpu_stream.h"

namespace holdall::detail {
namespace {

constexpr int kNoGpuYet = -1;
std::atomic<int> gpu_fork_depth = kNoGpuYet;

const GpuDriver* load_driver(const char* plugin, const char* entry, const char* packages) {
  auto* driver = new GpuDriver;
  try {
    refuse_forked_gpus();
    reinterpret_cast<decltype(&holdall_cuda_driver_2)>(plugin_entry(plugin, entry, packages))(*driver);
  } catch (const Error& error) {
    *driver = {.absence = error.what()};
  }
  if (!driver->gpus.empty()) gpu_fork_depth = fork_depth();
  return driver;
}

const GpuDriver& driver_of(std::string_view kind);

const GpuDriver* find_intel_gpus() {
  auto* driver = new GpuDriver{.absence = "OpenCL finds no Intel GPU; its driver is intel-opencl-icd"};
  // Every default event asks for these, and loading the OpenCL drivers is slow.
  if (access("/dev/dri", F_OK) != 0 && access("/dev/dxg", F_OK) != 0) return driver;
  std::ranges::copy_if(driver_of("opencl").gpus, std::back_inserter(driver->gpus),
                       [](const Gpu* gpu) { return gpu->facts().is_intel_gpu; });
  return driver;
}

// They are never destroyed, as a driver may shut down before static objects do.
const GpuDriver& driver_of(std::string_view kind) {
  if (kind == "cuda") {
    static const GpuDriver* const cuda = load_driver("cuda", "holdall_cuda_driver_2", "the CUDA toolkit");
    return *cuda;
  }
  if (kind == "opencl") {
    static const GpuDriver* const opencl =
        load_driver("opencl", "holdall_opencl_driver_2", "ocl-icd-opencl-dev");
    return *opencl;
  }
  static const GpuDriver* const intel = find_intel_gpus();
  return *intel;
}

}  // namespace

DeviceKind gpu_kind(const std::string& name) {
  const auto open_event = [](const Device& device, const EventOptions& options, std::string_view handle) {
    if (handle.empty()) fail("the event's handle is empty");
    return make_gpu_event(gpu_at(device).make_event(options, handle));
  };
  return {.name = name,
          .count = [name] { return static_cast<int>(driver_of(name).gpus.size()); },
          .absence = "no driver or no device was found",
          .flags = {.enable_timing = true, .blocking = true, .interprocess = name == "cuda"},
          .make_stream =
              [](const Device& device) {
                Gpu& gpu = gpu_at(device);
                return std::make_unique<GpuStream>(gpu, gpu.make_queue(), false);
              },
          .make_event =
              [](const Device& device, const EventOptions& options) {
                return make_gpu_event(gpu_at(device).make_event(options));
              },
          .open_event = open_event,
          .explain_absence = [name] { return driver_of(name).absence; }};
}

bool is_gpu_kind(std::string_view name) { return name == "cuda" || name == "opencl" || name == "xpu"; }

Gpu& gpu_at(const Device& device) {
  if (!is_gpu_kind(device.type)) fail("this needs a cuda, opencl or xpu device, not {}", to_string(device));
  refuse_forked_gpus();
  const GpuDriver& driver = driver_of(device.type);
  if (driver.gpus.empty()) fail("there is no {} device: {}", device.type, driver.absence);
  if (device.index < 0 || device.index >= std::ssize(driver.gpus)) {
    fail("there is no device {}: the last that this process sees is {}:{}", to_string(device), device.type,
         driver.gpus.size() - 1);
  }
  return *driver.gpus[device.index];
}

Gpu& gpu_for_kernels(const Device& device) {
  Gpu& gpu = gpu_at(device);
  if (const GpuFacts& facts = gpu.facts(); !facts.obstacle.empty())
    fail("tables cannot lie on {} ({}), as {}", to_string(device), facts.name, facts.obstacle);
  return gpu;
}

bool gpus_stayed_with_parent() { return gpu_fork_depth != kNoGpuYet && gpu_fork_depth != fork_depth(); }

void refuse_forked_gpus() {
  if (gpus_stayed_with_parent())
    fail<Error>("the GPUs belong to the parent of this forked process; start the process by spawning it");
}

}  // namespace holdall::detail
