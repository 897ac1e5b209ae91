holdall_library(embedding
  SOURCES accumulator.cpp embedding_operator.cpp embedding_tables.cpp fresh_rows.cpp layout.cpp
          local_operator.cpp observer.cpp observer_set.cpp open_vocabulary.cpp operator_core.cpp optimizer.cpp
          quantized_tables.cpp row_format.cpp table_chunks.cpp table_storage.cpp
          cpu/backward.cpp cpu/code_kernels.cpp
          cpu/forward.cpp cpu/group_kernels.cpp cpu/input_kernels.cpp cpu/quantized_pooler.cpp
          cpu/sum_kernels.cpp cpu/table_gradients.cpp cpu/tally_kernels.cpp cpu/update_kernels.cpp
          gpu_embedding_tables.cpp gpu/fault_watch.cpp gpu/gpu_backward.cpp gpu/gpu_lookup.cpp
          gpu/gpu_operator.cpp gpu/gpu_storage.cpp gpu/staging.cpp
  PUBLIC holdall::base holdall::config holdall::device
  PRIVATE holdall_highway)
