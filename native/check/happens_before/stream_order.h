// The order that streams, events and the host's waits give to launches and copies.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "observer.h"

namespace cuore::check {

// A vector clock over chains: for each, the serial number of the latest work that is known to have ended.
//
// A chain is work that is totally ordered. It is one stream's until another stream, which has waited for all
// of it and has no chain of its own, carries it on. So work that goes from stream to stream keeps clocks
// short.
using StreamClock = std::map<std::uint64_t, std::uint64_t>;

// The part of the checker's observer that follows streams. There is only one.
class StreamOrder : public Observer {
 public:
  StreamPosition enqueued(StreamId stream) override;
  void stream_waits(StreamId stream, const StreamPosition& event) override;
  void host_waited(const StreamPosition& event) override;
  void host_waited_for_device(const void* device) override;
  StreamPosition graph_node(std::span<const StreamPosition> earlier_nodes,
                            std::span<const std::size_t> dependencies) override;

  bool has_host_waited(const StreamPosition& work);
  // Counts all work so far as ended.
  void forget_streams();

 protected:
  explicit StreamOrder(std::string_view name);
  ~StreamOrder() = default;

 private:
  struct Stream {
    StreamId id;
    StreamClock clock;
    std::uint64_t chain = 0;   // that of its latest work
    bool keeps_chain = false;  // no other stream may carry it on
  };

  Stream& advance(StreamId id);
  void choose_chain(Stream& stream);
  void start_afresh();
  void compact();

  std::mutex mutex_;
  std::map<std::uint64_t, Stream> streams_;
  std::vector<const Stream*> legacy_, blocking_;
  StreamClock open_chain_ends_;  // of those that another stream may carry on
  StreamClock host_;             // all the host's threads count as one
  std::uint64_t serial_ = 0;
};

// Whether the work at `first` is sure to have ended when that at `second` starts.
bool precedes(const StreamPosition& first, const StreamPosition& second);

}  // namespace cuore::check
