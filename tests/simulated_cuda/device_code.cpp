// The kernels' CUDA build as C++, and a stand-in for CUB's sort.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "holdall/base/dtype.h"
#include "holdall/device/cuda/cuda_code.h"
#include "tests/simulated_cuda/simulation.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
#undef __global__
#undef __device__
#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#define __global__ inline
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx simulation::thread_place
#define blockIdx simulation::block_place
#define gridDim simulation::grid_size
#define AT(type, address) (static_cast<type*>(simulation::on_device(address)))

namespace holdall::detail::gpu {
namespace {

void __syncthreads() { simulation::meet(true); }
unsigned atomicAdd(unsigned* sum, unsigned value) { return std::exchange(*sum, *sum + value); }
unsigned atomicCAS(unsigned* word, unsigned expected, unsigned value) {
  return std::exchange(*word, *word == expected ? value : *word);
}
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
std::uint16_t __ushort_as_half(std::uint16_t bits) { return bits; }
std::uint16_t __half_as_ushort(std::uint16_t bits) { return bits; }
float __half2float(std::uint16_t bits) { return fp16_to_float(bits); }
std::uint16_t __float2half_rn(float value) { return float_to_fp16(value); }

float __shfl_xor_sync(unsigned, float value, int distance) {
  static std::array<float, 1024> offered;
  offered.at(threadIdx.x) = value;
  simulation::meet(false);
  const float taken = offered.at(threadIdx.x ^ distance);
  simulation::meet(false);
  return taken;
}

}  // namespace
}  // namespace holdall::detail::gpu
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)

#include "holdall/embedding/gpu/forward.cl"
#include "holdall/embedding/gpu/optimizers.cl"

namespace holdall::detail {
namespace {

template <class Job>
std::function<void()> bind_job(void (*kernel)(Job), const void* job) {
  return [kernel, copy = *static_cast<const Job*>(job)] { kernel(copy); };
}

}  // namespace

std::vector<int> cuda_architectures() { return {75, 80, 90}; }

const void* cuda_kernel(std::string_view name) {
#define HOLDALL_FIND_KERNEL(kernel) \
  if (name == #kernel)              \
    return reinterpret_cast<const void*>(+[](const void* job) { return bind_job(gpu::kernel, job); });
  HOLDALL_EACH_KERNEL(HOLDALL_FIND_KERNEL)
  return nullptr;
}

cudaError_t cuda_sort(SortJob& job, cudaStream_t stream) {
  using simulation::on_device;
  const std::size_t needed = job.count * sizeof(std::uint32_t) + 1;
  if (job.scratch == nullptr) job.scratch_bytes = needed;
  if (job.scratch == nullptr) return cudaSuccess;
  if (job.scratch_bytes < needed) return cudaErrorInvalidValue;
  return simulation::enqueue(stream, [job] {
    const std::span order(static_cast<std::uint32_t*>(on_device(job.scratch)), job.count);
    const std::uint32_t* keys = on_device(job.keys);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::uint32_t i) { return keys[i] << (32 - job.bits); });
    for (std::size_t i = 0; i < order.size(); ++i) {
      on_device(job.sorted_keys)[i] = keys[order[i]];
      on_device(job.sorted_values)[i] = on_device(job.values)[order[i]];
    }
  });
}

}  // namespace holdall::detail
