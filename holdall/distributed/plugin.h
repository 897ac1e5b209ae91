// Internal: back ends whose engine is a library that may be missing.
#pragma once

#include <string>
#include <string_view>

#include "holdall/distributed/transport.h"

namespace holdall::detail {

/// Throws ValueError that names `packages`, which the plug-in is built from.
distributed::BackendFactory load_plugin(std::string_view name, std::string_view packages);

/// The registered factory, loaded if it is a plug-in's.
distributed::BackendFactory find_backend(const std::string& name);

/// The launcher, as `ProcessRank` names it, of the MPI that the plug-in is built for. Empty without a
/// plug-in.
std::string mpi_launcher();

class Backend;
/// For any name, also one that is not registered.
std::unique_ptr<Backend> make_backend(const std::string& name);
/// The back end that moves this one's arrays on the host, which is itself for most.
std::string transport_of(const std::string& name);

}  // namespace holdall::detail

/// What a plug-in exports. The number rises with any change to transport.h or native_transport.h.
extern "C" [[gnu::visibility("default")]] holdall::distributed::Transport* holdall_connect_2(
    const holdall::distributed::BackendRequest& request);
/// MPI's plug-in also exports this.
extern "C" [[gnu::visibility("default")]] const char* holdall_mpi_launcher();
