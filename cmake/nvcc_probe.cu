// It compiles only if the CUDA toolkit goes with this compiler and its libraries.
#include <cuda_fp16.h>

#include <cmath>
#include <string>

__global__ void probe(float* value) { *value = __half2float(__float2half_rn(sqrtf(*value))); }
