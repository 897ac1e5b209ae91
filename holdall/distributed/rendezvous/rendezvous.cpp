#include "holdall/distributed/rendezvous/rendezvous.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>
#include <sstream>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/rank.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/distributed/rendezvous/rendezvous_file.h"
#include "holdall/distributed/rendezvous/socket.h"

namespace holdall::detail {
namespace {

constexpr int kDefaultPort = 29500;
constexpr std::size_t kMaxMeetingText = 65536;
constexpr std::string_view kGreeting = "holdall";
constexpr std::string_view kWelcome = "welcome ";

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

class TcpRendezvous final : public distributed::Rendezvous {
 public:
  TcpRendezvous(const distributed::BackendRequest& request, const std::string& address)
      : rank_(request.rank),
        size_(request.size),
        timeout_(request.timeout),
        file_(meeting_path(request.init_method)),
        place_(file_.empty() ? meeting_place(request.init_method, size_)
                             : MeetingPlace{address.empty() ? "127.0.0.1" : address}) {
    rank_ == 0 ? gather_ranks() : join();
    if (!address.empty()) address_ = address;
  }

  std::string own_address() override { return address_; }

  std::vector<std::string> exchange(const std::vector<std::string>& texts) override {
    const auto deadline = Socket::Deadline::clock::now() + timeout_;
    // At rank 0: by sender, then receiver.
    std::vector<std::vector<std::string>> all(rank_ == 0 ? size_ : 1, texts);
    for (const auto& [peer, socket] : peers_) {
      with(peer, [&] {
        for (int to = 0; rank_ != 0 && to < size_; ++to) socket.write(texts[to], deadline);
        for (std::string& text : all[peer]) text = socket.read(kMaxMeetingText, deadline);
      });
    }
    if (rank_ != 0) return all.front();
    for (const auto& [peer, socket] : peers_) {
      with(peer, [&] {
        for (const auto& sent : all) socket.write(sent[peer], deadline);
      });
    }
    std::vector<std::string> received;
    received.reserve(all.size());
    for (const auto& sent : all) received.push_back(sent.front());
    return received;
  }

 private:
  template <class Body>
  void with(int peer, const Body& body) const {
    try {
      body();
    } catch (const TimeoutError& error) {
      fail<TimeoutError>("timed out after {:g} s waiting for rank {} at {}: {}", seconds(), peer,
                         place_text(), error.what());
    } catch (const PeerError& error) {
      fail<PeerError>("lost rank {} while the ranks met at {}: {}", peer, place_text(), error.what());
    }
  }

  // Returns what is wrong with the job, if anything.
  std::string admit(Socket socket, Socket::Deadline deadline) {
    std::istringstream greeting;
    try {
      greeting.str(
          socket.read(256, std::min(deadline, Socket::Deadline::clock::now() + std::chrono::seconds(2))));
    } catch (const Error&) {
      return "";
    }
    std::string word;
    std::string its_version;
    int rank = 0;
    int size = 0;
    if (!(greeting >> word >> its_version >> rank >> size) || word != kGreeting) return "";
    // It read the file of an earlier job, whose port this one happens to have.
    if (std::string its_mark; greeting >> its_mark, its_mark != mark_) return "";
    std::string fault;
    if (rank < 1 || rank >= size_ || peers_.contains(rank))
      fault = fmt::format("two processes say that they are rank {}", rank);
    if (size != size_)
      fault = fmt::format("rank {} has a world size of {}, and rank 0 of {}", rank, size, size_);
    if (its_version != version())
      fault =
          fmt::format("rank {} runs Holdall {}, and rank 0 runs {}", rank, printable(its_version), version());
    if (address_.empty() || is_loopback(address_)) address_ = socket.own_address();
    peers_.emplace(fault.empty() ? rank : -1, std::move(socket));
    return fault;
  }

  void gather_ranks() {
    const auto deadline = Socket::Deadline::clock::now() + timeout_;
    std::string fault;
    bool is_late = false;
    {
      const Socket listener = listen();
      std::optional<MeetingFile> notice;
      if (!file_.empty())
        mark_ = notice.emplace(file_, MeetingPlace{place_.host, listener.own_port()}).mark();
      while (fault.empty() && !is_late && std::ssize(peers_) + 1 < size_) {
        auto socket = listener.accept(deadline);
        is_late = !socket;
        if (socket) fault = admit(std::move(*socket), deadline);
      }
    }
    if (is_late) {
      std::vector<int> missing;
      for (int rank = 1; rank < size_; ++rank) {
        if (!peers_.contains(rank)) missing.push_back(rank);
      }
      fault = fmt::format("timed out after {:g} s waiting for {} to join at {}", seconds(),
                          format_ranks(missing), place_text());
    }
    for (const auto& [peer, socket] : peers_)
      with(peer, [&] {
        socket.write(fault.empty() ? std::string(kWelcome) + address_ : fault, deadline + timeout_);
      });
    if (is_late) throw TimeoutError(fault);
    if (!fault.empty()) throw ValueError(fault);
  }

