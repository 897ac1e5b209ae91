#include "holdall/base/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

// The folder of the program or the Python module that holds this code.
fs::path own_folder() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&plugin_entry), &info);
  const bool is_library =
      info.dli_fname != nullptr && std::string_view(info.dli_fname).find(".so") != std::string_view::npos;
  std::error_code ignored;
  return fs::canonical(is_library ? info.dli_fname : "/proc/self/exe", ignored).parent_path();
}

// PyTorch holds a Gloo of another version. If its symbols are global, a plug-in would call them and crash.
// Deep binding is kept for that case, as it does not go with sanitizers or a replaced malloc.
bool has_foreign_gloo() { return dlsym(RTLD_DEFAULT, "_ZN4gloo9transport7ContextD2Ev") != nullptr; }

}  // namespace

void* plugin_entry(std::string_view name, const char* function, std::string_view packages) {
  // A program may bring its own, as the tests do for a simulated GPU.
  if (void* own = dlsym(RTLD_DEFAULT, function)) return own;
  const std::string file = fmt::format("libholdall_{}.so", name);
  // Failing these, the loader looks in its usual places.
  fs::path path = file;
  for (const fs::path& folder : {own_folder() / "../lib/holdall", own_folder()}) {
    std::error_code ignored;
    if (fs::exists(folder / file, ignored)) path = folder / file;
  }
  void* library = dlopen(path.c_str(),
                         RTLD_NOW | RTLD_LOCAL | (name == "gloo" && has_foreign_gloo() ? RTLD_DEEPBIND : 0));
  void* entry = library == nullptr ? nullptr : dlsym(library, function);
  if (entry == nullptr)
    fail(
        "the {} back end is missing ({}); install {}, and build Holdall again with its plug-ins, as `make "
        "build` does",
        name, dlerror(), packages);
  return entry;
}

}  // namespace holdall::detail
