// The runtime's functions, for three devices of 256 MiB.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulated_cuda/simulation.h"

using namespace holdall::simulation;
using Time = std::chrono::steady_clock::time_point;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  int device = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> work;
  std::size_t queued = 0;
  std::size_t done = 0;
  bool is_closed = false;
  std::thread thread;

  void run() {
    std::unique_lock lock(mutex);
    while (changed.wait(lock, [&] { return is_closed || !work.empty(); }), !work.empty()) {
      const std::function<void()> next = std::move(work.front());
      work.pop_front();
      lock.unlock();
      next();
      lock.lock();
      ++done;
      changed.notify_all();
    }
  }

  void finish() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&, end = queued] { return done >= end; });
  }
};

struct CUevent_st {
  int device = 0;
  unsigned flags = 0;
  std::mutex mutex;
  std::shared_future<Time> mark;

  std::shared_future<Time> latest() {
    const std::scoped_lock lock(mutex);
    return mark;
  }
};

namespace {

constexpr int kDevices = 3;
constexpr std::size_t kMemory = std::size_t{256} << 20;

struct Allocation {
  std::size_t bytes = 0;
  int device = 0;
};

struct Machine {
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  std::set<void*> pinned;
  std::map<cudaStream_t, std::shared_ptr<CUstream_st>> streams;
};

Machine& machine = *new Machine;  // NOLINT(bugprone-throwing-static-initialization)
thread_local int current_device = 0;
thread_local bool is_in_host_function = false;
thread_local std::size_t waits = 0;
thread_local bool lags = false;
thread_local std::vector<std::pair<void*, std::string>> late_copies;

void count_wait() {
  if (is_in_host_function) crash("a host function called CUDA");
  ++waits;
}

bool is_reached(const std::shared_future<Time>& mark) {
  return !mark.valid() || mark.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

cudaError_t holdall::simulation::enqueue(cudaStream_t stream, std::function<void()> work) {
  if (is_in_host_function) return cudaErrorNotPermitted;
  if (stream == nullptr) return work(), cudaSuccess;
  if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
  const std::scoped_lock lock(stream->mutex);
  stream->work.push_back(std::move(work));
  ++stream->queued;
  stream->changed.notify_all();
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  return (text = "simulated error " + std::to_string(error)).c_str();
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }

cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  if (is_in_host_function) return cudaErrorNotPermitted;
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  return current_device = device, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {.name = "Simulated GPU", .totalGlobalMem = kMemory};
  properties->multiProcessorCount = 1;
  properties->major = std::getenv("HOLDALL_SIMULATE_AN_OLD_CARD") == nullptr ? 8 : 6;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::scoped_lock lock(machine.mutex);
  *free = *total = kMemory;
  for (const auto& [start, its] : machine.allocations) *free -= its.device == current_device ? its.bytes : 0;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  if (posix_memalign(block, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  // As floats these are NaN, and as positions far out of range.
  std::memset(*block, 0xFF, bytes);
  const std::scoped_lock lock(machine.mutex);
  machine.pinned.insert(*block);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  std::size_t free = 0;
  std::size_t total = 0;
  cudaMemGetInfo(&free, &total);
  if (bytes > free || cudaMallocHost(block, bytes) != cudaSuccess) return cudaErrorMemoryAllocation;
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(*block) | kDeviceBit;
  const std::scoped_lock lock(machine.mutex);
  machine.allocations[address] = {bytes, current_device};
  *block = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) {
  const std::scoped_lock lock(machine.mutex);
  machine.pinned.erase(block);
  return std::free(block), cudaSuccess;
}

cudaError_t cudaFree(void* block) {
  if (const std::scoped_lock lock(machine.mutex);
      machine.allocations.erase(reinterpret_cast<std::uintptr_t>(block)) == 0)
    crash("cudaFree got a stray address");
  return cudaFreeHost(on_either_side(block));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  *attributes = {.type = host_counts_as_device() ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
  const std::scoped_lock lock(machine.mutex);
  const auto after = machine.allocations.upper_bound(address);
  if (after == machine.allocations.begin()) return cudaSuccess;
  const auto& [start, its] = *std::prev(after);
  if (address - start < its.bytes) *attributes = {.type = cudaMemoryTypeDevice, .device = its.device};
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const auto made = std::make_shared<CUstream_st>();
  made->device = current_device;
  made->thread = std::thread(&CUstream_st::run, made.get());
  const std::scoped_lock lock(machine.mutex);
  machine.streams[*stream = made.get()] = made;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  enqueue(stream, [stream] {
    const std::scoped_lock lock(stream->mutex);
    stream->is_closed = true;
  });
  stream->thread.join();
  const std::scoped_lock lock(machine.mutex);
  machine.streams.erase(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream == nullptr) return cudaSuccess;
  const std::scoped_lock lock(stream->mutex);
  return stream->done == stream->queued ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  count_wait();
  if (stream != nullptr) stream->finish();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  count_wait();
  std::unique_lock lock(machine.mutex);
  const auto streams = machine.streams;
  lock.unlock();
  for (const auto& [handle, stream] : streams) {
    if (stream->device == current_device) stream->finish();
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (const std::scoped_lock lock(machine.mutex); lags && machine.pinned.contains(to)) {
    late_copies.emplace_back(to, std::string(static_cast<const char*>(on_either_side(from)), bytes));
    return cudaSuccess;
  }
  return enqueue(stream, [=] { std::memcpy(on_either_side(to), on_either_side(from), bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(on_device(to), value, bytes); });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3, void** arguments, std::size_t,
                             cudaStream_t stream) {
  if (kernel == nullptr) return cudaErrorInvalidDeviceFunction;
  if (grid.x == 0 || grid.x > INT32_MAX) return cudaErrorInvalidConfiguration;
  return enqueue(stream, [blocks = grid.x, thread = reinterpret_cast<Kernel>(const_cast<void*>(kernel))(
                                               arguments[0])] { run_grid(blocks, thread); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return enqueue(stream, [=] {
    is_in_host_function = true;
    function(data);
    is_in_host_function = false;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  if ((flags & cudaEventInterprocess) != 0 && (flags & cudaEventDisableTiming) == 0)
    return cudaErrorInvalidValue;
  *event = new CUevent_st{current_device, flags};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != current_device) return cudaErrorInvalidResourceHandle;
  const auto reached = std::make_shared<std::promise<Time>>();
  const std::scoped_lock lock(event->mutex);
  event->mark = reached->get_future().share();
  return enqueue(stream, [reached] { reached->set_value(std::chrono::steady_clock::now()); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto mark = event->latest();
  return is_reached(mark) ? cudaSuccess : enqueue(stream, [mark] { mark.wait(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return is_reached(event->latest()) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  count_wait();
  if (const auto mark = event->latest(); mark.valid()) mark.wait();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto first = start->latest();
  const auto last = end->latest();
  if (((start->flags | end->flags) & cudaEventDisableTiming) != 0 || !first.valid() || !last.valid())
    return cudaErrorInvalidResourceHandle;
  if (!is_reached(first) || !is_reached(last)) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(last.get() - first.get()).count();
  return cudaSuccess;
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t*, cudaEvent_t) { return cudaErrorNotSupported; }

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t*, cudaIpcEventHandle_t) { return cudaErrorNotSupported; }

/// For tests: how often this thread has waited for a device.
[[gnu::visibility("default")]] std::size_t holdall_simulated_waits() { return waits; }

/// For tests: what this thread copies to pinned memory on the null stream arrives only when this is turned
/// off.
[[gnu::visibility("default")]] void holdall_simulated_lag(bool is_on) {
  lags = is_on;
  for (const auto& [to, bytes] : std::exchange(late_copies, {}))
    std::ranges::copy(bytes, static_cast<char*>(to));
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
