holdall_library(config
  SOURCES codec.cpp config.cpp fields.cpp toml.cpp value.cpp
  PUBLIC holdall::base
  PRIVATE holdall::io tomlplusplus::tomlplusplus)
