holdall_library(model
  SOURCES calibration.cpp checkpoints.cpp defaults.cpp dense_adam.cpp dense_kernels.cpp epochs.cpp
          evaluation.cpp folder_guard.cpp forward_pass.cpp group_crew.cpp interactions.cpp layers.cpp
          matrix.cpp model.cpp model_export.cpp model_folder.cpp model_saving.cpp model_state.cpp
          model_tables.cpp monitors.cpp network.cpp prediction.cpp program_settings.cpp report_json.cpp run_folder.cpp
          run_identity.cpp schema_json.cpp scorer.cpp sealed_json.cpp serve_options.cpp server_crew.cpp
          server_training.cpp settings.cpp stored_rows.cpp stored_tensors.cpp train.cpp trainer.cpp
          vocabulary_file.cpp warm_start.cpp
  PUBLIC holdall::config holdall::data holdall::embedding holdall::sharding
  PRIVATE holdall::io holdall::monitoring holdall_dnnl holdall_highway nlohmann_json::nlohmann_json)
