// The functions that a parameter server exposes.
#include "holdall/sharding/parameter_server.h"

#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/sharding/servers/shared_tables.h"
#include "holdall/sharding/servers/table_saves.h"

namespace holdall {

/// The worker's functions own it.
class detail::TableServer : public std::enable_shared_from_this<TableServer> {
 public:
  TableServer(std::shared_ptr<WorkerState> worker, std::filesystem::path folder)
      : worker_(std::move(worker)), folder_(std::move(folder)) {}

  void start() {
    *on_loss_ = [weak = weak_from_this()] {
      const auto self = weak.lock();
      for (SharedTables* tables : self ? self->all() : std::vector<SharedTables*>()) tables->notice_losses();
    };
    worker_->on_loss(on_loss_);
    expose_training();
    expose_rows();
    expose_saves();
    // Last, as trainers wait for it.
    worker_->functions().expose(
        std::string(kServerPrefix) + "open",
        [self = shared_from_this()](const rpc::Call& call) { return self->open(call); });
  }

  std::vector<SharedTables*> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<SharedTables*> listed;
    listed.reserve(sets_.size());
    for (const auto& [name, tables] : sets_) listed.push_back(tables.get());
    return listed;
  }

 private:
  struct Request {
    /// The arguments after the tables' name.
    template <class T>
    decltype(auto) get(std::size_t index) const {
      return call.args.at(index + 1).as<T>();
    }
    TableSaves saves() const { return {folder, call.args.front().as<std::string>(), get<std::string>(0)}; }

    const rpc::Call& call;
    SharedTables& tables;
    const std::filesystem::path& folder;
    int rank = call.caller.id;
  };

  void expose_later(const char* name, std::function<rpc::Future(const Request&)> answer) {
    worker_->functions().expose(
        std::string(kServerPrefix) + name,
        [self = shared_from_this(), answer = std::move(answer)](const rpc::Call& call) {
          return answer({call, self->find(call.args.at(0).as<std::string>()), self->folder_});
        });
  }

  void expose_on_shards(const char* name, std::function<rpc::Value(const Request&, ServedShards&)> answer) {
    expose_later(name, [answer = std::move(answer)](const Request& its) {
      return rpc::Future::completed(
          its.tables.with_shards([&](ServedShards& shards) { return answer(its, shards); }));
    });
  }

