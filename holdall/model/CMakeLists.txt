holdall_library(model
  SOURCES calibration.cpp defaults.cpp dense_adam.cpp epochs.cpp evaluation.cpp folder_guard.cpp
          group_crew.cpp interactions.cpp serve_options.cpp server_crew.cpp server_training.cpp
          layers.cpp matrix.cpp model.cpp model_folder.cpp model_state.cpp model_tables.cpp monitors.cpp
          network.cpp program_settings.cpp schema_json.cpp scorer.cpp settings.cpp stored_tensors.cpp
          train.cpp trainer.cpp vocabulary_file.cpp
  PUBLIC holdall::config holdall::data holdall::embedding holdall::sharding
  PRIVATE holdall::io holdall::monitoring holdall_dnnl nlohmann_json::nlohmann_json)
