// Internal: back ends whose engine is a library that may be missing.
#pragma once

#include <string>
#include <string_view>

#include "holdall/distributed/transport.h"

namespace holdall::detail {

/// A function of libholdall_NAME.so. Throws ValueError that names `packages`, which that is built from.
void* plugin_entry(std::string_view name, const char* function, std::string_view packages);

distributed::BackendFactory load_plugin(std::string_view name, std::string_view packages);

/// The registered factory, loaded if it is a plug-in's.
distributed::BackendFactory find_backend(const std::string& name);

}  // namespace holdall::detail

/// What a plug-in exports. The number rises with any change to transport.h.
extern "C" [[gnu::visibility("default")]] holdall::distributed::Transport* holdall_connect_1(
    const holdall::distributed::BackendRequest& request);
