holdall_library(rpc
  SOURCES backend_registry.cpp call_deadline.cpp call_groups.cpp credentials.cpp encoding.cpp faults.cpp
          functions.cpp future.cpp group_agent.cpp message_batcher.cpp rpc.cpp rref.cpp store.cpp
          thread_pool.cpp value.cpp worker.cpp
          worker_calls.cpp worker_life.cpp worker_refs.cpp worker_shutdown.cpp
  PUBLIC holdall::base holdall::config holdall::distributed
  PRIVATE holdall::io Threads::Threads)

holdall_grpc_plugin(grpc_rpc grpc/grpc_agent.cpp grpc/holdall_rpc.proto)
