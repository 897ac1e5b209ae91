# Each library comes from the system when it is there, and otherwise from a pinned release.
include(FetchContent)

macro(holdall_fetch name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW ON SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

macro(holdall_dependency package repository tag)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    holdall_fetch(${package} ${repository} ${tag})
  endif()
endmacro()

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig QUIET)

set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
set(HWY_ENABLE_CONTRIB OFF CACHE BOOL "")
holdall_dependency(hwy google/highway 1.0.3)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

set(SPDLOG_FMT_EXTERNAL ON CACHE BOOL "")
holdall_dependency(fmt fmtlib/fmt 9.1.0)
holdall_dependency(spdlog gabime/spdlog v1.10.0)
holdall_dependency(nlohmann_json nlohmann/json v3.11.2)
holdall_dependency(tomlplusplus marzer/tomlplusplus v3.3.0)
holdall_dependency(FastFloat fastfloat/fast_float v3.9.0)

holdall_dependency(simdjson simdjson/simdjson v3.0.1)

# The server reads requests through a protected method, which later releases changed.
if(PkgConfig_FOUND)
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib>=0.11.4 cpp-httplib<0.15)
endif()
if(HTTPLIB_FOUND)
  add_library(holdall_httplib INTERFACE)
  target_link_libraries(holdall_httplib INTERFACE PkgConfig::HTTPLIB)
else()
  holdall_fetch(httplib yhirose/cpp-httplib v0.11.4)
  add_library(holdall_httplib ALIAS httplib)
endif()

# xxHash is used as a header alone.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  holdall_fetch(xxhash Cyan4973/xxHash v0.8.1)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()
add_library(holdall_xxhash INTERFACE)
target_include_directories(holdall_xxhash SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(holdall_xxhash INTERFACE XXH_INLINE_ALL)

# Debian's CMake package for oneDNN demands the OpenCL headers, which Holdall does not use.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
add_library(holdall_dnnl INTERFACE)
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
  target_include_directories(holdall_dnnl SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
  target_link_libraries(holdall_dnnl INTERFACE ${DNNL_LIBRARY})
else()
  set(DNNL_BUILD_TESTS OFF CACHE BOOL "")
  set(DNNL_BUILD_EXAMPLES OFF CACHE BOOL "")
  holdall_fetch(dnnl uxlfoundation/oneDNN v2.6.3)
  target_link_libraries(holdall_dnnl INTERFACE dnnl)
endif()

# The engines of process groups are optional.
find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h)
find_library(GLOO_LIBRARY gloo)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  add_library(holdall_gloo_engine INTERFACE)
  target_include_directories(holdall_gloo_engine SYSTEM INTERFACE ${GLOO_INCLUDE_DIR})
  target_link_libraries(holdall_gloo_engine INTERFACE ${GLOO_LIBRARY})
endif()
set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "")
find_package(MPI QUIET COMPONENTS CXX)

# So is gRPC. Its classes change their layout under the address sanitizer, so that build leaves it out.
find_program(PROTOC protoc)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
if(PkgConfig_FOUND AND PROTOC AND GRPC_CPP_PLUGIN AND NOT HOLDALL_SANITIZE)
  pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++ protobuf)
endif()

if(HOLDALL_BUILD_CLI)
  holdall_dependency(CLI11 CLIUtils/CLI11 v2.1.2)
endif()
if(HOLDALL_BUILD_TESTS)
  holdall_dependency(GTest google/googletest release-1.12.1)
endif()
