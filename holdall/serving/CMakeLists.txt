holdall_library(serving
  SOURCES batcher.cpp connection.cpp http_routes.cpp http_server.cpp json_rows.cpp metrics.cpp model_server.cpp
          model_watcher.cpp predictor.cpp request_rows.cpp
  PUBLIC holdall::model holdall::rpc
  PRIVATE holdall::io holdall_httplib OpenSSL::SSL simdjson::simdjson Threads::Threads)

if(TARGET PkgConfig::GRPC)
  holdall_plugin(grpc_serving distributed grpc/grpc_endpoint.cpp PkgConfig::GRPC Threads::Threads)
endif()
