holdall_library(model
  SOURCES objective/calibration.cpp storage/checkpoints.cpp defaults.cpp network/dense_adam.cpp network/dense_kernels.cpp training/epochs.cpp
          inference/evaluation.cpp storage/model_folder.cpp inference/forward_pass.cpp training/group_coordinator.cpp network/interactions.cpp network/layers.cpp
          network/matrix.cpp model.cpp storage/model_export.cpp storage/stored_model.cpp storage/model_saving.cpp model_state.cpp
          inference/model_tables.cpp training/monitors.cpp network/network.cpp inference/prediction.cpp program_settings.cpp storage/report_json.cpp storage/folder_lock.cpp
          run_identity.cpp storage/schema_json.cpp objective/scorer.cpp storage/sealed_json.cpp serve_options.cpp training/server_coordinator.cpp
          server_training.cpp settings.cpp inference/stored_rows.cpp storage/stored_tensors.cpp train.cpp training/trainer.cpp
          inference/vocabulary_file.cpp warm_start.cpp
  PUBLIC holdall::config holdall::data holdall::embedding holdall::sharding
  PRIVATE holdall::io holdall::monitoring holdall_dnnl holdall_highway nlohmann_json::nlohmann_json)
