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

struct RegisteredBackend {
  /// Empty for a plug-in that is not yet loaded.
  distributed::BackendFactory factory;
  std::string_view packages;
  /// These two are for a back end that adds a device to another one. A program may register its own in its
  /// place.
  std::string_view transport;
  std::unique_ptr<detail::Backend> (*make)() = nullptr;
};

struct BackendRegistry {
  std::mutex mutex;
  std::map<std::string, RegisteredBackend> backends = {
      {"local", {detail::connect_threads}},
      {"gloo", {.packages = "libgloo-dev"}},
      {"mpi", {.packages = "libopenmpi-dev and openmpi-bin"}},
      {"nccl", {.transport = "gloo", .make = detail::make_nccl_backend}}};
};

// It is never destroyed, as a factory may belong to an interpreter that has ended by then.
BackendRegistry& backend_registry() {
  static auto* const registry = new BackendRegistry;
  return *registry;
}

// An empty one if there is none.
RegisteredBackend registered(const std::string& name) {
  const std::scoped_lock lock(backend_registry().mutex);
  const auto found = backend_registry().backends.find(name);
  return found == backend_registry().backends.end() ? RegisteredBackend() : found->second;
}

}  // namespace

void distributed::register_backend(const std::string& name, BackendFactory factory) {
  if (name.empty() || !factory) detail::fail("a back end needs a name and a factory");
  const std::scoped_lock lock(backend_registry().mutex);
  auto& backends = backend_registry().backends;
  if (name == "auto" || (backends.contains(name) && backends[name].make == nullptr))
    detail::fail("there is already a back end {}", detail::quote(name));
  backends[name] = {std::move(factory)};
}

std::vector<std::string> distributed::backend_names() {
  const std::scoped_lock lock(backend_registry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, backend] : backend_registry().backends) names.push_back(name);
  return names;
}

bool distributed::is_backend_available(const std::string& name) {
  try {
    return static_cast<bool>(detail::find_backend(name));
  } catch (const ValueError&) {
    return false;
  }
}

std::unique_ptr<detail::Backend> detail::make_backend(const std::string& name) {
  const auto make = registered(name).make;
  return make != nullptr ? make() : std::make_unique<Backend>(name);
}

std::string detail::transport_of(const std::string& name) {
  const std::string_view transport = registered(name).transport;
  return transport.empty() ? name : std::string(transport);
}

distributed::BackendFactory detail::find_backend(const std::string& name) {
  if (const std::string transport = transport_of(name); transport != name) {
    // It throws if its engine or its device is missing.
    make_backend(name);
    return [transport](const distributed::BackendRequest& request) {
      return request.size == 1 ? nullptr : find_backend(transport)(request);
    };
  }
  const std::vector<std::string> names = distributed::backend_names();
  const std::scoped_lock lock(backend_registry().mutex);
  const auto found = backend_registry().backends.find(name);
  if (found == backend_registry().backends.end())
    fail("there is no back end {}; there are {}", quote(name), join(names));
  RegisteredBackend& backend = found->second;
  if (!backend.factory) backend.factory = load_plugin(name, backend.packages);
  return backend.factory;
}

}  // namespace holdall
