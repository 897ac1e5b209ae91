# Two targets, and neither needs the other.
holdall_library(monitoring
  SOURCES input_multiplexer.cpp json_lines_reporter.cpp log_reporter.cpp prometheus_reporter.cpp
          recorder.cpp recording.cpp recording_format.cpp stats_reporter.cpp trace_reporter.cpp
  PUBLIC holdall::embedding
  PRIVATE holdall::io)
holdall_library(benchmark_params
  SOURCES benchmark_params.cpp benchmark_params_reporter.cpp traffic_sample.cpp zipf_fit.cpp
  PUBLIC holdall::embedding
  PRIVATE holdall::io nlohmann_json::nlohmann_json)
