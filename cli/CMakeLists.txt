add_executable(holdall bench.cpp command.cpp config.cpp configure.cpp devices.cpp eval.cpp export.cpp
                       generate.cpp inspect.cpp job.cpp launch.cpp lists.cpp main.cpp output.cpp
                       plan.cpp predict.cpp progress_bar.cpp report.cpp serve.cpp train.cpp vectors.cpp)
target_link_libraries(holdall PRIVATE holdall::holdall holdall::benchmarks CLI11::CLI11 fmt::fmt
                                      nlohmann_json::nlohmann_json)
holdall_compile_options(holdall)
# The argument parser is slow to optimise and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)
