// Internal: what nvcc compiles for the CUDA plug-in.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>
#include <vector>

#include "holdall/device/gpu/driver.h"

namespace holdall::detail {

/// Those that the code was compiled for, rising, such as 75 for sm_75.
std::vector<int> cuda_architectures();

/// For cudaLaunchKernel. Null if there is none of this name.
const void* cuda_kernel(std::string_view name);

/// With null scratch it only fills in `scratch_bytes`.
cudaError_t cuda_sort(SortJob& job, cudaStream_t stream);

}  // namespace holdall::detail
