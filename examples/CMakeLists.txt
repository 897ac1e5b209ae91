foreach(example embedding_tables config_object events monitors process_group rpc train_model)
  add_executable(example_${example} ${example}.cpp)
  holdall_compile_options(example_${example})
  add_test(NAME example.${example} COMMAND example_${example})
endforeach()

# Each system is usable alone.
target_link_libraries(example_embedding_tables PRIVATE holdall::embedding)
target_link_libraries(example_config_object PRIVATE holdall::config)
target_link_libraries(example_events PRIVATE holdall::device)
target_link_libraries(example_monitors PRIVATE holdall::monitoring)
target_link_libraries(example_process_group PRIVATE holdall::distributed)
target_link_libraries(example_rpc PRIVATE holdall::rpc)
target_link_libraries(example_train_model PRIVATE holdall::holdall)
