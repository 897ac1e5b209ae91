holdall_library(model
  SOURCES defaults.cpp dense_adam.cpp interactions.cpp layers.cpp matrix.cpp model.cpp
          model_folder.cpp model_state.cpp network.cpp program_settings.cpp schema_json.cpp scorer.cpp
          settings.cpp train.cpp trainer.cpp
  PUBLIC holdall::config holdall::data holdall::embedding
  PRIVATE holdall::io holdall_dnnl nlohmann_json::nlohmann_json)
