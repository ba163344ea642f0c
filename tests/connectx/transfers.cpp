// Carries out work requests, and writes their completions and events.
#include <iostream>
#include <utility>

#include "tests/connectx/queues.h"

namespace rdmacg::connectx {
namespace {

enum Work { kNop = 0, kWrite = 8, kWriteWithImmediate, kSend, kSendWithImmediate, kRead = 0x10, kChangeKey = 0x25 };
enum Completed { kRequest, kWritten, kReceived, kReceivedWithImmediate, kRequestError = 13 };

// Of a work request.
constexpr Field kWork{24, 8};
constexpr Field kSegments{58, 6};
constexpr Field kIsSignalled{92, 1};
constexpr Field kImmediate{96, 32};
constexpr std::size_t kSegmentBits = 128;

// Of a completion.
constexpr Field kSourceLid{8 * 22, 16};
constexpr Field kSourceQp{8 * 25, 24};
constexpr Field kItsImmediate{8 * 36, 32};
constexpr Field kByteCount{8 * 44, 32};
constexpr Field kErrorSyndrome{8 * 55, 8};
constexpr Field kItsWork{8 * 56, 8};
constexpr Field kCompleted{8 * 63, 4};

struct RemoteAccessError {};

Bytes completion(Completed kind, std::uint32_t qp, std::uint32_t user_index, std::uint16_t index) {
  Bytes entry(64);
  Bits(entry).set({8 * 32, 32}, user_index);
  Bits(entry).set({8 * 57, 24}, qp);
  Bits(entry).set({8 * 60, 16}, index);
  Bits(entry).set(kCompleted, kind);
  return entry;
}

}  // namespace

void Queues::post_event(std::uint32_t eq, Event event, Field field, std::uint32_t value, std::uint8_t subtype) {
  Eq& queue = the(eqs_, eq);
  Bytes entry(64);
  entry[1] = event;
  entry[3] = subtype;
  Bits(entry).set(field, value);
  queue.ring.push(entry);
  queue.ring.memory.guest->interrupt(queue.vector);
}

void Queues::raise(const VfioUser& guest, Event event, Field field, std::uint32_t value, std::uint8_t subtype) {
  const auto wants_it = [&](const auto& eq) {
    return eq.second.ring.memory.guest == &guest && (eq.second.events >> event & 1) != 0;
  };
  if (const auto eq = std::ranges::find_if(eqs_, wants_it); eq != eqs_.end())
    post_event(eq->first, event, field, value, subtype);
}

void Queues::arm(std::uint32_t cq, std::uint32_t consumed) {
  Cq& queue = the(cqs_, cq);
  queue.is_armed = queue.ring.produced % (1 << 24) == consumed;
  if (!queue.is_armed) post_event(queue.eq, kCompletion, {8 * 56, 32}, cq);
}

void Queues::complete(std::uint32_t cq, Bytes entry) {
  Cq& queue = the(cqs_, cq);
  queue.ring.push(entry);
  if (std::exchange(queue.is_armed, false)) post_event(queue.eq, kCompletion, {8 * 56, 32}, cq);
}

Buffer Queues::range_of(std::uint64_t key, std::uint64_t address, std::uint64_t length) const {
  const Key& found = the(keys_, key >> 8);
  if (address < found.address || address - found.address + length > found.length) throw Fault("it is outside its key");
  if (!found.memory.pages) return found.memory.from(address);
  return found.memory.from(address - (found.address >> found.memory.log_page << found.memory.log_page));
}

Bytes Queues::gather(Bits segments) const {
  Bytes data;
  while (!segments.bytes().empty()) {
    const std::uint64_t length = segments[{1, 31}];
    const bool is_inline = segments[{0, 1}] != 0;
    const Bits rest = segments.from(kSegmentBits * (is_inline ? (4 + length + 15) / 16 : 1));
    if (is_inline) std::ranges::copy(segments.bytes().subspan(4, length), std::back_inserter(data));
    if (!is_inline && length != 0) range_of(segments[{32, 32}], segments[{64, 64}], length).append_to(data, 0, length);
    segments = rest;
  }
  return data;
}

void Queues::scatter(Bits segments, std::span<const std::uint8_t> data) const {
  for (; !data.empty(); segments = segments.from(kSegmentBits)) {
    const std::uint64_t length = std::min<std::uint64_t>(segments[{1, 31}], data.size());
    range_of(segments[{32, 32}], segments[{64, 64}], length).write(0, data.first(length));
    data = data.subspan(length);
  }
}

// The driver gives most MRs their pages in this way, on keys that it has made ahead.
void Queues::change_key(Bits request) {
  Key& key = the(keys_, request[kImmediate] >> 8);
  const Bits control = request.from(kSegmentBits);
  const Bits context = request.from(4 * kSegmentBits);
  const std::uint64_t changes = control[{64, 64}];
  if ((changes & 1) != 0) key.length = context[{0xc0, 64}];
  if ((changes & 2) != 0) key.memory.log_page = context[{0x1da, 6}];
  if ((changes & 0x40) != 0) key.address = context[{0x80, 64}];
  if (control[{0, 1}] != 0 || !key.memory.pages) return;  // an inline list is one of other keys
  Bytes list = gather(request.from(8 * kSegmentBits));
  const std::vector<std::uint64_t> pages = Bits(list).words();
  const std::size_t first = control[{3, 1}] != 0 ? 2 * control[{48, 16}] : 0;
  key.memory.pages->resize(std::max(key.memory.pages->size(), first + pages.size()));
  std::ranges::copy(pages, key.memory.pages->begin() + static_cast<std::ptrdiff_t>(first));
}

// False if the receiver is not ready.
bool Queues::deliver(std::uint32_t from, std::uint32_t to, Bits request, Bytes data) {
  constexpr std::size_t kRoutingHeader = 40;
  Qp& receiver = the(qps_, to);
  WorkQueue& queue = receiver.srq ? the(srqs_, *receiver.srq) : receiver.receives;
  if (receiver.state < kReadyToReceive || queue.is_empty()) return false;
  const std::uint16_t index = receiver.srq ? queue.next : queue.consumed;
  Bytes receive;
  queue.append_entry(receive, index);
  queue.next = Bits(receive)[{16, 16}];
  ++queue.consumed;
  if (receiver.is_datagram) data.insert(data.begin(), kRoutingHeader, 0);
  const std::uint64_t work = request[kWork];
  if (work != kWriteWithImmediate) scatter(Bits(receive).from(receiver.srq ? kSegmentBits : 0), data);

  const Completed kind = work == kSend ? kReceived : work == kSendWithImmediate ? kReceivedWithImmediate : kWritten;
  Bytes entry = completion(kind, to, receiver.user_index, index);
  Bits(entry).set(kSourceLid, the(qps_, from).lid);
  Bits(entry).set(kSourceQp, from);
  Bits(entry).set(kItsImmediate, request[kImmediate]);
  Bits(entry).set(kByteCount, data.size());
  complete(receiver.receive_cq, std::move(entry));
  return true;
}

// The driver's own QPs name no peer.
bool Queues::is_cut_off(const Qp& qp) const {
  return qp.peer != 0 && (!qps_.contains(qp.peer) || qp.lid == down_lid || qps_.at(qp.peer).lid == down_lid);
}

// False if it must wait.
bool Queues::execute(std::uint32_t number, Bits request) {
  const Qp& qp = the(qps_, number);
  if (qp.is_ethernet) return true;
  const std::uint64_t work = request[kWork];
  const Bits address = request.from(kSegmentBits);
  if (work == kChangeKey) change_key(request);
  if (work == kChangeKey || work == kNop) return true;
  if (qp.is_datagram) {
    const bool is_long = address[{64, 1}] != 0;
    const auto peer = static_cast<std::uint32_t>(address[{72, 24}]);
    if (qps_.contains(peer)) deliver(number, peer, request, gather(address.from(kSegmentBits * (is_long ? 3 : 1))));
    return true;
  }
  if (work == kSend || work == kSendWithImmediate) return deliver(number, qp.peer, request, gather(address));
  const Bits local = address.from(kSegmentBits);
  const auto remote = [&](std::uint64_t length) {
    try {
      return range_of(address[{64, 32}], address[{0, 64}], length);
    } catch (const Fault&) {
      throw RemoteAccessError();
    }
  };
  Bytes data;
  if (work == kRead) {
    std::uint64_t length = 0;
    for (Bits each = local; !each.bytes().empty(); each = each.from(kSegmentBits)) length += each[{1, 31}];
    if (length != 0) remote(length).append_to(data, 0, length);
    scatter(local, data);
    return true;
  }
  if (work != kWrite && work != kWriteWithImmediate) throw Fault("that kind of work is not simulated");
  data = gather(local);
  if (!data.empty()) remote(data.size()).write(0, data);
  return work == kWrite || deliver(number, qp.peer, request, std::move(data));
}

void Queues::send_from(std::uint32_t number) {
  constexpr std::uint64_t kOperationError = 2;
  constexpr std::uint64_t kFlushed = 5;
  constexpr std::uint64_t kRemoteAccess = 0x13;
  constexpr std::uint64_t kRetriesExceeded = 0x15;
  waiting_.erase(number);
  Qp& qp = the(qps_, number);
  while (qp.state >= kReadyToSend && !qp.sends.is_empty()) {
    Bytes request;
    qp.sends.append_entry(request, qp.sends.consumed);
    const std::size_t size = std::max<std::size_t>(16, 16 * Bits(request)[kSegments]);
    while (request.size() < size) qp.sends.append_entry(request, qp.sends.consumed + request.size() / 64);
    request.resize(size);
    std::uint64_t error = qp.state == kError ? kFlushed : 0;
    if (error == 0 && is_cut_off(qp)) {
      error = kRetriesExceeded;
      qp.state = kError;
      ++errors[qp.lid].timeouts;
    }
    try {
      if (error == 0 && !execute(number, request)) return void(waiting_.insert(number));
    } catch (const RemoteAccessError&) {
      error = kRemoteAccess;
      qp.state = kError;
      ++errors[qp.lid].remote_accesses;
    } catch (const Fault& fault) {
      std::cerr << "connectx: work " << Bits(request)[kWork] << " of QP " << number << ": " << fault.what() << '\n';
      error = kOperationError;
      qp.state = kError;
    }
    Bytes entry = completion(error != 0 ? kRequestError : kRequest, number, qp.user_index, qp.sends.consumed);
    Bits(entry).set(kErrorSyndrome, error);
    Bits(entry).set(kItsWork, Bits(request)[kWork]);
    ++sent[qp.lid];
    qp.sends.consumed += (size + 63) / 64;
    if (error != 0 || Bits(request)[kIsSignalled] != 0) complete(qp.send_cq, std::move(entry));
  }
}

void Queues::retry() {
  for (const std::uint32_t number : std::exchange(waiting_, {})) {
    if (qps_.contains(number)) send_from(number);
  }
}

}  // namespace rdmacg::connectx
