holdall_library(distributed
  SOURCES backend.cpp backends.cpp exchange.cpp group_state.cpp init.cpp p2p.cpp plugin.cpp process_group.cpp
          collectives/agreement.cpp collectives/calls.cpp collectives/generic_communicator.cpp
          collectives/host_collectives.cpp collectives/reduce.cpp
          launch/core_shares.cpp launch/launch.cpp
          local/local_transport.cpp
          messages/mailbox.cpp messages/progress_engine.cpp messages/progress_engine_faults.cpp
          messages/progress_engine_tasks.cpp messages/progress_engine_waits.cpp messages/wire.cpp
          nccl/nccl_backend.cpp nccl/nccl_calls.cpp
          rendezvous/address.cpp rendezvous/handshake.cpp rendezvous/rendezvous.cpp
          rendezvous/rendezvous_file.cpp rendezvous/socket.cpp
  PUBLIC holdall::base holdall::config holdall::device
  PRIVATE holdall::io OpenSSL::Crypto Threads::Threads)

if(TARGET holdall_gloo_engine)
  holdall_plugin(gloo distributed "gloo/gloo_transport.cpp;gloo/gloo_communicator.cpp" holdall_gloo_engine)
endif()
if(TARGET MPI::MPI_CXX)
  holdall_plugin(mpi distributed "mpi/mpi_transport.cpp;mpi/mpi_communicator.cpp" MPI::MPI_CXX Threads::Threads)
endif()
