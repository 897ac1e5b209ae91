# Each library is compiled as one file, so its headers are read and their templates compiled only once.
# -DCMAKE_UNITY_BUILD=OFF makes the first build much longer, and those after an edit shorter.

# GCC 12 takes up to 2.2 GiB for such a file.
cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR compilers "${memory_mib} / 2500")

if(NOT DEFINED CMAKE_UNITY_BUILD AND compilers GREATER 0)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()
# Ninja then starts no more compilers than the memory holds.
if(CMAKE_UNITY_BUILD AND compilers GREATER 0 AND NOT DEFINED CMAKE_JOB_POOL_COMPILE)
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS holdall_compilers=${compilers})
  set(CMAKE_JOB_POOL_COMPILE holdall_compilers)
endif()
