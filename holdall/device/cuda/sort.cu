#include <cub/device/device_radix_sort.cuh>

#include "holdall/device/cuda/cuda_code.h"

namespace holdall::detail {

// Every CUDA source is compiled for the same ones.
std::vector<int> cuda_architectures() {
  std::vector<int> architectures;
  for (const int listed : {__CUDA_ARCH_LIST__}) architectures.push_back(listed / 10);
  return architectures;
}

cudaError_t cuda_sort(SortJob& job, cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(job.scratch, job.scratch_bytes, job.keys, job.sorted_keys,
                                         job.values, job.sorted_values, static_cast<int>(job.count), 0,
                                         job.bits, stream);
}

}  // namespace holdall::detail
