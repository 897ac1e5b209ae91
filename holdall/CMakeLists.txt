add_subdirectory(base)
add_subdirectory(io)
add_subdirectory(config)
add_subdirectory(device)
add_subdirectory(embedding)
add_subdirectory(monitoring)
add_subdirectory(distributed)
add_subdirectory(rpc)
add_subdirectory(sharding)
add_subdirectory(data)
add_subdirectory(retrieval)
add_subdirectory(model)
add_subdirectory(report)
add_subdirectory(serving)
include(../cmake/gpus.cmake)

add_library(holdall_all INTERFACE)
add_library(holdall::holdall ALIAS holdall_all)
target_link_libraries(holdall_all INTERFACE holdall::config holdall::device holdall::embedding
                      holdall::monitoring holdall::benchmark_params holdall::distributed holdall::rpc
                      holdall::sharding holdall::data holdall::retrieval holdall::model holdall::report
                      holdall::serving)
