// The plug-in that serves holdall_serving.proto. It reads the messages in place: generated classes would
// allocate for each cell, and take twenty times a request's size before any limit on rows could apply.
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpc/grpc.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <atomic>
#include <cmath>
#include <optional>
#include <thread>

#include "holdall/rpc/grpc/grpc_listener.h"
#include "holdall/serving/endpoint.h"
#include "holdall/serving/grpc/call_watchdog.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
namespace protobuf = google::protobuf;
using Wire = protobuf::internal::WireFormatLite;
using Streamer = grpc::ServerUnaryStreamer<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr std::size_t kMostColumns = 65536;
// For health checks and refusals, beside the calls in progress.
constexpr int kSpareThreads = 32;
// A reply up to this size fits the window that HTTP/2 begins with, so it does not wait for its reader.
constexpr std::size_t kUnguardedReplyBytes = std::size_t{16} << 10;
// For gRPC's own buffers, beside the requests.
constexpr std::int64_t kSpareBytes = std::int64_t{32} << 20;
// A drain answers the calls that are on their way: until none has come for a while, and at most so long.
constexpr auto kQuiet = 250ms;
constexpr auto kLastCall = 1s;

// Gives the strings or messages of one repeated field.
class RepeatedField {
 public:
  RepeatedField(std::string_view message, int number)
      : message_(message),
        input_(reinterpret_cast<const std::uint8_t*>(message.data()), static_cast<int>(message.size())),
        tag_(Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED)) {}

  std::optional<std::string_view> next() {
    while (input_.CurrentPosition() < std::ssize(message_)) {
      const std::uint32_t tag = input_.ReadTag();
      int length = 0;
      if (tag == tag_ ? !input_.ReadVarintSizeAsInt(&length) || !input_.Skip(length)
                      : !Wire::SkipField(&input_, tag))
        throw std::invalid_argument("the message is not as holdall_serving.proto says");
      if (tag == tag_) return message_.substr(input_.CurrentPosition() - length, length);
    }
    return {};
  }

  void read_all(CellViews& items) {
    items.clear();
    while (const auto item = next()) {
      if (items.size() == kMostColumns) throw std::invalid_argument("there are more than 65,536 columns");
      items.push_back(*item);
    }
  }

 private:
  std::string_view message_;
  protobuf::io::CodedInputStream input_;
  std::uint32_t tag_;
};

// The last value of a field that holds a whole number or a flag, or 0.
std::uint64_t number_field(std::string_view message, int number) {
  protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(message.data()),
                                       static_cast<int>(message.size()));
  std::uint64_t value = 0;
  for (std::uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    if (!(tag == Wire::MakeTag(number, Wire::WIRETYPE_VARINT) ? input.ReadVarint64(&value)
                                                              : Wire::SkipField(&input, tag)))
      break;
  }
  return value;
}

void add_ids(std::string_view message, int number, std::size_t most_ids, std::vector<std::string>& ids) {
  RepeatedField field(message, number);
  for (auto id = field.next(); id && ids.size() <= most_ids; id = field.next()) ids.emplace_back(*id);
}

// A message stays in gRPC's pieces, which count towards gRPC's own allowance, until a core is free to read
// it.
class WireMessage final : public RequestMessage {
 public:
  WireMessage(PredictionService& service, Route route) : held(service), route_(route) {}

  Route route() const override { return route_; }
  std::int64_t bytes() const override { return held.bytes(); }

  ListQuery list_query(std::size_t most_ids) override {
    const std::string_view message = whole();
    ListQuery query;
    RepeatedField owners(message, 1);
    while (const auto owner = owners.next()) query.owner = *owner;
    if (const auto k = static_cast<std::int64_t>(number_field(message, 2)); k != 0) query.k = k;
    if (route_ == Route::similar) return query;
    add_ids(message, 3, most_ids, query.history);
    add_ids(message, 4, most_ids, query.exclude);
    RepeatedField candidates(message, 5);
    while (const auto some = candidates.next())
      add_ids(*some, 1, most_ids, query.candidates ? *query.candidates : query.candidates.emplace());
    query.keep_seen = number_field(message, 6) != 0;
    return query;
  }

  CellViews columns() override {
    const std::string_view message = whole();
    CellViews names;
    RepeatedField(message, 1).read_all(names);
    rows_ = std::make_unique<RepeatedField>(message, 2);
    return names;
  }

  CellViews shared() override {
    CellViews entries;
    RepeatedField({reinterpret_cast<const char*>(slice_.begin()), slice_.size()}, 3).read_all(entries);
    CellViews texts;
    for (const std::string_view entry : entries) {
      for (const int number : {1, 2}) texts.push_back(RepeatedField(entry, number).next().value_or(""));
    }
    return texts;
  }

