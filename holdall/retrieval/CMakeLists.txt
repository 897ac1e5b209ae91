holdall_library(retrieval
  SOURCES exact_search.cpp graph_search.cpp search_index.cpp search_kernels.cpp
  PUBLIC holdall::base
  PRIVATE holdall_highway holdall_hnswlib)
