# The two builds of the kernels, each a plug-in with its driver. Both are optional.
set(HOLDALL_CUDA_ARCHITECTURES "" CACHE STRING
    "The GPUs to compile for, such as 80;90. Later ones use the last. Empty is from the V100 or T4 on.")
set(gpu_sources ${PROJECT_SOURCE_DIR}/holdall)
set(gpu_generated ${PROJECT_BINARY_DIR}/generated)

find_path(OPENCL_INCLUDE_DIR CL/cl.h)
find_library(OPENCL_LIBRARY OpenCL)
# Under the address sanitizer the simulated CUDA device stands in, as it checks each access of a kernel.
if(OPENCL_INCLUDE_DIR AND OPENCL_LIBRARY AND NOT HOLDALL_SANITIZE)
  set(opencl_text "")
  foreach(file device/gpu/kernel_types.h device/gpu/dialect.h device/opencl/sort_job.h device/opencl/sort.cl
               embedding/gpu/jobs.h embedding/gpu/rows.cl embedding/gpu/forward.cl embedding/gpu/gradients.cl
               embedding/gpu/optimizers.cl)
    file(READ ${gpu_sources}/${file} text)
    string(REGEX REPLACE "#include \"[^\"]*\"|#pragma once" "" text "${text}")
    string(APPEND opencl_text "#line 1 \"${file}\"\n${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${gpu_sources}/${file})
  endforeach()
  file(CONFIGURE OUTPUT ${gpu_generated}/opencl_source.inc CONTENT "R\"kernels(@opencl_text@)kernels\"\n" @ONLY)
  holdall_plugin(opencl device "${gpu_sources}/device/opencl/opencl_gpu.cpp;${gpu_sources}/device/opencl/opencl_queue.cpp"
                 ${OPENCL_LIBRARY})
  target_include_directories(holdall_opencl SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR} ${gpu_generated})
endif()

find_package(CUDAToolkit 12 QUIET GLOBAL)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR HOLDALL_SANITIZE)
  return()
endif()

set(nvcc_host_compiler ${CMAKE_CXX_COMPILER})
if(CMAKE_CUDA_HOST_COMPILER)
  set(nvcc_host_compiler ${CMAKE_CUDA_HOST_COMPILER})
endif()
# A custom command, since enabling the language costs every configuration several seconds.
set(nvcc_flags -std=c++20 -O3 -ccbin ${nvcc_host_compiler} -I${PROJECT_SOURCE_DIR}
               -Xcompiler=-fPIC,-fvisibility=hidden)
file(MAKE_DIRECTORY ${gpu_generated})

# Only a success is remembered, so that a repaired toolkit is noticed.
set(toolchain "${CUDAToolkit_NVCC_EXECUTABLE} ${CUDAToolkit_VERSION} ${nvcc_host_compiler} ${CMAKE_CXX_COMPILER_VERSION}")
if(NOT toolchain STREQUAL HOLDALL_CUDA_TOOLCHAIN)
  execute_process(
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} -ptx ${CMAKE_CURRENT_LIST_DIR}/nvcc_probe.cu
            -o ${gpu_generated}/nvcc_probe.ptx
    RESULT_VARIABLE probe_status OUTPUT_VARIABLE probe_output ERROR_VARIABLE probe_output)
  if(NOT probe_status EQUAL 0)
    string(SUBSTRING "${probe_output}" 0 1000 probe_output)
    message(WARNING "CUDA and NCCL are left out, as the CUDA toolkit ${CUDAToolkit_VERSION} cannot compile with "
                    "${nvcc_host_compiler}. Set CMAKE_CUDA_HOST_COMPILER to one that it takes.\n${probe_output}")
    return()
  endif()
  set(HOLDALL_CUDA_TOOLCHAIN "${toolchain}" CACHE INTERNAL "The nvcc and the compiler that went together")
endif()

set(architectures ${HOLDALL_CUDA_ARCHITECTURES})
if(NOT architectures AND CUDAToolkit_VERSION_MAJOR LESS 13)
  # A V100's code also runs on a T4.
  set(architectures 70 80 90)
  list(APPEND nvcc_flags -Wno-deprecated-gpu-targets)
elseif(NOT architectures)
  set(architectures 75 80 90)
endif()
list(SORT architectures COMPARE NATURAL)
foreach(architecture ${architectures})
  list(APPEND nvcc_flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET architectures -1 architecture)
list(APPEND nvcc_flags -gencode=arch=compute_${architecture},code=compute_${architecture})

function(holdall_cuda_object name source)
  set(object ${gpu_generated}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${gpu_sources}/${source} DEPFILE ${object}.d VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} ${ARGN}
            -MD -MF ${object}.d -c ${gpu_sources}/${source} -o ${object}
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMENT "Building CUDA object ${name}.o")
  target_sources(holdall_cuda PRIVATE ${object})
endfunction()

holdall_plugin(cuda device ${gpu_sources}/device/cuda/cuda_driver.cpp CUDA::cudart_static ${CMAKE_DL_LIBS})
# Its copy of the runtime must not meet PyTorch's.
target_link_options(holdall_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
set(spill_flags -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(HOLDALL_WERROR)
  list(APPEND spill_flags -Xptxas=--warning-as-error)
endif()
holdall_cuda_object(kernels embedding/gpu/kernels.cu ${spill_flags})
holdall_cuda_object(sort device/cuda/sort.cu)

if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  holdall_plugin(nccl distributed ${gpu_sources}/distributed/nccl/nccl_driver.cpp ${NCCL_LIBRARY}
                 CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_include_directories(holdall_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_options(holdall_nccl PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
  # The toolkit's folder need not be one that the loader knows.
  set_target_properties(holdall_nccl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