  bool next_row(CellViews& cells) override {
    const auto row = rows_->next();
    if (row) RepeatedField(*row, 1).read_all(cells);
    return row.has_value();
  }

  HeldBytes held;
  grpc::ByteBuffer buffer;

 private:
  std::string_view whole() {
    if (!buffer.TrySingleSlice(&slice_).ok() && !buffer.DumpToSingleSlice(&slice_).ok())
      throw std::runtime_error("the message cannot be read");
    buffer.Clear();
    return {reinterpret_cast<const char*>(slice_.begin()), slice_.size()};
  }

  Route route_;
  grpc::Slice slice_;
  std::unique_ptr<RepeatedField> rows_;
};

int in_milliseconds(double seconds) { return static_cast<int>(std::ceil(seconds * 1000)); }

// Every `stride`-th of the values from `first` on, as a message's field 1.
void write_floats(const std::vector<float>& values, std::size_t first, std::size_t stride,
                  protobuf::io::CodedOutputStream& output) {
  Wire::WriteTag(1, Wire::WIRETYPE_LENGTH_DELIMITED, &output);
  output.WriteVarint64(values.size() / stride * sizeof(float));
  for (std::size_t place = first; place < values.size(); place += stride)
    Wire::WriteFloatNoTag(values[place], &output);
}

std::string encode_label(const Reply& reply, std::size_t label) {
  std::string bytes;
  {
    protobuf::io::StringOutputStream stream(&bytes);
    protobuf::io::CodedOutputStream output(&stream);
    write_floats(reply.predictions, label, reply.labels.size(), output);
    Wire::WriteString(2, reply.labels[label], &output);
  }
  return bytes;
}

