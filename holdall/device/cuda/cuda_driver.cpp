// The CUDA plug-in. It has its own copy of the runtime, and shares the devices' primary contexts with others.
#include <cstring>
#include <utility>

#include "holdall/device/cuda/architectures.h"
#include "holdall/device/cuda/cuda_calls.h"
#include "holdall/device/cuda/cuda_code.h"
#include "holdall/device/gpu/kernel_types.h"

namespace holdall::detail {
namespace {

// Turns "not ready" into false.
template <class Query>
bool is_ready(int index, const Query& query) {
  bool ready = true;
  call_cuda(index, "finish its work", [&] {
    const cudaError_t status = query();
    ready = status != cudaErrorNotReady;
    if (!ready) cudaGetLastError();
    return ready ? status : cudaSuccess;
  });
  return ready;
}

class CudaQueue final : public GpuQueue {
 public:
  explicit CudaQueue(int index) : index_(index), is_own_(true) {
    call_cuda(index_, "make a stream",
              [&] { return cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking); });
  }
  CudaQueue(int index, cudaStream_t stream) : index_(index), stream_(stream) {}
  ~CudaQueue() override {
    if (!is_own_) return;
    const OnCudaDevice scope(index_);
    cudaStreamDestroy(stream_);
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;

  void copy(void* to, const void* from, std::size_t bytes) override {
    call_cuda(index_, "copy memory",
              [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_); });
  }

  void zero(void* to, std::size_t bytes) override {
    call_cuda(index_, "clear memory", [&] { return cudaMemsetAsync(to, 0, bytes, stream_); });
  }

  void launch(const char* kernel, std::size_t blocks, const void* job, std::size_t) override {
    void* argument = const_cast<void*>(job);
    call_cuda(index_, "start a kernel", [&] {
      return cudaLaunchKernel(cuda_kernel(kernel), dim3(blocks), dim3(gpu::kBlockThreads), &argument, 0,
                              stream_);
    });
  }

  void sort(const SortJob& job) override {
    SortJob its = job;
    call_cuda(index_, "sort", [&] { return cuda_sort(its, stream_); });
  }

  void run_on_host(std::function<void()> work, NativeStream& helper) override {
    struct Call {
      std::function<void()> work;
      NativeStream* helper;
    };
    const auto run = [](void* data) {
      auto* call = static_cast<Call*>(data);
      call->work();
      // Freeing what the work holds may call CUDA, which this thread must not.
      call->helper->enqueue([call] { delete call; });
    };
    auto call = std::make_unique<Call>(Call{std::move(work), &helper});
    call_cuda(index_, "queue host work", [&] { return cudaLaunchHostFunc(stream_, run, call.get()); });
    std::ignore = call.release();
  }

  bool query() override {
    return is_ready(index_, [&] { return cudaStreamQuery(stream_); });
  }

  void finish() override {
    call_cuda(index_, "finish its work", [&] { return cudaStreamSynchronize(stream_); });
  }

  std::uintptr_t handle() const override { return reinterpret_cast<std::uintptr_t>(stream_); }
  cudaStream_t stream() const { return stream_; }
  int index() const { return index_; }

