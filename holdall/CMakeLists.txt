add_subdirectory(base)
add_subdirectory(io)
add_subdirectory(config)
add_subdirectory(embedding)
