# Each library comes from the system when it is there, and otherwise from a pinned release.
include(FetchContent)

macro(holdall_fetch name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW ON SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
  set_property(GLOBAL APPEND PROPERTY HOLDALL_FETCHED ${name})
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
find_package(LibArchive REQUIRED)
find_package(OpenSSL REQUIRED)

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

# Boost's Asio, Beast and Sort are used as headers alone. Its repository holds only links to others, so this fetches an archive.
find_path(BOOST_INCLUDE_DIR boost/beast/http/parser.hpp)
if(NOT BOOST_INCLUDE_DIR)
  FetchContent_Declare(boost URL https://archives.boost.io/release/1.74.0/source/boost_1_74_0.tar.bz2
                       URL_HASH SHA256=83bfc1507731a0906e387fc28b7ef5417d591429e51e788417fe9ff025e116b1
                       DOWNLOAD_EXTRACT_TIMESTAMP ON)
  FetchContent_MakeAvailable(boost)
  set_property(GLOBAL APPEND PROPERTY HOLDALL_FETCHED boost)
  set(BOOST_INCLUDE_DIR ${boost_SOURCE_DIR})
endif()
add_library(holdall_boost INTERFACE)
target_include_directories(holdall_boost SYSTEM INTERFACE ${BOOST_INCLUDE_DIR})
# These parts are not used, and those of Boost 1.74 do not compile with every C++20 compiler.
target_compile_definitions(holdall_boost INTERFACE BOOST_ASIO_DISABLE_BOOST_DATE_TIME BOOST_ASIO_DISABLE_CO_AWAIT)

find_path(ZSTD_INCLUDE_DIR zstd.h)
find_library(ZSTD_LIBRARY zstd)
add_library(holdall_zstd INTERFACE)
if(ZSTD_INCLUDE_DIR AND ZSTD_LIBRARY)
  target_include_directories(holdall_zstd SYSTEM INTERFACE $<BUILD_INTERFACE:${ZSTD_INCLUDE_DIR}>)
  target_link_libraries(holdall_zstd INTERFACE ${ZSTD_LIBRARY})
else()
  set(ZSTD_BUILD_PROGRAMS OFF CACHE BOOL "")
  holdall_fetch(zstd facebook/zstd v1.5.4 SOURCE_SUBDIR build/cmake)
  target_include_directories(holdall_zstd SYSTEM INTERFACE ${zstd_SOURCE_DIR}/lib)
  target_link_libraries(holdall_zstd INTERFACE libzstd_static)
endif()

find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(UTF8PROC_LIBRARY utf8proc)
add_library(holdall_utf8proc INTERFACE)
if(UTF8PROC_INCLUDE_DIR AND UTF8PROC_LIBRARY)
  target_include_directories(holdall_utf8proc SYSTEM INTERFACE $<BUILD_INTERFACE:${UTF8PROC_INCLUDE_DIR}>)
  target_link_libraries(holdall_utf8proc INTERFACE ${UTF8PROC_LIBRARY})
else()
  holdall_fetch(utf8proc JuliaStrings/utf8proc v2.8.0)
  target_link_libraries(holdall_utf8proc INTERFACE utf8proc)
endif()

# xxHash is used as a header alone.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  holdall_fetch(xxhash Cyan4973/xxHash v0.8.1)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()
add_library(holdall_xxhash INTERFACE)
target_include_directories(holdall_xxhash SYSTEM INTERFACE $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
target_compile_definitions(holdall_xxhash INTERFACE XXH_INLINE_ALL)

# So is hnswlib. It defines functions in its headers, which get other names so that a user's own copy can be linked too.
find_path(HNSWLIB_INCLUDE_DIR hnswlib/hnswlib.h)
if(NOT HNSWLIB_INCLUDE_DIR)
  holdall_fetch(hnswlib nmslib/hnswlib v0.6.2 SOURCE_SUBDIR hnswlib)
  set(HNSWLIB_INCLUDE_DIR ${hnswlib_SOURCE_DIR})
endif()
add_library(holdall_hnswlib INTERFACE)
target_include_directories(holdall_hnswlib SYSTEM INTERFACE $<BUILD_INTERFACE:${HNSWLIB_INCLUDE_DIR}>)
foreach(name hnswlib cpuid xgetbv AVXCapable AVX512Capable)
  target_compile_definitions(holdall_hnswlib INTERFACE ${name}=holdall_${name})
endforeach()
if(HOLDALL_SANITIZE)
  # To prefetch, it reads one link past the end of a list.
  target_compile_definitions(holdall_hnswlib INTERFACE NO_MANUAL_VECTORIZATION)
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
if(PROTOC AND GRPC_CPP_PLUGIN AND NOT HOLDALL_SANITIZE)
  find_package(gRPC CONFIG QUIET)
endif()

if(HOLDALL_BUILD_CLI)
  holdall_dependency(CLI11 CLIUtils/CLI11 v2.1.2)
endif()
if(HOLDALL_BUILD_TESTS)
  holdall_dependency(GTest google/googletest release-1.12.1)
endif()
