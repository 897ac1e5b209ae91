#include "holdall/distributed/plugin.h"

#include "holdall/base/error.h"
#include "holdall/base/plugin.h"

namespace holdall::detail {

distributed::BackendFactory load_plugin(std::string_view name, std::string_view packages) {
  return [entry =
              plugin_entry(name, "holdall_connect_2", packages)](const distributed::BackendRequest& request) {
    return std::unique_ptr<distributed::Transport>(
        reinterpret_cast<decltype(&holdall_connect_2)>(entry)(request));
  };
}

std::string mpi_launcher() {
  try {
    return reinterpret_cast<decltype(&holdall_mpi_launcher)>(
        plugin_entry("mpi", "holdall_mpi_launcher", ""))();
  } catch (const ValueError&) {
    return "";
  }
}

}  // namespace holdall::detail
