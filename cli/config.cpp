#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::cli {
namespace {

using config::Value;

Json json_of(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* integer = value.get_if<std::int64_t>()) return *integer;
  if (const auto* real = value.get_if<double>()) return *real;
  if (const auto* text = value.get_if<std::string>()) return *text;
  Json json;
  if (const auto* list = value.get_if<Value::List>()) {
    json = Json::array();
    for (const Value& item : *list) json.push_back(json_of(item));
  }
  if (const auto* table = value.get_if<Value::Table>()) {
    for (const auto& [key, item] : *table) json[key] = json_of(item);
  }
  return json;
}

std::string shown(const Value& value) {
  return value.is_none() ? "unset" : detail::printable(value.to_toml());
}

void run_config(Invocation& invocation) {
  if (invocation.has("--toml")) {
    if (invocation.has("--json")) detail::fail("choose one of --toml and --json");
    return print(invocation.config.save());
  }
  Json json;
  std::string text;
  for (const config::Entry& entry : invocation.config.entries()) {
    json[entry.key] = {{"value", json_of(entry.value)},
                       {"default", json_of(entry.default_value)},
                       {"origin", entry.origin},
                       {"type", entry.type},
                       {"meaning", entry.doc}};
    const std::string origin = entry.origin == "default" ? "default"
                                                         : fmt::format("from {}; default {}", entry.origin,
                                                                       shown(entry.default_value));
    text += fmt::format("{} = {}  ({})\n    {} [{}]\n", entry.key, shown(entry.value), origin, entry.doc,
                        entry.type);
  }
  if (invocation.has("--json")) return print_json(json);
  print(text);
}

}  // namespace

Command config_command() {
  return {"config",
          "List every setting with its value, default, origin and meaning",
          "  holdall config\n"
          "  HOLDALL_MODEL_DIM=32 holdall config --config run.toml --set train.epochs=5\n\n"
          "Later sources win: defaults, --config files, HOLDALL_* variables, flags.",
          {{"--toml", Arity::flag, "", "Print the settings as a file for --config"}},
          {""},
          run_config};
}

}  // namespace holdall::cli