  Socket listen() const {
    try {
      return Socket::listen(place_.host, place_.port);
    } catch (const IoError& error) {
      fail<Error>(
          "rank 0 {}; set MASTER_ADDR and MASTER_PORT, or distributed.init_method, to a free port of its "
          "machine",
          error.what());
    }
  }

  // Returns rank 0's answer.
  std::string greet(Socket::Deadline connect_by) {
    const auto now = Socket::Deadline::clock::now;
    Socket socket = Socket::connect(place_.host, place_.port, connect_by);
    socket.write(fmt::format("{} {} {} {} {}", kGreeting, version(), rank_, size_, mark_), now() + timeout_);
    // Rank 0 knows who is missing, so it gets to time out first.
    std::string answer = socket.read(kMaxMeetingText, now() + timeout_ + std::chrono::seconds(1));
    address_ = socket.own_address();
    peers_.emplace(0, std::move(socket));
    return answer;
  }

  // The file may be missing, or left from an earlier job, until rank 0 writes it.
  std::string greet_by_file() {
    const auto now = Socket::Deadline::clock::now;
    std::string fault = "it has not written the file";
    for (const auto deadline = now() + timeout_; now() < deadline; pause_for(std::chrono::milliseconds(10))) {
      const auto notice = MeetingFile::read(file_);
      if (!notice) continue;
      std::tie(place_, mark_) = *notice;
      try {
        return greet(std::min(deadline, now() + std::chrono::seconds(1)));
      } catch (const Error& error) {
        fault = fmt::format("the file names {}:{} ({}); on several machines, give each rank its address",
                            printable(place_.host), place_.port, error.what());
      }
    }
    throw TimeoutError(fault);
  }

  void join() {
    std::string answer;
    with(0, [&] {
      answer = file_.empty() ? greet(Socket::Deadline::clock::now() + timeout_) : greet_by_file();
    });
    if (answer.starts_with("timed out")) throw TimeoutError("rank 0 " + printable(answer));
    if (!answer.starts_with(kWelcome)) throw ValueError(printable(answer));
    // This rank shares rank 0's machine, which knows how others reach that.
    if (is_loopback(address_)) address_ = answer.substr(kWelcome.size());
  }

  double seconds() const { return std::chrono::duration<double>(timeout_).count(); }
  std::string place_text() const {
    return file_.empty() ? fmt::format("{}:{}", printable(place_.host), place_.port)
                         : printable(file_.string());
  }

  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
  /// Empty unless the ranks meet by a file, whose mark they then show.
  std::filesystem::path file_;
  std::string mark_;
  MeetingPlace place_;
  std::string address_;
  std::map<int, Socket> peers_;
};

}  // namespace

MeetingPlace meeting_place(const std::string& init_method, int world_size) {
  constexpr std::string_view kTcp = "tcp://";
  if (const std::size_t colon = init_method.rfind(':');
      init_method.starts_with(kTcp) && colon > kTcp.size()) {
    std::string host = init_method.substr(kTcp.size(), colon - kTcp.size());
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    return {host, parse_port(std::string_view(init_method).substr(colon + 1), "the init method")};
  }
  if (init_method != "env://")
    fail("the init method must be env://, tcp://HOST:PORT or file://PATH, not {}", quote(init_method));
  MeetingPlace place{variable("MASTER_ADDR"), kDefaultPort};
  const ProcessRank launched = rank_from_environment();
  if (launched.launcher == "slurm") {
    if (place.host.empty()) place.host = first_slurm_node(variable("SLURM_STEP_NODELIST"));
    // Jobs may share a node.
    place.port =
        20000 + static_cast<int>(std::strtoul(variable("SLURM_JOB_ID").c_str(), nullptr, 10) % 10000);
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

std::unique_ptr<distributed::Rendezvous> meet(const distributed::BackendRequest& request,
                                              const std::string& address) {
  if (request.rank < 0 || request.size < 0)
    fail(
        "the rank and the world size are unknown; start the ranks with `holdall launch`, or set RANK and "
        "WORLD_SIZE");
  return std::make_unique<TcpRendezvous>(request, address);
}

}  // namespace holdall::detail
