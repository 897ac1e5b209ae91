find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS bindings/base.cpp bindings/config.cpp
                    bindings/data.cpp bindings/device.cpp bindings/device_passes.cpp bindings/distributed.cpp
                    bindings/embedding.cpp bindings/gil.cpp bindings/model.cpp bindings/module.cpp
                    bindings/monitoring.cpp bindings/output_pool.cpp bindings/python_transport.cpp
                    bindings/quantized.cpp bindings/recommender.cpp bindings/retrieval.cpp bindings/rpc.cpp bindings/rpc_agents.cpp
                    bindings/rpc_values.cpp bindings/sharding.cpp bindings/vocabularies.cpp)
target_link_libraries(_core PRIVATE holdall::holdall fmt::fmt nlohmann_json::nlohmann_json)
# PyTorch carries its own copies of several libraries that Holdall uses, so none of ours may be visible.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
holdall_compile_options(_core)

nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

if(SKBUILD)
  get_property(plugins GLOBAL PROPERTY HOLDALL_PLUGINS)
  install(TARGETS _core holdall ${plugins} DESTINATION holdall COMPONENT python)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION holdall COMPONENT python)
  install(FILES _holdall_command.py DESTINATION . COMPONENT python)
endif()