  SharedTables& find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = sets_.find(name);
    if (found == sets_.end()) fail("this server has no tables {}", quote(name));
    return *found->second;
  }

  rpc::Future open(const rpc::Call& call) {
    const auto& name = call.args.at(0).as<std::string>();
    check_plain_name(name, "the tables' name");
    const TablesSpec spec = TablesSpec::decode(call.args.at(1));
    const TeamSpec team = TeamSpec::decode(call.args.at(2));
    const auto own = std::ranges::find(team.server_ranks, worker_->rank());
    if (own == team.server_ranks.end() || spec.servers != std::ssize(team.server_ranks))
      fail("this worker is not among the tables' servers");
    {
      // Filling large tables takes long, and the others are served meanwhile.
      const std::scoped_lock one_at_a_time(making_);
      std::unique_lock lock(mutex_);
      if (!sets_.contains(name)) {
        lock.unlock();
        auto made =
            std::make_unique<SharedTables>(worker_, spec, static_cast<int>(own - team.server_ranks.begin()));
        lock.lock();
        sets_.emplace(name, std::move(made));
      }
    }
    return find(name).open(call.caller.id, spec, team, call.args.at(3).as<std::uint64_t>());
  }

  void expose_training() {
    expose_later("pull", [](const Request& its) {
      return its.tables.pull(its.rank, its.get<std::int64_t>(0), its.get<std::int64_t>(1),
                             its.get<rpc::Array>(2));
    });
    expose_later("push", [](const Request& its) {
      return its.tables.push(its.rank, {its.get<std::int64_t>(0), its.get<std::int64_t>(1),
                                        its.get<rpc::Bytes>(2), its.get<rpc::List>(3)});
    });
    expose_later("meet", [](const Request& its) {
      return its.tables.meet(its.rank, its.get<std::int64_t>(0), its.get<rpc::Value>(1));
    });
    expose_later("status", [](const Request& its) { return rpc::Future::completed(its.tables.status()); });
    expose_later("close", [](const Request& its) {
      its.tables.close(its.rank, its.get<std::uint64_t>(0), its.get<std::string>(1));
      return rpc::Future::completed({});
    });
  }

  void expose_rows() {
    expose_on_shards("read", [](const Request& its, ServedShards& shards) {
      return shards.read(its.get<std::size_t>(0), its.get<std::size_t>(1), its.get<std::size_t>(2));
    });
    expose_on_shards("write", [](const Request& its, ServedShards& shards) {
      shards.write(its.get<std::size_t>(0), its.get<std::size_t>(1),
                   its.get<rpc::Array>(2).values<const float>());
      return rpc::Value();
    });
    static constexpr auto kBytesAt = [](const Request& its, const ServedShards& shards, std::size_t count) {
      return shards.bytes(its.get<std::size_t>(0),
                          static_cast<TableArray>(std::min(its.get<unsigned>(1), 3U)),
                          its.get<std::size_t>(2), count);
    };
    expose_on_shards("read_bytes", [](const Request& its, ServedShards& shards) {
      const std::span<std::byte> bytes = kBytesAt(its, shards, its.get<std::size_t>(3));
      return rpc::Bytes{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
    });
    expose_on_shards("write_bytes", [](const Request& its, ServedShards& shards) {
      const std::string& bytes = its.get<rpc::Bytes>(3).data;
      bytes.copy(reinterpret_cast<char*>(kBytesAt(its, shards, bytes.size()).data()), bytes.size());
      return rpc::Value();
    });
    expose_on_shards("set_step", [](const Request& its, ServedShards& shards) {
      shards.step = its.get<std::int64_t>(0);
      return rpc::Value();
    });
  }

  // Each takes a save's name, and most a generation.
  void expose_saves() {
    expose_on_shards("save", [](const Request& its, ServedShards& shards) {
      const std::filesystem::path files = its.saves().files(its.get<std::string>(1));
      // A damaged index would refuse the commit, and leave these files behind.
      if (shards.server == 0) its.saves().read_index();
      std::error_code error;
      std::filesystem::create_directories(files, error);
      if (error) throw IoError("cannot make " + display(files), error.value());
      shards.save(files);
      return shards.step;
    });
    expose_on_shards("commit", [](const Request& its, ServedShards& shards) {
      return its.saves().commit({its.get<std::string>(1), its.get<std::int64_t>(2), shards.spec.shapes()});
    });
    expose_on_shards("take_snapshot", [](const Request& its, ServedShards& shards) {
      shards.take_snapshot(its.folder);
      return rpc::Value();
    });
    expose_on_shards("restore_snapshot", [](const Request& its, ServedShards& shards) {
      shards.restore_snapshot(its.get<bool>(0));
      return rpc::Value();
    });
    expose_on_shards("delete", [](const Request& its, ServedShards& shards) {
      const std::filesystem::path files = its.saves().files(its.get<std::string>(1));
      std::error_code ignored;
      // Servers may share the folder, and the last one removes it.
      for (const auto& path :
           {files / tensor_file(false, shards.server), files / tensor_file(true, shards.server), files})
        std::filesystem::remove(path, ignored);
      return rpc::Value();
    });
    expose_on_shards("find", [](const Request& its, ServedShards& shards) -> rpc::Value {
      const auto index = its.saves().read_index();
      if (!index) return {};
      if (index->shapes != shards.spec.shapes())
        fail("the save {} does not fit: {}", quote(its.get<std::string>(0)),
             first_difference(shards.spec.shapes(), index->shapes, "in the save"));
      return rpc::List{index->generation, index->step};
    });
    expose_on_shards("load", [](const Request& its, ServedShards& shards) {
      const bool only_verifies = its.get<bool>(3);
      shards.load(its.saves().files(its.get<std::string>(1)), only_verifies);
      if (!only_verifies) shards.step = its.get<std::int64_t>(2);
      return rpc::Value();
    });
  }

  const std::shared_ptr<WorkerState> worker_;
  const std::filesystem::path folder_;
  const std::shared_ptr<std::function<void()>> on_loss_ = std::make_shared<std::function<void()>>();
  std::mutex making_;
  std::mutex mutex_;
  /// None is ever removed.
  std::map<std::string, std::unique_ptr<SharedTables>> sets_;
};

ParameterServer::ParameterServer(const rpc::Worker& worker, const std::filesystem::path& folder) {
  const std::string& name = worker.get_worker_info().name;
  if (worker.functions().find(std::string(detail::kServerPrefix) + "open"))
    detail::fail<Error>("{} is a parameter server already", name);
  const auto server =
      std::make_shared<detail::TableServer>(detail::WorkerState::of(worker).shared_from_this(),
                                            folder.empty() ? folder : std::filesystem::absolute(folder));
  server->start();
  server_ = server;
}

std::size_t ParameterServer::memory_bytes() const {
  const auto server = server_.lock();
  if (!server) return 0;
  std::size_t bytes = 0;
  for (detail::SharedTables* tables : server->all())
    bytes += tables->with_shards([](const detail::ServedShards& shards) { return shards.memory_bytes(); });
  return bytes;
}

}  // namespace holdall
