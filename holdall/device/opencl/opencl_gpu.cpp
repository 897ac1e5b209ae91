#include "holdall/device/opencl/opencl_gpu.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "holdall/base/error.h"
#include "holdall/device/gpu/kernel_types.h"

namespace holdall::detail {
namespace {

constexpr cl_uint kIntel = 0x8086;

// The build joins the kernels into one text.
constexpr const char* kOpenClSource =
#include "opencl_source.inc"
    ;

// Zero if the device does not know the question.
template <class T>
T device_fact(cl_device_id device, cl_device_info question) {
  T answer{};
  return clGetDeviceInfo(device, question, sizeof answer, &answer, nullptr) == CL_SUCCESS ? answer : T{};
}

// OpenCL gives a list's size to one call and its items to another.
template <class Item, class Size, class Ask>
std::vector<Item> list_from(const Ask& ask) {
  Size size = 0;
  if (ask(0, nullptr, &size) != CL_SUCCESS) return {};
  std::vector<Item> items(size);
  if (size != 0 && ask(size, items.data(), nullptr) != CL_SUCCESS) return {};
  return items;
}

template <class Ask>
std::string text_from(const Ask& ask) {
  const auto letters = list_from<char, std::size_t>(ask);
  return {letters.begin(), std::ranges::find(letters, '\0')};
}

std::string name_of_device(cl_device_id device) {
  return text_from([&](auto... rest) { return clGetDeviceInfo(device, CL_DEVICE_NAME, rest...); });
}

bool is_gpu(cl_device_id device) {
  return (device_fact<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
}

bool is_usable(cl_device_id device) {
  return device_fact<cl_device_svm_capabilities>(device, CL_DEVICE_SVM_CAPABILITIES) != 0 &&
         device_fact<cl_uint>(device, CL_DEVICE_ADDRESS_BITS) == 64 &&
         device_fact<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= gpu::kBlockThreads;
}

void find_devices(GpuDriver& driver) {
  std::vector<cl_device_id> usable;
  driver.absence = "no OpenCL driver finds a device; install your GPU's, or pocl-opencl-icd for the CPU";
  for (cl_platform_id platform : list_from<cl_platform_id, cl_uint>(clGetPlatformIDs)) {
    const auto ask = [&](auto... rest) { return clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, rest...); };
    for (cl_device_id device : list_from<cl_device_id, cl_uint>(ask)) {
      if (is_usable(device)) {
        usable.push_back(device);
      } else {
        driver.absence =
            name_of_device(device) + " lacks 64-bit shared virtual memory or blocks of 256 threads";
      }
    }
  }
  std::ranges::stable_partition(usable, is_gpu);
  for (cl_device_id device : usable) driver.gpus.push_back(new OpenClGpu(device));
}

}  // namespace

void check_opencl(cl_int status, const char* action) {
  if (status == CL_SUCCESS) return;
  const bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
                       status == CL_OUT_OF_HOST_MEMORY;
  throw Error(std::string("OpenCL could not ") + action + ": " + (is_full ? "too little memory, " : "") +
              "error " + std::to_string(status));
}

OpenClGpu::OpenClGpu(cl_device_id device)
    : device_(device),
      facts_{.name = name_of_device(device),
             .memory_bytes = device_fact<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
             .largest_block = device_fact<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
             .processors = std::max(device_fact<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1U),
             .is_intel_gpu = is_gpu(device) && device_fact<cl_uint>(device, CL_DEVICE_VENDOR_ID) == kIntel} {}

cl_context OpenClGpu::context() {
  const std::scoped_lock lock(mutex_);
  cl_int status = CL_SUCCESS;
  if (context_ == nullptr) context_ = clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &status);
  check_opencl(status, "open the device");
  return context_;
}

std::size_t OpenClGpu::free_bytes() {
  const std::scoped_lock lock(mutex_);
  return facts_.memory_bytes - used_bytes_;
}

// A driver may wait in a copy from or to memory that it has not pinned itself.
void* OpenClGpu::allocate_pinned(std::size_t bytes) {
  cl_int status = CL_SUCCESS;
  if (mapping_queue_ == nullptr)
    mapping_queue_ = clCreateCommandQueueWithProperties(context(), device_, nullptr, &status);
  check_opencl(status, "make a queue");
  cl_mem buffer = clCreateBuffer(context(), CL_MEM_ALLOC_HOST_PTR, bytes, nullptr, nullptr);
  if (buffer == nullptr) return nullptr;
  void* block = clEnqueueMapBuffer(mapping_queue_, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0,
                                   nullptr, nullptr, nullptr);
  if (block == nullptr) {
    clReleaseMemObject(buffer);
  } else {
    pinned_[block] = buffer;
  }
  return block;
}

