// The config object on a program's own structs. Try: SHOP_CACHE_MEGABYTES=512 example_config_object port=9000
#include <iostream>

#include "holdall/config/config.h"

namespace {

struct Cache {
  int megabytes = 64;
  std::string folder;
};

void describe(holdall::config::Fields& fields, Cache& cache) {
  fields.add("megabytes", cache.megabytes, "The cache's size").at_least(1);
  fields.add("folder", cache.folder, "Where it lives").unsaved();
}

struct Shop {
  int port = 8080;
  Cache cache;
};

void describe(holdall::config::Fields& fields, Shop& shop) {
  fields.add("port", shop.port, "The port to listen on").at_least(1).at_most(65535);
  fields.nest("cache", shop.cache);
}

}  // namespace

int main(int argc, char** argv) try {
  holdall::config::Config<Shop> config;
  for (const std::string& warning : config.load_environment("SHOP")) std::cerr << warning << '\n';
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    const std::size_t equals = argument.find('=');
    config.parse(argument.substr(0, equals), argument.substr(equals + 1), "command line");
  }
  for (const auto& entry : config.entries()) {
    std::cout << entry.key << " = " << entry.value.to_toml() << "  (" << entry.origin << ")\n";
  }
  const auto patch = config.patch("cache.megabytes", 1);
  std::cout << "while patched:\n" << config.codegen("shop");
  return config.values().cache.megabytes == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
