#include "holdall/distributed/backends.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/distributed/local/local_transport.h"
#include "holdall/distributed/nccl/nccl_backend.h"
#include "holdall/distributed/plugin.h"

namespace holdall {
namespace {

struct Backend {
  /// Empty for a plug-in that is not yet loaded.
  distributed::BackendFactory factory;
  std::string_view packages;
};

struct BackendRegistry {
  std::mutex mutex;
  std::map<std::string, Backend> backends = {{"local", {detail::connect_threads}},
                                             {"gloo", {{}, "libgloo-dev"}},
                                             {"mpi", {{}, "libopenmpi-dev and openmpi-bin"}}};
};

// It is never destroyed, as a factory may belong to an interpreter that has ended by then.
BackendRegistry& backend_registry() {
  static auto* const registry = new BackendRegistry;
  return *registry;
}

}  // namespace

void distributed::register_backend(const std::string& name, BackendFactory factory) {
  if (name.empty() || !factory) detail::fail("a back end needs a name and a factory");
  const std::scoped_lock lock(backend_registry().mutex);
  if (name == "auto" || !backend_registry().backends.emplace(name, Backend{std::move(factory)}).second)
    detail::fail("there is already a back end {}", detail::quote(name));
}

std::vector<std::string> distributed::backend_names() {
  const std::scoped_lock lock(backend_registry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, backend] : backend_registry().backends) names.push_back(name);
  // A program may register a back end of its own under this name.
  if (!backend_registry().backends.contains("nccl"))
    names.insert(std::ranges::upper_bound(names, "nccl"), "nccl");
  return names;
}

bool distributed::is_backend_available(const std::string& name) {
  try {
    return static_cast<bool>(detail::find_backend(name));
  } catch (const ValueError&) {
    return false;
  }
}

bool detail::is_own_nccl(const std::string& name) {
  const std::scoped_lock lock(backend_registry().mutex);
  return name == "nccl" && !backend_registry().backends.contains(name);
}

distributed::BackendFactory detail::find_backend(const std::string& name) {
  if (is_own_nccl(name)) {
    nccl_driver();
    // NCCL moves only what lies on GPUs. Gloo carries the rest, and the ranks' agreements.
    return [](const distributed::BackendRequest& request) {
      return request.size == 1 ? nullptr : find_backend("gloo")(request);
    };
  }
  const std::vector<std::string> names = distributed::backend_names();
  const std::scoped_lock lock(backend_registry().mutex);
  const auto found = backend_registry().backends.find(name);
  if (found == backend_registry().backends.end())
    fail("there is no back end {}; there are {}", quote(name), join(names));
  Backend& backend = found->second;
  if (!backend.factory) backend.factory = load_plugin(name, backend.packages);
  return backend.factory;
}

}  // namespace holdall
