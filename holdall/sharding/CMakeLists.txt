holdall_library(sharding
  SOURCES cost_model.cpp plan.cpp planner.cpp router.cpp shard_holder.cpp sharded_operator.cpp
          sharded_tables.cpp
  PUBLIC holdall::benchmark_params holdall::distributed holdall::embedding
  PRIVATE holdall::io)
