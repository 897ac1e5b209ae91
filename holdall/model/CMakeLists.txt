holdall_library(model
  SOURCES calibration.cpp defaults.cpp dense_adam.cpp interactions.cpp layers.cpp matrix.cpp model.cpp
          model_folder.cpp model_state.cpp monitors.cpp network.cpp program_settings.cpp schema_json.cpp
          scorer.cpp settings.cpp train.cpp trainer.cpp
  PUBLIC holdall::config holdall::data holdall::embedding
  PRIVATE holdall::benchmark_params holdall::io holdall::monitoring holdall_dnnl nlohmann_json::nlohmann_json)
