holdall_library(serving
  SOURCES batcher.cpp connection_gate.cpp gzipped_body.cpp http_connection.cpp http_loop.cpp http_messages.cpp
          http_routes.cpp http_server.cpp json_errors.cpp json_rows.cpp list_requests.cpp listener.cpp
          memory_budget.cpp metrics.cpp model_server.cpp model_watcher.cpp predictor.cpp request_rows.cpp
          served_model.cpp tls_context.cpp
  PUBLIC holdall::model holdall::rpc
  PRIVATE holdall::io $<BUILD_INTERFACE:holdall_boost> OpenSSL::SSL simdjson::simdjson Threads::Threads ZLIB::ZLIB)

if(TARGET gRPC::grpc++)
  holdall_plugin(grpc_serving distributed grpc/grpc_endpoint.cpp gRPC::grpc++ Threads::Threads)
endif()
