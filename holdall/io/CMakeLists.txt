holdall_library(io
  SOURCES atomic.cpp checksum.cpp file.cpp log_file.cpp safetensors.cpp temporary_folder.cpp
  PUBLIC holdall::base
  PRIVATE nlohmann_json::nlohmann_json holdall_xxhash)