grpc::ByteBuffer encode_reply(const Reply& reply) {
  std::string bytes;
  {
    protobuf::io::StringOutputStream stream(&bytes);
    protobuf::io::CodedOutputStream output(&stream);
    if (reply.labels.empty()) write_floats(reply.predictions, 0, 1, output);
    for (std::size_t label = 0; label < reply.labels.size(); ++label)
      Wire::WriteBytes(3, encode_label(reply, label), &output);
    Wire::WriteString(2, reply.version, &output);
    for (const std::string& item : reply.items.value_or(std::vector<std::string>()))
      Wire::WriteString(3, item, &output);
    if (reply.is_popular) Wire::WriteBool(4, true, &output);
    if (reply.unknown_items != 0) Wire::WriteInt64(5, reply.unknown_items, &output);
  }
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

grpc::StatusCode code_of(Status status) {
  switch (status) {
    case Status::ok: return grpc::OK;
    case Status::bad_request: return grpc::INVALID_ARGUMENT;
    case Status::unauthorised: return grpc::UNAUTHENTICATED;
    case Status::not_found: return grpc::FAILED_PRECONDITION;
    case Status::too_large: return grpc::RESOURCE_EXHAUSTED;
    case Status::overloaded: return grpc::UNAVAILABLE;
    default: return grpc::INTERNAL;
  }
}

class GrpcEndpoint final : public ConnectionTaker, private grpc::Service {
 public:
  GrpcEndpoint(PredictionService& service, const EndpointRequest& request)
      : service_(service), request_(request), watchdog_(request.options.request_timeout) {
    // A unary method that is handled as a stream gets its metadata before its message.
    for (const auto& [name, route] : {std::pair("/holdall.serving.v1.Predictor/Predict", Route::predict),
                                      {"/holdall.serving.v1.Predictor/Recommend", Route::recommend},
                                      {"/holdall.serving.v1.Predictor/Similar", Route::similar}}) {
      AddMethod(new grpc::internal::RpcServiceMethod(
          name, grpc::internal::RpcMethod::BIDI_STREAMING,
          new grpc::internal::StreamedUnaryHandler<grpc::ByteBuffer, grpc::ByteBuffer>(
              [this, route = route](grpc::ServerContext* context, Streamer* streamer) {
                return answer(route, *context, *streamer);
              })));
    }
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        server_credentials(request.credentials));
    builder.SetMaxReceiveMessageSize(static_cast<int>(request.options.max_request_bytes));
    builder.SetResourceQuota(grpc::ResourceQuota()
                                 .SetMaxThreads(request.options.max_connections + kSpareThreads)
                                 .Resize(request.options.max_buffered_bytes + kSpareBytes));
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               in_milliseconds(request.options.request_timeout));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS,
                               in_milliseconds(request.options.idle_timeout));
    // Otherwise it starts and ends a thread for most calls.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kSpareThreads / 2);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (server_) server_->GetHealthCheckService()->SetServingStatus("holdall.serving.v1.Predictor", true);
  }

  ~GrpcEndpoint() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    const auto start = Clock::now();
    const auto wait_while = [&](const auto& holds) {
      while (holds() && Clock::now() - start < std::chrono::duration<double>(request_.options.drain_timeout))
        std::this_thread::sleep_for(5ms);
    };
    is_draining_ = true;
    last_activity_ = start;
    const auto was_just_active = [&] { return Clock::now() - last_activity_.load() < kQuiet; };
    wait_while([&] { return was_just_active() && Clock::now() - start < kLastCall; });
    takes_calls_ = false;
    wait_while([&] { return calls_ != 0 || was_just_active(); });
    // Shutdown alone would answer late calls CANCELLED, which clients do not retry, and would wait for those
    // who watch the health. This closes the connections, which they see as UNAVAILABLE.
    grpc_server_cancel_all_calls(server_->c_server());
    server_->Shutdown(std::chrono::system_clock::now());
  }

  bool has_started() const { return server_ != nullptr; }

  void take(int descriptor) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = descriptor;
    acceptor_->HandleNewConnection(&connection);
  }

 private:
  grpc::Status answer(Route route, grpc::ServerContext& context, Streamer& streamer) {
    const auto start = std::chrono::steady_clock::now();
    Reply reply{Status::unauthorised, kNoToken};
    if (request_.credentials.admits(metadata_of(context, "authorization"))) {
      reply = answer_if_there_is_room(route, context, streamer);
      context.AddTrailingMetadata("holdall-model-version",
                                  reply.version.empty() ? service_.version() : reply.version);
    }
    service_.count_request("grpc", reply.status, start);
    return {code_of(reply.status), reply.error};
  }

  Reply answer_if_there_is_room(Route route, grpc::ServerContext& context, Streamer& streamer) {
    const int calls = ++calls_;
    const std::unique_ptr<std::atomic<int>, decltype([](std::atomic<int>* count) { --*count; })> counted(
        &calls_);
    if (!takes_calls_) return {Status::overloaded, "the server is shutting down"};
    if (calls > request_.options.max_connections && !watchdog_.cancel_one_stalled())
      return {Status::overloaded, "the server is overloaded: its calls fill serve.max_connections"};
    last_activity_ = Clock::now();
    Reply reply = predict(route, context, streamer);
    if (reply.status == Status::ok) reply = send(std::move(reply), context, streamer);
    last_activity_ = Clock::now();
    return reply;
  }

  Reply predict(Route route, grpc::ServerContext& context, Streamer& streamer) {
    auto message = std::make_unique<WireMessage>(service_, route);
    bool has_arrived = false;
    if (!watchdog_.guard(context, [&] { has_arrived = streamer.Read(&message->buffer); }))
      return {Status::too_slow, "the message did not arrive in time"};
    // gRPC has told the client itself if the message is too large.
    if (!has_arrived)
      return {Status::too_large, "the message did not arrive, or passes serve.max_request_bytes"};
    if (!message->held.add(static_cast<std::int64_t>(message->buffer.Length())))
      return {Status::overloaded, kTooManyBytes};
    return service_.answer_message(std::move(message));
  }

  Reply send(Reply reply, grpc::ServerContext& context, Streamer& streamer) {
    const grpc::ByteBuffer bytes = encode_reply(reply);
    reply.predictions = std::vector<float>();
    reply.items.reset();
    if (bytes.Length() <= kUnguardedReplyBytes && !is_draining_) {
      // The last message goes out with the status, after this call is counted no more.
      streamer.Write(bytes, grpc::WriteOptions().set_last_message());
      return reply;
    }
    HeldBytes held(service_);
    if (!held.add(static_cast<std::int64_t>(bytes.Length()))) return {Status::overloaded, kTooManyBytes};
    if (!watchdog_.guard(context, [&] { streamer.Write(bytes); }))
      return {Status::too_slow, "the reply was not read in time"};
    return reply;
  }

  PredictionService& service_;
  const EndpointRequest request_;
  CallWatchdog watchdog_;
  std::atomic<int> calls_ = 0;
  std::atomic<Clock::time_point> last_activity_;
  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> takes_calls_ = true;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace
}  // namespace holdall::detail

holdall::detail::ConnectionTaker* holdall_grpc_endpoint_4(holdall::detail::PredictionService& service,
                                                          const holdall::detail::EndpointRequest& request) {
  auto endpoint = std::make_unique<holdall::detail::GrpcEndpoint>(service, request);
  return endpoint->has_started() ? endpoint.release() : nullptr;
}
