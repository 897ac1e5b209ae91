#include "holdall/distributed/rendezvous/rendezvous.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <list>
#include <map>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/distributed/rendezvous/handshake.h"
#include "holdall/distributed/rendezvous/rendezvous_file.h"
#include "holdall/distributed/rendezvous/socket.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;
using Clock = Socket::Deadline::clock;

constexpr std::size_t kMaxMeetingText = 65536;
constexpr std::size_t kMaxGreeting = 512;
// Beyond one for each rank. Past that, the oldest connection that has not greeted is dropped.
constexpr std::size_t kSpareConnections = 256;
// How long rank 0 waits for another job of its launcher to free the port, which it does once its ranks have
// met.
constexpr auto kBusyPortWait = 10s;

// Rank 0 says this at once to a rank of its job, and gives its verdict when all have come.
constexpr std::string_view kAdmitted = "admitted";
// Rank 0's verdicts. Any other text is a fault of the job.
constexpr std::string_view kWelcome = "welcome ";
constexpr std::string_view kOtherJob = "other job";
constexpr std::string_view kWrongToken = "wrong token";

// Logs a wait after five seconds, and again whenever it has doubled.
class WaitReporter {
 public:
  void report(const std::function<std::string()>& awaited) {
    if (Clock::now() - start_ < next_) return;
    log(LogLevel::warning, fmt::format("still waiting after {} s for {}", next_.count(), awaited()));
    next_ *= 2;
  }

 private:
  Clock::time_point start_ = Clock::now();
  std::chrono::seconds next_ = 5s;
};

