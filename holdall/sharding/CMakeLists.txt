holdall_library(sharding
  SOURCES cost_model.cpp id_owners.cpp open_vocabularies.cpp plan.cpp planner.cpp router.cpp shard_arrays.cpp
          shard_holder.cpp sharded_operator.cpp sharded_tables.cpp servers/parameter_server.cpp
          servers/protocol.cpp servers/remote_operator.cpp servers/remote_tables.cpp servers/server_link.cpp
          servers/served_shards.cpp servers/shared_tables.cpp servers/table_saves.cpp
  PUBLIC holdall::benchmark_params holdall::distributed holdall::embedding holdall::rpc
  PRIVATE holdall::io)
