// Internal: the thin interface that the CUDA and OpenCL plug-ins fill. Failures are thrown as Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "holdall/device/registry.h"

namespace holdall::detail {

/// A stable sort of pairs by the low `bits` bits of their keys. The inputs stay as they are.
struct SortJob {
  const std::uint32_t* keys = nullptr;
  const std::uint64_t* values = nullptr;
  std::uint32_t* sorted_keys = nullptr;
  std::uint64_t* sorted_values = nullptr;
  std::uint32_t count = 0;
  int bits = 32;
  void* scratch = nullptr;
  std::size_t scratch_bytes = 0;
};

/// Work in order. Only `finish` waits, and memory must last until the work on it is done.
class GpuQueue {
 public:
  virtual ~GpuQueue() = default;

  /// Either side may be the host's memory.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void zero(void* to, std::size_t bytes) = 0;
  /// A kernel takes one struct by value, and runs in blocks of `kBlockThreads`.
  virtual void launch(const char* kernel, std::size_t blocks, const void* job, std::size_t job_bytes) = 0;
  virtual void sort(const SortJob& job) = 0;
  /// `work` does not throw. `helper` is a CPU stream, for what the driver's own threads must not do.
  virtual void run_on_host(std::function<void()> work, NativeStream& helper) = 0;
  virtual bool query() = 0;
  virtual void finish() = 0;
  /// The cudaStream_t or cl_command_queue.
  virtual std::uintptr_t handle() const = 0;
};

class GpuEvent {
 public:
  virtual ~GpuEvent() = default;

  virtual void record(GpuQueue& queue) = 0;
  virtual void hold_back(GpuQueue& queue) = 0;
  virtual bool query() = 0;
  virtual void finish() = 0;
  virtual double milliseconds_to(GpuEvent& end) = 0;
  virtual std::string ipc_handle() = 0;
};

struct GpuFacts {
  std::string name;
  std::size_t memory_bytes = 0;
  /// Of one allocation.
  std::size_t largest_block = 0;
  /// Multiprocessors or compute units.
  std::size_t processors = 1;
  bool is_intel_gpu = false;
  /// Why it cannot run the kernels. Empty if it can. Its memory, streams and events work either way.
  std::string obstacle;
};

/// One device. It lasts as long as the process, and threads may share it.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const GpuFacts& facts() const = 0;
  /// At most this much can still be allocated.
  virtual std::size_t free_bytes() = 0;
  /// Null if there is no room. `on_host` asks for host memory that copies reach without waiting.
  virtual void* allocate(std::size_t bytes, bool on_host) = 0;
  /// Waits for the device first.
  virtual void release(void* block, bool on_host) noexcept = 0;
  /// Whether kernels on this device may use the address.
  virtual bool holds(const void* address) = 0;
  virtual std::size_t sort_scratch_bytes(std::uint32_t count, int bits) = 0;

  virtual std::unique_ptr<GpuQueue> make_queue() = 0;
  virtual std::unique_ptr<GpuQueue> borrow_queue(std::uintptr_t handle) = 0;
  /// With a handle, the event of another process.
  virtual std::unique_ptr<GpuEvent> make_event(const EventOptions& options, std::string_view handle = {}) = 0;
};

/// What a plug-in found on this machine.
struct GpuDriver {
  std::vector<Gpu*> gpus;
  /// Why there may be none.
  std::string absence;
};

}  // namespace holdall::detail

/// What the plug-ins export. The number rises with any change to this file.
extern "C" [[gnu::visibility("default")]] void holdall_cuda_driver_2(holdall::detail::GpuDriver& driver);
extern "C" [[gnu::visibility("default")]] void holdall_opencl_driver_2(holdall::detail::GpuDriver& driver);