class TcpRendezvous final : public distributed::Rendezvous {
 public:
  TcpRendezvous(const distributed::BackendRequest& request, const std::string& address, std::string token)
      : rank_(request.rank),
        size_(request.size),
        timeout_(request.timeout),
        token_(std::move(token)),
        file_(rendezvous_path(request.init_method)),
        job_(job_id(rank_, size_)),
        place_(file_.empty() ? rendezvous_address(request.init_method, size_)
                             : RendezvousAddress{address.empty() ? "127.0.0.1" : address}) {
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

  struct Caller {
    Socket socket;
    std::string challenge = new_challenge();
  };

  // Returns what is wrong with the job, if anything. A stranger is turned away, and changes nothing.
  std::string admit(Caller& caller) {
    const std::string message = caller.socket.read(kMaxGreeting, Clock::now());
    const std::optional<Greeting> greeting = parse_greeting(text_of_signed(message));
    if (!greeting) return "";
    const bool is_of_job =
        greeting->job == job_ || (file_.empty() && (job_.empty() || greeting->job.empty()));
    if (!is_of_job || !has_valid_signature(message, caller.challenge, token_)) {
      ++(is_of_job ? wrong_tokens_ : other_jobs_);
      caller.socket.write(is_of_job ? kWrongToken : kOtherJob, Clock::now());
      return "";
    }
    const int rank = greeting->rank;
    std::string fault;
    if (rank < 1 || rank >= size_ || peers_.contains(rank))
      fault = fmt::format("two processes say that they are rank {}", rank);
    if (greeting->size != size_)
      fault = fmt::format("rank {} has a world size of {}, and rank 0 of {}", rank, greeting->size, size_);
    if (greeting->version != version())
      fault = fmt::format("rank {} runs Holdall {}, and rank 0 runs {}", rank, printable(greeting->version),
                          version());
    if (fault.empty()) caller.socket.write(kAdmitted, Clock::now());
    if (address_.empty() || is_loopback(address_)) address_ = caller.socket.own_address();
    peers_.emplace(fault.empty() ? rank : -1, std::move(caller.socket));
    challenges_.emplace(fault.empty() ? rank : -1, greeting->challenge);
    return fault;
  }

  // No caller is waited for, so one that stays silent delays nobody.
  std::string admit_callers(const Socket& listener, std::list<Caller>& callers) {
    std::string fault;
    std::optional<Socket> socket = listener.accept(Clock::now() + (callers.empty() ? 100ms : 1ms));
    for (auto caller = callers.begin(); fault.empty() && caller != callers.end();) {
      const bool has_spoken = caller->socket.has_text(kMaxGreeting);
      try {
        if (has_spoken) fault = admit(*caller);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has gone, or is no rank
      }
      caller = has_spoken ? callers.erase(caller) : std::next(caller);
    }
    if (!socket) return fault;
    if (callers.size() >= size_ + kSpareConnections) callers.pop_front();
    const Caller& caller = callers.emplace_back(Caller{std::move(*socket)});
    try {
      caller.socket.write(caller.challenge, Clock::now());
    } catch (const Error&) {
      callers.pop_back();
    }
    return fault;
  }

  std::string missing_ranks() const {
    std::vector<int> missing;
    for (int rank = 1; rank < size_; ++rank) {
      if (!peers_.contains(rank)) missing.push_back(rank);
    }
    std::string text = fmt::format("{} to join at {}", format_ranks(missing), place_text());
    if (wrong_tokens_ != 0) text += "; a caller with another token was turned away";
    if (other_jobs_ != 0) text += "; a rank of another job was turned away";
    if (std::getenv("SLURM_PTY_PORT") != nullptr)
      text +=
          "; a shell from `srun --pty` starts no other ranks, so use srun, or set distributed.backend=local";
    return text;
  }

  void gather_ranks() {
    std::string fault;
    bool is_late = false;
    {
      const Socket listener = listen();
      std::optional<RendezvousFile> notice;
      if (!file_.empty())
        job_ = notice.emplace(file_, RendezvousAddress{place_.host, listener.own_port()}).job();
      std::list<Caller> callers;
      while (fault.empty() && !is_late && std::ssize(peers_) + 1 < size_) {
        is_late = Clock::now() >= deadline_;
        if (!is_late) fault = admit_callers(listener, callers);
        reporter_.report([&] { return missing_ranks(); });
      }
    }
    if (is_late) fault = fmt::format("timed out after {:g} s waiting for {}", seconds(), missing_ranks());
    const std::string verdict = fault.empty() ? std::string(kWelcome) + address_ : fault;
    for (const auto& [peer, socket] : peers_)
      with(peer,
           [&] { socket.write(signed_text(verdict, challenges_.at(peer), token_), deadline_ + timeout_); });
    if (is_late) throw TimeoutError(fault);
    if (!fault.empty()) throw ValueError(fault);
  }

  Socket listen() {
    const auto start = Clock::now();
    while (true) {
      try {
        return Socket::listen(place_.host, place_.port);
      } catch (const UnknownHost& error) {
        // A pod's name appears some time after it has started.
        if (Clock::now() >= deadline_) throw;
        reporter_.report([&] { return fmt::format("the name of rank 0's host ({})", error.what()); });
      } catch (const IoError& error) {
        if (error.error_number() != EADDRINUSE || job_.empty() ||
            Clock::now() >= std::min(deadline_, start + kBusyPortWait))
          fail<Error>(
              "rank 0 {}; set MASTER_ADDR and MASTER_PORT, or distributed.init_method, to a free port of its "
              "machine",
              error.what());
      }
      pause_for(100ms);
    }
  }

  std::string await_text(const Socket& socket, Socket::Deadline deadline, const std::string& awaited) {
    while (!socket.is_ready(POLLIN, std::min(deadline, Clock::now() + 1s)) && Clock::now() < deadline)
      reporter_.report([&] { return fmt::format("{} at {}", awaited, place_text()); });
    return socket.read(kMaxMeetingText, deadline);
  }

  // Returns rank 0's verdict. Unless it throws ValueError, a later attempt may succeed.
  std::string greet() {
    if (!file_.empty()) {
      // It may be missing, or left from an earlier job, until rank 0 writes it.
      const auto notice = RendezvousFile::read(file_);
      if (!notice) throw PeerError("it has not written the file");
      std::tie(place_, job_) = *notice;
    }
    Socket socket = Socket::connect(place_.host, place_.port, std::min(deadline_, Clock::now() + 5s));
    const std::string challenge = await_text(socket, deadline_, "rank 0");
    const Greeting greeting{std::string(version()), rank_, size_, job_, new_challenge()};
    socket.write(signed_text(to_text(greeting), challenge, token_), deadline_);
    // Up to here it may be another job's rank 0, which hangs up on all callers once its own ranks have met.
    std::string verdict = await_text(socket, deadline_ + 1s, "rank 0");
    if (verdict == kAdmitted) {
      was_admitted_ = true;
      // Rank 0 knows who is missing, so it gets to time out first.
      verdict = await_text(socket, Clock::now() + timeout_ + 1s, "the other ranks to join rank 0");
    }
    if (verdict == kOtherJob) throw PeerError("another job meets there");
    if (!has_valid_signature(verdict, greeting.challenge, token_))
      fail("rank 0 at {} has another token than rank {}; give all ranks the same one, or none", place_text(),
           rank_);
    address_ = socket.own_address();
    peers_.emplace(0, std::move(socket));
    return std::string(text_of_signed(verdict));
  }

  std::string greet_in_time() {
    for (auto pause = 2ms;; pause = std::min(2 * pause, 200ms)) {
      std::string fault;
      try {
        return greet();
      } catch (const UnknownHost& error) {
        fault = error.what();
      } catch (const ValueError&) {
        throw;
      } catch (const Error& error) {
        // Rank 0 has ended while the ranks met.
        if (was_admitted_ && file_.empty()) throw;
        fault = error.what();
      }
      if (!file_.empty() && place_.port != 0)
        fault = fmt::format("the file names {}:{} ({}); on several machines, give each rank its address",
                            printable(place_.host), place_.port, fault);
      pause_for(std::min<Clock::duration>(pause, std::max<Clock::duration>(deadline_ - Clock::now(), 0s)));
      if (Clock::now() >= deadline_) throw TimeoutError(fault);
      reporter_.report([&] { return fmt::format("rank 0 at {}: {}", place_text(), fault); });
    }
  }

  void join() {
    std::string verdict;
    with(0, [&] { verdict = greet_in_time(); });
    if (verdict.starts_with("timed out")) throw TimeoutError("rank 0 " + printable(verdict));
    if (!verdict.starts_with(kWelcome)) throw ValueError(printable(verdict));
    // This rank shares rank 0's machine, which knows how others reach that.
    if (is_loopback(address_)) address_ = verdict.substr(kWelcome.size());
  }

  double seconds() const { return std::chrono::duration<double>(timeout_).count(); }
  std::string place_text() const {
    return file_.empty() ? fmt::format("{}:{}", printable(place_.host), place_.port)
                         : printable(file_.string());
  }

  int rank_;
  int size_;
  std::chrono::milliseconds timeout_;
  Socket::Deadline deadline_ = Clock::now() + timeout_;
  std::string token_;
  /// Empty unless the ranks meet by a file, which then gives them `job_`.
  std::filesystem::path file_;
  std::string job_;
  RendezvousAddress place_;
  std::string address_;
  WaitReporter reporter_;
  /// By rank.
  std::map<int, Socket> peers_;
  std::map<int, std::string> challenges_;
  bool was_admitted_ = false;
  /// How many callers rank 0 has turned away.
  std::int64_t wrong_tokens_ = 0;
  std::int64_t other_jobs_ = 0;
};

}  // namespace

std::unique_ptr<distributed::Rendezvous> meet(const distributed::BackendRequest& request,
                                              const std::string& address, std::string token) {
  if (request.rank < 0 || request.size < 0)
    fail(
        "the rank and the world size are unknown; start the ranks with `holdall launch`, or set RANK and "
        "WORLD_SIZE");
  return std::make_unique<TcpRendezvous>(request, address, std::move(token));
}

std::string token_from_environment() {
  const char* token = std::getenv(kTokenVariable);
  return token == nullptr ? "" : token;
}

}  // namespace holdall::detail
