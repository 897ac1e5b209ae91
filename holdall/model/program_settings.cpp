#include "holdall/model/program_settings.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/simd.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/rpc/credentials.h"

namespace holdall::detail {

void describe(config::Fields& fields, ServerOptions& options) {
  fields
      .add("count", options.count,
           "How many of the job's last ranks are parameter servers; 0 trains without any")
      .at_least(0)
      .unsaved();
  fields.add("mode", options.mode, "Whether the trainers make each update together, or each its own")
      .unsaved();
  fields
      .add("staleness", options.staleness,
           "For async: the most steps that a trainer runs ahead; unset means 2")
      .at_least(0)
      .unsaved();
  fields.add("backend", options.backend, "The RPC back end").unsaved();
  fields
      .add("peer_timeout", options.peer_timeout, "Seconds without a sign of life after which a rank is lost")
      .at_least(0.1)
      .at_most(1e8)
      .unsaved();
}

void describe(config::Fields& fields, ProgramSettings& settings) {
  holdall::describe(fields, static_cast<Settings&>(settings));
  fields.nest("distributed", settings.distributed);
  fields.nest("servers", settings.servers);
  fields.nest("search", settings.search);
  fields.nest("serve", settings.serve);
  fields.nest("security", settings.security);
  fields.add("threads", settings.threads, "How many threads to use; 0 means all cores")
      .at_least(0)
      .at_most(kMaxThreads)
      .unsaved();
  fields
      .add("instruction_set", settings.instruction_set,
           "The operator's kernels, such as avx2; auto takes the fastest")
      .unsaved();
}

void load_environment(config::ConfigBase& config) {
  for (const std::string& message : config.load_environment("HOLDALL")) {
    if (message.find(fmt::format(" {} matches no key", kTokenVariable)) == std::string::npos)
      log(LogLevel::warning, message);
  }
}

void check_for_process(const ProgramSettings& settings) {
  if (settings.device != "auto") device_for_tables(settings.device);
  const std::vector<std::string> sets = instruction_sets();
  if (settings.instruction_set != "auto" && std::ranges::count(sets, settings.instruction_set) == 0) {
    fail("this machine has no instruction set {}; it has {}", quote(settings.instruction_set), join(sets));
  }
}

void apply_to_process(const ProgramSettings& settings) {
  check_for_process(settings);
  // Choosing again would disturb another thread's operator.
  static std::string chosen = "auto";
  if (settings.instruction_set != chosen) set_instruction_set(settings.instruction_set);
  chosen = settings.instruction_set;
  set_num_threads(settings.threads);
}

ReadOptions read_options_for(const Model& model, const config::ConfigBase& config) {
  constexpr std::string_view kSection = "read.";
  config::Config<ReadOptions> read(model.read_options());
  for (const config::Entry& entry : config.entries()) {
    if (entry.key.starts_with(kSection) && entry.origin != "default")
      read.set(entry.key.substr(kSection.size()), entry.value);
  }
  return read.values();
}

}  // namespace holdall::detail
