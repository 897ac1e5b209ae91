holdall_library(base
  SOURCES cgroup.cpp core_time.cpp crowding.cpp error.cpp fork.cpp log.cpp memory.cpp
          parallel.cpp plugin.cpp rank.cpp simd.cpp sleep.cpp team.cpp text.cpp unicode.cpp version.cpp
          worker_pool.cpp
  PRIVATE OpenMP::OpenMP_CXX Threads::Threads hwy::hwy spdlog::spdlog simdjson::simdjson holdall_utf8proc
          ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS HOLDALL_VERSION="${PROJECT_VERSION}")

# SSSE3 and the AVX-512 variants would lengthen the build and gain nothing. With Highway's portable
# fallback, three x86 levels remain: SSE4, AVX2 and AVX-512.
add_library(holdall_highway INTERFACE)
target_link_libraries(holdall_highway INTERFACE hwy::hwy)
set(disabled "HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
if(HOLDALL_SANITIZE)
  string(APPEND disabled "|HWY_SSE4")
endif()
target_compile_definitions(holdall_highway INTERFACE "HWY_DISABLED_TARGETS=(${disabled})")
target_link_libraries(holdall_base PRIVATE holdall_highway)
