holdall_library(io
  SOURCES atomic.cpp checksum.cpp child_process.cpp file.cpp log_file.cpp mapped_file.cpp output_kind.cpp
          quoting.cpp safetensors.cpp stop_signals.cpp free_space.cpp text_decoding.cpp
  PUBLIC holdall::base
  PRIVATE nlohmann_json::nlohmann_json holdall_xxhash)
