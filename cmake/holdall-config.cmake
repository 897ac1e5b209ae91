# The libraries are static, so a program links what they use.
include(CMakeFindDependencyMacro)
find_dependency(OpenMP COMPONENTS CXX)
foreach(holdall_needs Threads ZLIB LibArchive OpenSSL hwy fmt spdlog nlohmann_json tomlplusplus FastFloat simdjson)
  find_dependency(${holdall_needs})
endforeach()
include(${CMAKE_CURRENT_LIST_DIR}/holdall-targets.cmake)
