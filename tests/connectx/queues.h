// The data path: keys and queues, and sends, writes and reads between the QPs of both functions.
// It takes RC and UD, and checks keys and ranges but no access rights.
#pragma once

#include <optional>
#include <set>

#include "tests/connectx/buffer.h"
#include "tests/connectx/panel.h"

namespace rdmacg::connectx {

enum State { kReset, kReadyToReceive = 2, kReadyToSend, kError = 6 };
enum Event : std::uint8_t { kCompletion = 0, kPortChange = 9, kCommandDone = 0xa, kDctDrained = 0x1c };

class Queues {
 public:
  // `command` is the one that has made it.
  void add(const VfioUser& guest, std::uint16_t lid, Table table, std::uint32_t id, Bits command);
  void remove(Table table, std::uint32_t id);
  void modify_qp(std::uint16_t opcode, Bits command);
  void describe_qp(std::uint32_t number, Bits context) const;

  // To the driver's event queue that has asked for the kind, if there is one.
  void raise(const VfioUser& guest, Event event, Field field, std::uint32_t value, std::uint8_t subtype = 0);

  void arm(std::uint32_t cq, std::uint32_t consumed);
  void send_from(std::uint32_t number);
  // Posting a receive rings no doorbell, so a send that found none must be tried again.
  [[nodiscard]] bool has_waiting_sends() const { return !waiting_.empty(); }
  void retry();

  std::uint32_t down_lid = 0;
  struct Errors {
    std::uint32_t timeouts = 0;
    std::uint32_t remote_accesses = 0;
  };
  std::map<std::uint16_t, Errors> errors;       // by LID
  std::map<std::uint16_t, std::uint64_t> sent;  // work requests, each taken for one packet

 private:
  struct Eq {
    Ring ring;
    std::uint32_t vector;
    std::uint64_t events;
  };
  struct Cq {
    Ring ring;
    std::uint32_t eq;
    bool is_armed = false;
  };
  struct Key {
    Buffer memory;
    std::uint64_t address;
    std::uint64_t length;
  };
  struct WorkQueue {
    Buffer memory;
    Buffer record;  // in which its owner counts what it has posted
    std::uint64_t log_size = 0;
    std::uint64_t log_stride = 0;
    std::uint16_t consumed = 0;
    std::uint16_t next = 0;  // an SRQ is a linked list

    [[nodiscard]] bool is_empty() const { return Bits(record.piece(0, 4))[{16, 16}] == consumed; }
    void append_entry(Bytes& bytes, std::uint64_t index) const {
      memory.append_to(bytes, index % (1ULL << log_size) << log_stride, 1ULL << log_stride);
    }
  };
  struct Qp {
    WorkQueue sends;
    WorkQueue receives;
    std::optional<std::uint32_t> srq;
    std::uint32_t send_cq;
    std::uint32_t receive_cq;
    std::uint32_t user_index;
    std::uint16_t lid;
    bool is_datagram;
    bool is_ethernet = false;  // the interface's own send queue, whose frames are dropped
    std::uint32_t peer = 0;
    std::uint64_t state = 0;
  };

  [[nodiscard]] Buffer record_of(const VfioUser& guest, std::uint64_t address, bool in_umem, std::uint32_t umem) const;
  void add_cq(const VfioUser& guest, std::uint32_t id, Bits command);
  void add_srq(const VfioUser& guest, std::uint32_t id, Bits command);
  void add_qp(const VfioUser& guest, std::uint16_t lid, std::uint32_t id, Bits command);
  void add_ethernet_queue(const VfioUser& guest, std::uint32_t id, Bits command);
  void add_key(const VfioUser& guest, std::uint32_t id, Bits command);

  void post_event(std::uint32_t eq, Event event, Field field, std::uint32_t value, std::uint8_t subtype = 0);
  void complete(std::uint32_t cq, Bytes entry);
  [[nodiscard]] Buffer range_of(std::uint64_t key, std::uint64_t address, std::uint64_t length) const;
  [[nodiscard]] Bytes gather(Bits segments) const;
  void scatter(Bits segments, std::span<const std::uint8_t> data) const;
  void change_key(Bits request);
  [[nodiscard]] bool is_cut_off(const Qp& qp) const;
  bool execute(std::uint32_t number, Bits request);
  bool deliver(std::uint32_t from, std::uint32_t to, Bits request, Bytes data);

  std::map<std::uint32_t, Eq> eqs_;
  std::map<std::uint32_t, Cq> cqs_;
  std::map<std::uint32_t, Key> keys_;
  std::map<std::uint32_t, Buffer> umems_;
  std::map<std::uint32_t, WorkQueue> srqs_;
  std::map<std::uint32_t, Qp> qps_;
  std::set<std::uint32_t> waiting_;
};

// Throws a Fault if there is none.
auto& the(auto& objects, std::uint64_t id) {
  const auto found = objects.find(static_cast<std::uint32_t>(id));
  if (found == objects.end()) throw Fault("there is no object " + std::to_string(id));
  return found->second;
}

}  // namespace rdmacg::connectx
