# Each library is compiled as one file, so its headers are read and their templates compiled only once.
# -DCMAKE_UNITY_BUILD=OFF makes the first build much longer, and those after an edit shorter.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

# A compiler takes up to 2 GiB for such a file, so Ninja starts no more of them than the memory holds.
if(CMAKE_UNITY_BUILD AND NOT DEFINED CMAKE_JOB_POOL_COMPILE)
  cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
  math(EXPR compilers "${memory_mib} / 2048")
  if(compilers LESS 1)
    set(compilers 1)
  endif()
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS holdall_compilers=${compilers})
  set(CMAKE_JOB_POOL_COMPILE holdall_compilers)
endif()
