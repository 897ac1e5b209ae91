#include "cli/configure.h"

#include <algorithm>

#include "cli/command.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/model/defaults.h"
#include "holdall/model/warm_start.h"

namespace holdall::cli {
namespace {

using detail::fail;
using detail::quote;

void apply_set(const Command& command, const std::string& assignment, config::ConfigBase& config) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos) fail("--set needs KEY=VALUE, not {}", quote(assignment));
  const std::string key(detail::trim(std::string_view(assignment).substr(0, equals)));
  config.parse(key, assignment.substr(equals + 1), "--set");
  const auto covers = [&](const std::string& used) {
    return used.empty() || key == used || key.starts_with(used + '.');
  };
  if (key != "threads" && key != "device" && key != "instruction_set" &&
      std::ranges::none_of(command.keys, covers)) {
    fail("--set: {} has no effect on `holdall {}`", key, command.name);
  }
}

bool takes_device(const Command& command) {
  return command.name == "train" || command.name == "eval" || command.name == "predict" ||
         command.name == "recommend" || command.name == "similar" || command.name == "config";
}

// --ignore and --kind add to what the config file says about the columns, and --label replaces its labels.
void apply_column_flags(Invocation& invocation) {
  detail::ProgramSettings settings = invocation.config.values();
  for (const std::string& name : invocation.all("--ignore")) settings.data.ignore.push_back(name);
  for (const std::string& assignment : invocation.all("--kind")) {
    const std::size_t equals = assignment.rfind('=');
    if (equals == std::string::npos) fail("--kind needs COLUMN=KIND, not {}", quote(assignment));
    try {
      const std::string name = assignment.substr(0, equals);
      settings.columns.push_back(
          {.name = name, .kind = config::Codec<ColumnKind>::decode(assignment.substr(equals + 1))});
      if (std::ranges::count(invocation.all("--ignore"), name) != 0)
        fail("column {} is also given to --ignore", quote(name));
      std::erase(settings.data.ignore, name);
    } catch (const ValueError& error) {
      fail("--kind: {}", error.what());
    }
  }
  const auto store = [&]<class T>(const char* key, const T& value, const char* origin) {
    if (config::Codec<T>::encode(value) != invocation.config.get(key))
      invocation.config.set(key, config::Codec<T>::encode(value), origin);
  };
  if (const std::vector<std::string>& labels = invocation.all("--label"); !labels.empty()) {
    const std::vector more(labels.begin() + 1, labels.end());
    if (invocation.config.entry("data.more_labels").origin != "--set") {
      for (const std::string& earlier : settings.data.more_labels) {
        if (std::ranges::count(labels, earlier) + std::ranges::count(settings.data.ignore, earlier) == 0)
          fail(
              "--label leaves out {}, which data.more_labels has, so it would become a feature; give it to "
              "--label or --ignore",
              quote(earlier));
      }
      invocation.config.set("data.more_labels", config::Codec<std::vector<std::string>>::encode(more),
                            "--label");
    } else if (!more.empty() && more != settings.data.more_labels) {
      fail("--label and --set data.more_labels disagree");
    }
  }
  store("data.ignore", settings.data.ignore, "--ignore");
  store("columns", settings.columns, "--kind");
}

}  // namespace

void configure(const Command& command, Invocation& invocation) {
  auto& config = invocation.config;
  for (const std::string& path : invocation.all("--config")) config.load_file(path);
  detail::load_environment(config);
  for (const std::string& assignment : invocation.all("--set")) apply_set(command, assignment, config);
  for (const Argument& argument : command.arguments) {
    if (argument.key.empty() || !invocation.has(argument.name)) continue;
    const config::Entry before = config.entry(argument.key);
    config.parse(argument.key, invocation.one(argument.name), argument.name);
    if (before.origin == "--set" && before.value != config.get(argument.key)) {
      fail("{} and --set {} disagree", argument.name, argument.key);
    }
  }
  if (invocation.arguments.contains("--kind")) apply_column_flags(invocation);

  detail::apply_to_process(config.values());
  // A config file or the environment may name the device for other commands.
  const bool is_for_this_one =
      config.entry("device").origin.starts_with("--") || command.name == "serve" || command.name == "bench";
  if (is_for_this_one && !takes_device(command))
    detail::require_cpu(config.values().device, "`holdall " + command.name + '`');
}

void inherit_settings(Invocation& invocation, const TrainFiles& files) {
  auto& config = invocation.config;
  for (const auto& [key, value] : detail::inherited_settings(files, config.values().data)) {
    if (config.entry(key).origin == "default")
      config.set(key, value, files.init_from ? "--init-from" : "--user");
  }
}

}  // namespace holdall::cli
