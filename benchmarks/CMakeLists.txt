# What `holdall bench` runs. The standard workloads are compiled in, so the command works from anywhere.
file(READ workloads.json HOLDALL_WORKLOADS)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS workloads.json)
file(CONFIGURE OUTPUT standard_workloads.inc CONTENT "R\"json(@HOLDALL_WORKLOADS@)json\"\n" @ONLY)

holdall_library(benchmarks
  SOURCES floor.cpp measure.cpp source.cpp traffic.cpp workload.cpp
  PUBLIC holdall::benchmark_params holdall::embedding holdall::monitoring
  PRIVATE holdall::io holdall_highway nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
target_include_directories(holdall_benchmarks SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(HOLDALL_BUILD_TESTS AND TARGET holdall_gloo_engine AND TARGET MPI::MPI_CXX)
  add_executable(bandwidth EXCLUDE_FROM_ALL ranks/bandwidth.cpp)
  target_link_libraries(bandwidth PRIVATE holdall::distributed holdall_gloo_engine MPI::MPI_CXX fmt::fmt)
  set_target_properties(bandwidth PROPERTIES UNITY_BUILD OFF)
  holdall_compile_options(bandwidth)
endif()
