#include "holdall/model/serve_options.h"

#include "holdall/config/fields.h"

void holdall::describe(config::Fields& fields, ServeOptions& options) {
  fields.add("max_request_bytes", options.max_request_bytes, "The largest request")
      .at_least(1024)
      .at_most(1 << 30)
      .unsaved();
  fields.add("max_request_rows", options.max_request_rows, "The most rows in a request")
      .at_least(1)
      .unsaved();
  fields
      .add("max_queued_rows", options.max_queued_rows, "The most rows that wait for a core; more is overload")
      .at_least(1)
      .unsaved();
  fields
      .add("max_buffered_bytes", options.max_buffered_bytes,
           "The memory budget of the requests in progress; more is overload")
      .at_least(1024)
      .unsaved();
  fields
      .add("max_connections", options.max_connections,
           "The most requests in progress over each protocol; HTTP keeps 256 more connections open")
      .at_least(1)
      .at_most(16384)
      .unsaved();
  fields.add("batch_wait", options.batch_wait, "Seconds that a request waits for others to join its batch")
      .at_least(0)
      .at_most(10)
      .unsaved();
  fields
      .add("request_timeout", options.request_timeout,
           "Seconds for a request to arrive, and for its reply to leave")
      .above(0)
      .at_most(1e6)
      .unsaved();
  fields.add("idle_timeout", options.idle_timeout, "Seconds after which an unused connection is closed")
      .above(0)
      .at_most(1e6)
      .unsaved();
  fields
      .add("watch_interval", options.watch_interval,
           "Seconds between looks at the model's folder; 0 means never")
      .at_least(0)
      .at_most(1e6)
      .unsaved();
  fields
      .add("drain_timeout", options.drain_timeout, "Seconds for the requests in progress, once it is stopped")
      .at_least(0)
      .at_most(1e6)
      .unsaved();
}
