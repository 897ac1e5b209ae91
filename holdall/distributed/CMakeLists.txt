holdall_library(distributed
  SOURCES backends.cpp exchange.cpp group_state.cpp init.cpp p2p.cpp plugin.cpp process_group.cpp
          collectives/calls.cpp collectives/reduce.cpp
          launch/core_shares.cpp launch/launch.cpp
          local/local_transport.cpp
          messages/mailbox.cpp messages/progress_engine.cpp messages/progress_engine_faults.cpp messages/wire.cpp
          nccl/gpu_messages.cpp nccl/nccl_backend.cpp
          rendezvous/rendezvous.cpp rendezvous/rendezvous_file.cpp rendezvous/socket.cpp
  PUBLIC holdall::base holdall::config holdall::device
  PRIVATE holdall::io Threads::Threads)

if(TARGET holdall_gloo_engine)
  holdall_plugin(gloo distributed gloo/gloo_transport.cpp holdall_gloo_engine)
endif()
if(TARGET MPI::MPI_CXX)
  holdall_plugin(mpi distributed mpi/mpi_transport.cpp MPI::MPI_CXX Threads::Threads)
endif()