void* OpenClGpu::allocate(std::size_t bytes, bool on_host) {
  const std::scoped_lock lock(mutex_);
  if (on_host) return allocate_pinned(bytes);
  // Drivers grant more than there is, and fail when it is used.
  if (bytes > free_bytes() || bytes > facts_.largest_block) return nullptr;
  void* block = clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0);
  if (block == nullptr) return nullptr;
  blocks_[block] = bytes;
  used_bytes_ += bytes;
  ++memory_version_;
  return block;
}

void OpenClGpu::release(void* block, bool on_host) noexcept {
  std::unique_lock lock(mutex_);
  cl_mem pinned = on_host ? pinned_.extract(block).mapped() : nullptr;
  if (!on_host) {
    used_bytes_ -= blocks_.extract(block).mapped();
    ++memory_version_;
  }
  // Every launch so far has named the block, and later ones will not.
  const std::set<cl_command_queue> busy = queues_;
  for (cl_command_queue queue : busy) clRetainCommandQueue(queue);
  lock.unlock();
  for (cl_command_queue queue : busy) {
    clFinish(queue);
    clReleaseCommandQueue(queue);
  }
  if (!on_host) return clSVMFree(context_, block);
  clEnqueueUnmapMemObject(mapping_queue_, pinned, block, 0, nullptr, nullptr);
  clFinish(mapping_queue_);
  clReleaseMemObject(pinned);
}

bool OpenClGpu::holds(const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return false;
  const auto& [start, bytes] = *std::prev(after);
  return gpu::address_of(address) - gpu::address_of(start) < bytes;
}

std::size_t OpenClGpu::sort_scratch_bytes(std::uint32_t count, int) { return radix_scratch_bytes(count); }

std::unique_ptr<GpuQueue> OpenClGpu::make_queue() {
  const std::array<cl_queue_properties, 3> properties{CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
  const std::scoped_lock lock(mutex_);
  cl_int status = CL_SUCCESS;
  cl_command_queue queue = clCreateCommandQueueWithProperties(context(), device_, properties.data(), &status);
  check_opencl(status, "make a queue");
  queues_.insert(queue);
  return wrap_opencl_queue(*this, queue);
}

void OpenClGpu::close(cl_command_queue queue) {
  const std::scoped_lock lock(mutex_);
  queues_.erase(queue);
  clReleaseCommandQueue(queue);
}

std::unique_ptr<GpuQueue> OpenClGpu::borrow_queue(std::uintptr_t) {
  throw ValueError("only CUDA streams can be borrowed: an OpenCL queue belongs to its own context");
}

std::unique_ptr<GpuEvent> OpenClGpu::make_event(const EventOptions& options, std::string_view) {
  return make_opencl_event(options.blocking);
}

void OpenClGpu::compile() {
  cl_int status = CL_SUCCESS;
  const char* source = kOpenClSource;
  cl_program program = clCreateProgramWithSource(context(), 1, &source, nullptr, &status);
  check_opencl(status, "read the kernels");
  if (clBuildProgram(program, 1, &device_, "-w", nullptr, nullptr) == CL_SUCCESS) {
    program_ = program;
    return;
  }
  const std::string report = text_from(
      [&](auto... rest) { return clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, rest...); });
  clReleaseProgram(program);
  throw Error("OpenCL could not compile the kernels for " + facts_.name + ":\n" + report);
}

void OpenClGpu::launch(cl_command_queue queue, const char* name, std::size_t blocks, const void* job,
                       std::size_t bytes) {
  // A kernel holds its arguments until it is queued.
  const std::scoped_lock lock(mutex_);
  if (program_ == nullptr) compile();
  Kernel& kernel = kernels_[name];
  cl_int status = CL_SUCCESS;
  if (kernel.handle == nullptr) kernel.handle = clCreateKernel(program_, name, &status);
  check_opencl(status, "find a kernel");
  if (kernel.memory_version != memory_version_) {
    // The driver cannot see the addresses inside a job.
    std::vector<void*> reachable;
    reachable.reserve(blocks_.size());
    for (const auto& [block, size] : blocks_) reachable.push_back(block);
    check_opencl(
        clSetKernelExecInfo(kernel.handle, CL_KERNEL_EXEC_INFO_SVM_PTRS, reachable.size() * sizeof(void*),
                            static_cast<const void*>(reachable.data())),
        "give a kernel its memory");
    kernel.memory_version = memory_version_;
  }
  check_opencl(clSetKernelArg(kernel.handle, 0, bytes, job), "give a kernel its job");
  const std::size_t block_threads = gpu::kBlockThreads;
  const std::size_t threads = blocks * block_threads;
  check_opencl(
      clEnqueueNDRangeKernel(queue, kernel.handle, 1, nullptr, &threads, &block_threads, 0, nullptr, nullptr),
      "start a kernel");
}

}  // namespace holdall::detail

void holdall_opencl_driver_2(holdall::detail::GpuDriver& driver) { holdall::detail::find_devices(driver); }
