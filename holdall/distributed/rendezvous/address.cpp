#include "holdall/distributed/rendezvous/address.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/rank.h"
#include "holdall/base/text.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

constexpr int kDefaultPort = 29500;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value == nullptr ? "" : value));
}

int parse_port(std::string_view text, std::string_view origin) {
  int port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || end != text.end() || port < 1 || port > 65535)
    fail("{} needs a port from 1 to 65535, not {}", origin, quote(text));
  return port;
}

// "node07" from a list such as "node[07-12,20],other".
std::string first_slurm_node(std::string_view list) {
  const std::size_t end = list.find_first_of("[,");
  std::string node(list.substr(0, end));
  if (end == std::string_view::npos || list[end] == ',') return node;
  const std::size_t close = std::min(list.find(']'), list.size() - 1);
  return node.append(list.substr(end + 1, list.find_first_of("-,]", end) - end - 1)) +
         first_slurm_node(list.substr(close + 1));
}

}  // namespace

RendezvousAddress rendezvous_address(const std::string& init_method, int world_size) {
  constexpr std::string_view kTcp = "tcp://";
  if (const std::size_t colon = init_method.rfind(':');
      init_method.starts_with(kTcp) && colon > kTcp.size()) {
    std::string host = init_method.substr(kTcp.size(), colon - kTcp.size());
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    return {host, parse_port(std::string_view(init_method).substr(colon + 1), "the init method")};
  }
  if (init_method != "env://")
    fail("the init method must be env://, tcp://HOST:PORT or file://PATH, not {}", quote(init_method));
  RendezvousAddress place{variable("MASTER_ADDR"), kDefaultPort};
  const ProcessRank launched = rank_from_environment();
  if (launched.launcher == "slurm") {
    if (place.host.empty()) place.host = first_slurm_node(variable("SLURM_STEP_NODELIST"));
    // Jobs, and the steps of one job, may share a node.
    const auto number = [](const char* name) { return std::strtoul(variable(name).c_str(), nullptr, 10); };
    place.port = 20000 + static_cast<int>((number("SLURM_JOB_ID") + 1009 * number("SLURM_STEP_ID")) % 10000);
  }
  if (place.host.empty() && local_world_size() == world_size) place.host = "127.0.0.1";
  if (place.host.empty())
    fail(
        "this is one of {} ranks, and MASTER_ADDR does not say where they meet; set it to rank 0's host, or "
        "to work alone set distributed.backend=local",
        world_size);
  if (const std::string port = variable("MASTER_PORT"); !port.empty())
    place.port = parse_port(port, "MASTER_PORT");
  // torchrun's own store listens there.
  if (variable("TORCHELASTIC_USE_AGENT_STORE") == "True") ++place.port;
  return place;
}

std::string job_id(int rank, int world_size) {
  const ProcessRank launched = rank_from_environment();
  if (launched.rank != rank || launched.world_size != world_size) return "";
  std::string id = launched.launcher == "openmpi" ? variable("PMIX_NAMESPACE")
                   : launched.launcher == "torchrun"
                       ? variable("TORCHELASTIC_RUN_ID") + variable("_HOLDALL_JOB")
                       : "";
  if (id.empty() && are_ranks_slurm_tasks()) id = variable("SLURM_JOB_ID") + '.' + variable("SLURM_STEP_ID");
  return id.empty() ? "" : text_checksum(id);
}

}  // namespace holdall::detail