 private:
  int index_;
  cudaStream_t stream_ = nullptr;
  bool is_own_ = false;
};

class CudaEvent final : public GpuEvent {
 public:
  CudaEvent(int index, const EventOptions& options, std::string_view handle) : index_(index) {
    if (!handle.empty()) {
      cudaIpcEventHandle_t bytes{};
      if (handle.size() != sizeof bytes) throw ValueError("this is not the handle of a CUDA event");
      std::memcpy(&bytes, handle.data(), sizeof bytes);
      call_cuda(index_, "open the event", [&] { return cudaIpcOpenEventHandle(&event_, bytes); });
      return;
    }
    const unsigned flags = (options.enable_timing ? 0 : cudaEventDisableTiming) |
                           (options.blocking ? cudaEventBlockingSync : 0) |
                           (options.interprocess ? cudaEventInterprocess : 0);
    call_cuda(index_, "make an event", [&] { return cudaEventCreateWithFlags(&event_, flags); });
  }
  ~CudaEvent() override {
    const OnCudaDevice scope(index_);
    cudaEventDestroy(event_);
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void record(GpuQueue& queue) override {
    call_cuda(index_, "record an event",
              [&] { return cudaEventRecord(event_, static_cast<CudaQueue&>(queue).stream()); });
  }

  void hold_back(GpuQueue& queue) override {
    const auto& its = static_cast<CudaQueue&>(queue);
    call_cuda(its.index(), "wait for an event", [&] { return cudaStreamWaitEvent(its.stream(), event_, 0); });
  }

  bool query() override {
    return is_ready(index_, [&] { return cudaEventQuery(event_); });
  }

  void finish() override {
    call_cuda(index_, "finish its work", [&] { return cudaEventSynchronize(event_); });
  }

  double milliseconds_to(GpuEvent& end) override {
    float milliseconds = 0;
    call_cuda(index_, "time two events", [&] {
      return cudaEventElapsedTime(&milliseconds, event_, static_cast<CudaEvent&>(end).event_);
    });
    return milliseconds;
  }

  std::string ipc_handle() override {
    cudaIpcEventHandle_t bytes{};
    call_cuda(index_, "share an event", [&] { return cudaIpcGetEventHandle(&bytes, event_); });
    return {reinterpret_cast<const char*>(&bytes), sizeof bytes};
  }

 private:
  int index_;
  cudaEvent_t event_ = nullptr;
};

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int index) : index_(index) {
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, index), "describe a device");
    int driver = 0;
    check_cuda(cudaDriverGetVersion(&driver), "tell the driver's version");
    // Asking the device for a kernel would make a context, and so take memory, on each one.
    const int architecture = properties.major * 10 + properties.minor;
    facts_ = {.name = properties.name,
              .memory_bytes = properties.totalGlobalMem,
              .largest_block = properties.totalGlobalMem,
              .processors = static_cast<std::size_t>(properties.multiProcessorCount),
              .obstacle = why_no_code_for(architecture, cuda_architectures(), driver >= CUDART_VERSION)};
  }

  const GpuFacts& facts() const override { return facts_; }

  std::size_t free_bytes() override {
    std::size_t free = 0;
    std::size_t total = 0;
    call_cuda(index_, "measure its memory", [&] { return cudaMemGetInfo(&free, &total); });
    return free;
  }

  void* allocate(std::size_t bytes, bool on_host) override {
    void* block = nullptr;
    call_cuda(index_, "allocate memory", [&] {
      const cudaError_t status = on_host ? cudaMallocHost(&block, bytes) : cudaMalloc(&block, bytes);
      if (status != cudaErrorMemoryAllocation) return status;
      cudaGetLastError();
      block = nullptr;
      return cudaSuccess;
    });
    return block;
  }

  void release(void* block, bool on_host) noexcept override {
    const OnCudaDevice scope(index_);
    cudaDeviceSynchronize();
    on_host ? cudaFreeHost(block) : cudaFree(block);
  }

  bool holds(const void* address) override {
    cudaPointerAttributes its{};
    call_cuda(index_, "look up an address", [&] { return cudaPointerGetAttributes(&its, address); });
    return its.type == cudaMemoryTypeManaged || (its.type == cudaMemoryTypeDevice && its.device == index_);
  }

  std::size_t sort_scratch_bytes(std::uint32_t count, int bits) override {
    SortJob job{.count = count, .bits = bits};
    call_cuda(index_, "plan a sort", [&] { return cuda_sort(job, nullptr); });
    return job.scratch_bytes;
  }

  std::unique_ptr<GpuQueue> make_queue() override { return std::make_unique<CudaQueue>(index_); }

  std::unique_ptr<GpuQueue> borrow_queue(std::uintptr_t handle) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): other libraries give their streams as numbers
    return std::make_unique<CudaQueue>(index_, reinterpret_cast<cudaStream_t>(handle));
  }

  std::unique_ptr<GpuEvent> make_event(const EventOptions& options, std::string_view handle) override {
    return std::make_unique<CudaEvent>(index_, options, handle);
  }

 private:
  int index_;
  GpuFacts facts_;
};

std::string why_absent(cudaError_t status) {
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "the NVIDIA driver finds no GPU";
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int version = 0;
  cudaDriverGetVersion(&version);
  const auto name = [](int its) {
    return std::to_string(its / 1000) + '.' + std::to_string(its % 1000 / 10);
  };
  if (version == 0) return "the NVIDIA driver is not installed";
  return "the NVIDIA driver serves CUDA " + name(version) + ", and this build needs " + name(CUDART_VERSION);
}

}  // namespace
}  // namespace holdall::detail

void holdall_cuda_driver_2(holdall::detail::GpuDriver& driver) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  driver.absence = holdall::detail::why_absent(status);
  for (int index = 0; status == cudaSuccess && index < count; ++index)
    driver.gpus.push_back(new holdall::detail::CudaGpu(index));
}
