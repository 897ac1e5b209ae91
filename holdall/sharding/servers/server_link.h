// Internal: a trainer's calls to the servers of one set of tables.
#pragma once

#include <chrono>

#include "holdall/sharding/servers/protocol.h"

namespace holdall::detail {

class ServerLink {
 public:
  /// Some of the servers' answers to one function, on their way.
  struct Calls {
    std::string function;
    /// By server. Those past the end are not called.
    std::vector<rpc::List> arguments;
    std::vector<rpc::Future> futures;
    /// Only what a server takes twice without harm is sent again.
    bool may_repeat = false;
    /// The server that the lists start with.
    std::size_t first_server = 0;
  };

  /// Checks the options. It calls nobody.
  ServerLink(rpc::Worker worker, const RemoteOptions& options);

  const TeamSpec& team() const { return team_; }
  int servers() const { return static_cast<int>(team_.server_ranks.size()); }
  const rpc::Worker& worker() const { return worker_; }

  /// Waits until the servers exist.
  void await_servers() const;
  Calls start(std::string function, std::vector<rpc::List> arguments, bool may_repeat,
              std::size_t first_server = 0) const;
  /// If servers refuse, it waits for all and throws the first error.
  std::vector<rpc::Value> finish(Calls& calls) const;

  std::vector<rpc::Value> call_all(std::string function, const rpc::List& arguments,
                                   bool may_repeat = false) const;
  rpc::Value call_one(std::size_t server, std::string function, const rpc::List& arguments) const;

 private:
  rpc::Future send(const Calls& calls, std::size_t server, double timeout) const;
  void check_servers() const;
  rpc::Value await(Calls& calls, std::size_t server, std::chrono::steady_clock::time_point start) const;
  std::string server_label(std::size_t server) const;

  rpc::Worker worker_;
  RemoteOptions options_;
  TeamSpec team_;
};

}  // namespace holdall::detail
